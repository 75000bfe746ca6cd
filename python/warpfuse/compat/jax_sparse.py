"""The low-level functions of `jax.experimental.sparse`, on arrays of any framework.

They make no plan, so indices may be traced or change at every call. Entries that are out of range,
or past `indptr[-1]`, are padding. On a GPU, sums may use atomics: see docs/jax-sparse.md.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

from warpfuse.arrays import Array, Arrays, dtype_name
from warpfuse.sparse import checks, conversions, operators
from warpfuse.sparse.building import INDEX_NAMES
from warpfuse.sparse.frameworks import framework_of

__all__ = [
    "coo_fromdense",
    "coo_spmm",
    "coo_spmv",
    "coo_todense",
    "csr_fromdense",
    "csr_spmm",
    "csr_spmv",
    "csr_todense",
]


def _as(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """So that an error names the function that was called, and not the operator behind it."""
    try:
        return function(*arguments)
    except (TypeError, ValueError, IndexError) as error:
        message = re.sub(r"^sparse\.\w+:", f"{name}:", str(error))
        if message != str(error):
            error.args = (message.replace(": x ", ": mat ", name.endswith("fromdense")),)
        raise


def _check_entries(name: str, data: Array, rows: Array, columns: Array, **more: Array) -> None:
    names = INDEX_NAMES[name[:3]]
    vectors = {"data": data, names[0]: rows, names[1]: columns}
    framework_of(name, **vectors, **more)
    checks.check_rank(name, 1, **vectors)


def _product(
    name: str, data: Array, rows: Array, columns: Array, x: Array, transpose: bool, shape: Any
) -> Array:
    options = (name[:3], checks.as_shape(name, shape), None, transpose, False, False, False)
    return _as(name, operators.MATMUL.run, (data, x, rows, columns, None, None), options)


def _plain_product(name: str, entries: Arrays, x: Array, transpose: bool, shape: Any) -> Array:
    _check_entries(name, *entries, x=x)
    checks.check_rank(name, 1 if name.endswith("spmv") else 2, x=x)
    data, rows, columns = entries
    return _product(name, data, rows, columns, x, transpose, shape)


def csr_spmv(
    data: Array,
    indices: Array,
    indptr: Array,
    x: Array,
    *,
    transpose: bool = False,
    shape: Sequence[int],
) -> Array:
    """`A @ x`, or `A.T @ x`, for a vector x."""
    return _plain_product("csr_spmv", (data, indptr, indices), x, transpose, shape)


def csr_spmm(
    data: Array,
    indices: Array,
    indptr: Array,
    x: Array,
    *,
    transpose: bool = False,
    shape: Sequence[int],
) -> Array:
    """`A @ x`, or `A.T @ x`, for a matrix x."""
    return _plain_product("csr_spmm", (data, indptr, indices), x, transpose, shape)


def coo_spmv(
    data: Array, row: Array, col: Array, x: Array, *, transpose: bool = False, shape: Sequence[int]
) -> Array:
    """`A @ x`, or `A.T @ x`, for a vector x."""
    return _plain_product("coo_spmv", (data, row, col), x, transpose, shape)


def coo_spmm(
    data: Array, row: Array, col: Array, x: Array, *, transpose: bool = False, shape: Sequence[int]
) -> Array:
    """`A @ x`, or `A.T @ x`, for a matrix x.

    With `shape=(batch, rows, columns)`, the matrices take equal shares of the entries, in order,
    and x is [batch, columns, n].
    """
    name = "coo_spmm"
    if not isinstance(shape, (tuple, list)) or len(shape) != 3:
        return _plain_product(name, (data, row, col), x, transpose, shape)
    _check_entries(name, data, row, col, x=x)
    batch = checks.as_size(name, "shape[0]", shape[0])
    if x.ndim != 3 or x.shape[0] != batch:
        checks.refuse_shape(name, "x", x, f"a matrix for each of the batch's {batch}")
    share = data.shape[0] // batch if batch else 0
    if batch * share != data.shape[0]:
        checks.refuse_shape(name, "data", data, f"equal shares for a batch of {batch}")
    for argument, array in (("row", row), ("col", col)):
        if array.shape != data.shape:
            checks.refuse_shape(name, argument, array, f"data's, {tuple(data.shape)}")
    data, row, col = (array.reshape((batch, share)) for array in (data, row, col))
    return _product(name, data, row, col, x, transpose, shape[1:])


def _todense(name: str, data: Array, rows: Array, columns: Array, shape: Any) -> Array:
    _check_entries(name, data, rows, columns)
    options = (name[:3], checks.as_shape(name, shape), None)
    return _as(name, operators.TODENSE.run, (data, rows, columns, None), options)


def csr_todense(data: Array, indices: Array, indptr: Array, *, shape: Sequence[int]) -> Array:
    """The dense matrix, in which duplicates add."""
    return _todense("csr_todense", data, indptr, indices, shape)


def coo_todense(data: Array, row: Array, col: Array, *, shape: Sequence[int]) -> Array:
    """The dense matrix, in which duplicates add."""
    return _todense("coo_todense", data, row, col, shape)


def _fromdense(name: str, mat: Array, nnz: int, index_dtype: Any) -> Arrays:
    framework = framework_of(name, mat=mat)
    checks.check_rank(name, 2, mat=mat)
    options = name[:3], checks.as_size(name, "nnz", nnz), dtype_name(index_dtype)
    entries: Arrays = _as(name, conversions.entries_of, framework, mat, *options)
    return entries


def csr_fromdense(mat: Array, *, nnz: int, index_dtype: Any = "int32") -> Arrays:
    """`(data, indices, indptr)` of the first `nnz` elements that are not 0, in row-major order.

    Any room left is padding: value 0 at index 0.
    """
    data, indptr, indices = _fromdense("csr_fromdense", mat, nnz, index_dtype)
    return data, indices, indptr


def coo_fromdense(mat: Array, *, nnz: int, index_dtype: Any = "int32") -> Arrays:
    """`(data, row, col)`, as for `csr_fromdense`."""
    return _fromdense("coo_fromdense", mat, nnz, index_dtype)
