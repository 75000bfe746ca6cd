"""Results in float64, from operations that NumPy, PyTorch and CuPy share.

They go a dense column at a time, so that memory stays in proportion to the entries.
"""

from typing import Any


def product(xp: Any, data: Any, row: Any, col: Any, x: Any, rows: int) -> Any:
    data, row, col = _wide(xp, data), _long(xp, row), _long(xp, col)

    def times(vector: Any) -> Any:
        return xp.bincount(row, weights=data * _wide(xp, vector)[col], minlength=rows)

    return times(x) if x.ndim == 1 else xp.stack([times(x[:, j]) for j in range(x.shape[1])], 1)


def sddmm(xp: Any, row: Any, col: Any, u: Any, v: Any) -> Any:
    row, col = _long(xp, row), _long(xp, col)
    return sum(_wide(xp, u[:, j])[row] * _wide(xp, v[:, j])[col] for j in range(u.shape[1]))


def todense(xp: Any, data: Any, row: Any, col: Any, shape: tuple[int, ...]) -> Any:
    rows, columns = shape
    places = _long(xp, row) * columns + col
    return xp.bincount(places, weights=_wide(xp, data), minlength=rows * columns).reshape(shape)


def fromdense(xp: Any, x: Any) -> tuple[Any, Any, Any]:
    """CSR's data, indices and indptr."""
    row, col = xp.where(x != 0)
    ends = xp.cumsum((x != 0).sum(1), 0)
    return _wide(xp, x[row, col]), col, xp.concatenate([0 * ends[:1], ends])


def _wide(xp: Any, values: Any) -> Any:
    return xp.asarray(values, dtype=xp.float64)


def _long(xp: Any, indices: Any) -> Any:
    return xp.asarray(indices, dtype=xp.int64)
