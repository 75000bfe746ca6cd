"""The patterns of a user's Matrix Market files."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from warpfuse.bench.case import BenchError
from warpfuse.bench.families.sparse.patterns import Pattern, Source, from_keys
from warpfuse.bench.frameworks import Framework
from warpfuse.bench.matrix_market import read_coo

LARGEST_SIZE = 2**31 - 1  # every contender is given int32 indices
BYTES_PER_ROW_OR_COLUMN = 16  # the least that building CSR and checking a product take
SUFFIXES = (".gz", ".bz2", ".mtx")


def read_files(paths: Sequence[Path]) -> list[Source]:
    """Reads them all now, so that a bad one is reported before anything is timed."""
    names = {path: _short_name(path) for path in paths}
    uses = Counter(names.values())
    return [_source(name if uses[name] == 1 else str(path), path) for path, name in names.items()]


def _short_name(path: Path) -> str:
    name = path.name
    for suffix in SUFFIXES:
        name = name.removesuffix(suffix)
    return name


def _source(name: str, path: Path) -> Source:
    matrix = read_coo(path, BenchError)
    shape = (int(matrix.shape[0]), int(matrix.shape[1]))
    if matrix.nnz == 0:
        raise BenchError(f"{path} has no entries, so there is nothing to time")
    if max(*shape, matrix.nnz) > LARGEST_SIZE:
        raise BenchError(
            f"{path} is {shape[0]} x {shape[1]} with {matrix.nnz} entries; "
            f"the benchmark takes up to {LARGEST_SIZE} of each"
        )
    if sum(shape) * BYTES_PER_ROW_OR_COLUMN > (memory := _memory_bytes()):
        raise BenchError(
            f"{path} is {shape[0]} x {shape[1]}, too large for {memory / 2**30:.0f} GiB of memory"
        )
    keys = matrix.row.astype(np.int64) * shape[1] + matrix.col

    def build(make: Framework) -> Pattern:
        return from_keys(make, shape, make.upload(keys))

    return Source(name, shape, build)


def _memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
