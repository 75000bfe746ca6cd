"""SDDMM and the conversions to and from dense, against PyTorch's.

Several of these wait for the GPU, so no graph can hold them.
"""

import functools
from collections.abc import Callable
from math import prod
from typing import Any

from warpfuse.bench.case import DTYPES, TORCH, WARPFUSE, Case, Operands, Spellings
from warpfuse.bench.families.sparse import reference
from warpfuse.bench.families.sparse.operands import (
    index_bytes,
    matrix_arrays,
    settled_by_entries,
    torch_csr,
)
from warpfuse.bench.families.sparse.patterns import Source, row_of_each_entry
from warpfuse.bench.frameworks import Framework

DTYPE = "f32"
VALUE_BYTES = DTYPES[DTYPE].size


def sddmm(source: Source, width: int) -> Case:
    shape = source.shape

    def make_operands(make: Framework) -> Operands:
        u, v = (make.normal((size, width), DTYPE) for size in shape)
        return *matrix_arrays(make, source, DTYPE), u, v

    def ours(wf: Any, data: Any, indices: Any, indptr: Any, u: Any, v: Any) -> Any:
        return functools.partial(wf.sparse.sddmm, wf.sparse.csr(data, indices, indptr, shape), u, v)

    def by_torch(torch: Any, data: Any, indices: Any, indptr: Any, u: Any, v: Any) -> Any:
        matrix, turned = torch_csr(torch, data, indices, indptr, shape), v.T
        return lambda: torch.sparse.sampled_addmm(matrix, u, turned, beta=0).values()

    def in_float64(xp: Any, data: Any, indices: Any, indptr: Any, u: Any, v: Any) -> Any:
        return reference.sddmm(xp, row_of_each_entry(xp, indices, indptr), indices, u, v)

    return _case(
        f"sddmm x{width}",
        source,
        make_operands,
        ({"sddmm": ours}, {"sampled_addmm": by_torch}),
        in_float64,
        lambda nnz: (nnz + sum(shape) * width) * VALUE_BYTES + index_bytes(shape, nnz),
    )


def todense(source: Source) -> Case:
    shape = source.shape
    ours: Spellings = {"todense": lambda wf, *arrays: wf.sparse.csr(*arrays, shape).todense}

    def by_torch(torch: Any, data: Any, indices: Any, indptr: Any) -> Any:
        return torch_csr(torch, data, indices, indptr, shape).to_dense

    return _case(
        "todense",
        source,
        lambda make: matrix_arrays(make, source, DTYPE),
        (ours, {"to_dense": by_torch}),
        functools.partial(_dense_in_float64, source),
        lambda nnz: (nnz + prod(shape)) * VALUE_BYTES + index_bytes(shape, nnz),
    )


def fromdense(source: Source) -> Case:
    """To int64 indices, which are all that PyTorch's gives."""

    def make_operands(make: Framework) -> Operands:
        xp = make.module
        wide = _dense_in_float64(source, xp, *matrix_arrays(make, source, DTYPE))
        return (xp.asarray(wide, dtype=xp.float32),)

    def ours(wf: Any, x: Any) -> Any:
        def convert() -> Any:
            matrix = wf.sparse.fromdense(x, index_dtype="int64")
            return matrix.data, matrix.indices, matrix.indptr

        return convert

    def by_torch(torch: Any, x: Any) -> Any:
        def convert() -> Any:
            matrix = x.to_sparse_csr()
            return matrix.values(), matrix.col_indices(), matrix.crow_indices()

        return convert

    return _case(
        "fromdense",
        source,
        make_operands,
        ({"fromdense": ours}, {"to_sparse_csr": by_torch}),
        reference.fromdense,
        lambda nnz: (nnz + prod(source.shape)) * VALUE_BYTES + 2 * index_bytes(source.shape, nnz),
    )


def _dense_in_float64(source: Source, xp: Any, data: Any, indices: Any, indptr: Any) -> Any:
    row = row_of_each_entry(xp, indices, indptr)
    return reference.todense(xp, data, row, indices, source.shape)


def _case(
    label: str,
    source: Source,
    make_operands: Callable[[Framework], Operands],
    ours_and_pytorchs: tuple[Spellings, Spellings],
    in_float64: Callable[..., Any],
    least_bytes: Callable[[int], int],
) -> Case:
    case = Case(
        name=f"{label} {DTYPE} {source.name}",
        make_operands=make_operands,
        spellings=dict(zip((WARPFUSE, TORCH), ours_and_pytorchs, strict=True)),
        least_bytes=least_bytes(0),
        dtype=DTYPE,
        reference=in_float64,
        prepared=True,
        waits=True,
    )
    return settled_by_entries(case, source, least_bytes)
