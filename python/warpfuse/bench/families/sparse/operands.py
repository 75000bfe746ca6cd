"""What the Sparse cases share: a matrix's arrays, and each library's own matrix over them."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from warpfuse.bench.case import Case, Operands, Settled, Shape
from warpfuse.bench.families.sparse.patterns import Source, row_of_each_entry
from warpfuse.bench.frameworks import Framework

INDEX_BYTES = 4


def matrix_arrays(make: Framework, source: Source, dtype: str, format: str = "csr") -> Operands:
    """(data, indices, indptr) or (data, row, col), with random values, in memory of their own."""
    xp, pattern = make.module, source.pattern(make)
    data, columns = make.normal((pattern.nnz,), dtype), make.copy(pattern.indices)
    if format == "csr":
        return data, columns, make.copy(pattern.indptr)
    return data, xp.asarray(row_of_each_entry(xp, columns, pattern.indptr), dtype=xp.int32), columns


def index_bytes(shape: Shape, nnz: int, format: str = "csr") -> int:
    return INDEX_BYTES * (nnz + (shape[0] + 1 if format == "csr" else nnz))


def settled_by_entries(case: Case, source: Source, least_bytes: Callable[[int], int]) -> Case:
    """The number of entries is known only once the pattern has been drawn."""

    def settle(make: Framework) -> Settled:
        nnz = source.pattern(make).nnz
        return Settled(f"{case.name} ({nnz} nnz)", least_bytes(nnz))

    return replace(case, settle=settle)


def torch_csr(torch: Any, data: Any, indices: Any, indptr: Any, shape: Shape) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse ")  # that they are in beta, and not checked
        return torch.sparse_csr_tensor(indptr, indices, data, shape, check_invariants=False)
