"""Between formats, on bare arrays. Values move through `pick`, which gives them derivatives."""

from warpfuse.arrays import Array, Arrays
from warpfuse.sparse import operators
from warpfuse.sparse.frameworks import Framework, framework_of
from warpfuse.sparse.pattern import Pattern, make_pattern


def entries_of(framework: Framework, x: Array, format: str, nnz: int, dtype: str | None) -> Arrays:
    """`(data, rows, columns)` of a dense matrix."""
    differentiated = framework.may_be_differentiated(x)
    constant = framework.detached(x) if differentiated else x
    data, rows, columns, count = operators.FROMDENSE.run((constant,), (format, nnz, dtype))
    if differentiated:
        data = operators.PICK.run((x, rows, columns, count), (format, tuple(x.shape[-2:]), None))
    return data, rows, columns


def _in_order(data: Array, order: Array, count: Array) -> Array:
    """`data[..., order]`, and 0 from `count` on. No two entries meet, so sums have no order."""
    zeros = framework_of("sparse.tocsr", order=order).zeros(order)
    options = ("coo", (1, order.shape[-1]), None)
    return operators.PICK.run((data[..., None, :], zeros, order, count), options)


def _compressed(data: Array, pattern: Pattern, transpose: bool) -> Arrays:
    indptr, indices, order = operators.COMPRESS.run(
        (pattern.rows, pattern.columns), (*pattern.options, transpose)
    )
    count = indptr[-1:].reshape(()) if pattern.padded else None
    return _in_order(data, order, count), indptr, indices


def to_csr(data: Array, pattern: Pattern, transpose: bool) -> tuple[Array, Pattern]:
    data, indptr, indices = _compressed(data, pattern, transpose)
    shape = (pattern.shape[1], pattern.shape[0]) if transpose else pattern.shape
    return data, make_pattern("csr", shape, indptr, indices, pattern.padded)


def csr_to_coo(data: Array, pattern: Pattern) -> tuple[Array, Pattern]:
    """COO has no last row for padding to lie past, so that becomes explicit zeros."""
    indptr, columns = pattern.rows, pattern.columns
    if pattern.padded:
        data, indptr, columns = _compressed(data, pattern, False)
    rows = operators.ROWS.run((indptr, columns), (pattern.shape,))
    return data, make_pattern("coo", pattern.shape, rows, columns, 0 in pattern.shape)
