"""Matrices from index arrays, and from a dense array."""

from collections.abc import Sequence
from typing import Any

from warpfuse.arrays import Array, dtype_name
from warpfuse.sparse import checks, conversions, operators
from warpfuse.sparse.frameworks import Framework, framework_of
from warpfuse.sparse.matrix import Matrix
from warpfuse.sparse.pattern import make_pattern, refuse_capture

INDEX_NAMES = {"csr": ("indptr", "indices"), "coo": ("row", "col")}


def build(
    format: str, data: Array, rows: Array, columns: Array, shape: Any, padded: bool = False
) -> Matrix:
    operator, names = f"sparse.{format}", INDEX_NAMES[format]
    indices = {names[1]: columns, names[0]: rows}
    framework_of(operator, data=data, **indices)
    shape = checks.as_shape(operator, shape)
    checks.check_indices(operator, **indices)
    checks.check_data(operator, data, columns.shape[0], names[1])
    return Matrix(data, make_pattern(format, shape, rows, columns, padded, data))


def csr(data: Array, indices: Array, indptr: Array, shape: Sequence[int]) -> Matrix:
    """Row i has the entries from `indptr[i]` up to `indptr[i + 1]`, in columns `indices`.

    It checks the indices and plans, which waits for the GPU. No array is copied.
    """
    return build("csr", data, indptr, indices, shape)


def coo(data: Array, row: Array, col: Array, shape: Sequence[int]) -> Matrix:
    """Entry e is at `(row[e], col[e])`. They may be in any order, and duplicates add.

    It checks the indices and plans, which waits for the GPU. No array is copied.
    """
    return build("coo", data, row, col, shape)


def fromdense(
    x: Array, format: str = "csr", nnz: int | None = None, index_dtype: Any = "int32"
) -> Matrix:
    """The elements of a matrix that are not 0, in row-major order.

    With `nnz`, which a trace needs, the first that many are kept and any room left is padding.
    """
    name = "sparse.fromdense"
    framework = framework_of(name, x=x)
    checks.check_rank(name, 2, x=x)
    if format not in ("csr", "coo"):
        raise ValueError(f'{name}: format is {format!r}; expected "csr" or "coo"')
    readable = framework.concrete(framework.detached(x))
    if readable is not None:
        refuse_capture(name, framework, readable, "building a matrix")
    may_be_padded = nnz is not None
    nnz = _count(framework, readable) if nnz is None else checks.as_size(name, "nnz", nnz)
    data, rows, columns = conversions.entries_of(framework, x, format, nnz, dtype_name(index_dtype))
    shape = (x.shape[0], x.shape[1])
    # COO's padding is explicit zeros at (0, 0), if there is such a place.
    padded = may_be_padded and (format == "csr" or 0 in shape)
    return Matrix(data, make_pattern(format, shape, rows, columns, padded))


def _count(framework: Framework, x: Array) -> int:
    if x is None:
        raise ValueError(
            "sparse.fromdense: nnz is None, but x is traced, so its entries cannot be counted; "
            "expected an integer"
        )
    with framework.untraced():
        return int(operators.FROMDENSE.run((x,), ("coo", 0, "int64"))[-1])
