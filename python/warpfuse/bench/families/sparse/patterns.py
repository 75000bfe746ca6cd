"""Seeded sparsity patterns, made on the device of the framework that is given.

For example, `rmat(Torch("cuda"), 21, 16)`, with `Torch` from `warpfuse.bench.frameworks`.
"""

import itertools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from warpfuse.bench.case import Shape
from warpfuse.bench.frameworks import Framework

RMAT_SHARES = (0.57, 0.19, 0.19)  # top left, top right and bottom left; the last has the rest


class Pattern(NamedTuple):
    """CSR's int32 index arrays. Within a row the columns ascend, and none repeats."""

    shape: Shape
    indices: Any
    indptr: Any

    @property
    def nnz(self) -> int:
        return len(self.indices)


class Source:
    """A pattern that is made at first use, and kept for the later cases of the run."""

    def __init__(self, name: str, shape: Shape, build: Callable[[Framework], Pattern]) -> None:
        self.name, self.shape, self._build = name, shape, build
        self._made: weakref.WeakKeyDictionary[Framework, Pattern] = weakref.WeakKeyDictionary()

    def pattern(self, make: Framework) -> Pattern:
        if make not in self._made:
            self._made[make] = self._build(make)
        return self._made[make]


def stencil27(make: Framework, side: int) -> Pattern:
    """Each point of a cubic grid is joined to itself and its 26 neighbours."""
    size = side**3
    points = make.upload(np.arange(size))[:, None]
    steps = make.upload(np.array(list(itertools.product((-1, 0, 1), repeat=3))))
    keys, inside = points * size, True
    for axis, stride in enumerate((side * side, side, 1)):
        coordinates = points // stride % side + steps[:, axis]
        inside = (coordinates >= 0) & (coordinates < side) & inside
        keys = keys + coordinates * stride
    return from_keys(make, (size, size), keys[inside])


def rmat(make: Framework, scale: int, degree: int) -> Pattern:
    """A power-law graph of 2^scale vertices, not shuffled, from `degree` draws for each."""
    size, random = 2**scale, _own_random_numbers(make)
    draws = size * degree
    first, second, third = (round(draws * share) for share in itertools.accumulate(RMAT_SHARES))
    keys: Any = 0
    for _ in range(scale):
        drawn = random.indices(draws)
        lower = drawn >= second
        right = ((drawn >= first) & ~lower) | (drawn >= third)
        keys = 2 * keys + lower * size + right
    return from_keys(make, (size, size), keys)


def uniform(make: Framework, size: int, degree: int) -> Pattern:
    """Each row of a square matrix draws `degree` columns."""
    columns = _own_random_numbers(make).indices(size * degree).reshape(size, degree) % size
    keys = make.upload(np.arange(size))[:, None] * size + columns
    return from_keys(make, (size, size), keys.reshape(-1))


def from_keys(make: Framework, shape: Shape, keys: Any) -> Pattern:
    """From each entry's int64 row * columns + column, in any order. Duplicates are merged."""
    xp, (rows, columns) = make.module, shape
    keys, _ = xp.unique(keys, return_counts=True)  # without counts NumPy hashes, far more slowly
    indptr = xp.searchsorted(keys, make.upload(np.arange(rows + 1) * columns))
    return Pattern(shape, *(xp.asarray(each, dtype=xp.int32) for each in (keys % columns, indptr)))


def row_of_each_entry(xp: Any, indices: Any, indptr: Any) -> Any:
    """As int64."""
    counted_from_one = xp.cumsum(xp.ones_like(indices, dtype=xp.int64), 0)
    return xp.searchsorted(xp.asarray(indptr, dtype=xp.int64), counted_from_one) - 1


def _own_random_numbers(make: Framework) -> Framework:
    """So that neither a pattern nor a case's values depend on which case came first."""
    random = type(make)(make.device)
    random.reseed()
    return random
