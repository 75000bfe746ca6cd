"""The Sparse operators in float64 or complex128 NumPy, sharing nothing with the kernels."""

import numpy as np

from sparse.patterns import Pattern
from support.dtypes import widen


def _sums_by(keys, count, terms):
    """Adds up terms [..., len(keys), n] that have the same key, into [..., count, n]."""
    order = np.argsort(keys, kind="stable")
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    sums = np.zeros((*terms.shape[:-2], count, terms.shape[-1]), terms.dtype)
    if len(keys):
        sums[..., keys[order[firsts]], :] = np.add.reduceat(terms[..., order, :], firsts, axis=-2)
    return sums


def _without_padding(pattern, data):
    kept = pattern.in_range()
    return pattern.select(kept), widen(data)[..., kept]


@np.errstate(invalid="ignore")
def matmul(pattern, data, x):
    """A @ x."""
    if x.ndim == 1:
        return matmul(pattern, data, x[:, None])[..., 0]
    pattern, data = _without_padding(pattern, data)
    terms = data[..., None] * widen(x[..., pattern.col, :])
    return _sums_by(pattern.row, pattern.shape[0], terms)


def rmatmul(pattern, data, x):
    """x @ A."""
    if x.ndim == 1:
        return matmul(pattern.T, data, x)
    return matmul(pattern.T, data, x.swapaxes(-1, -2)).swapaxes(-1, -2)


@np.errstate(invalid="ignore")
def sddmm(pattern, u, v):
    return (widen(u[..., pattern.row, :]) * widen(v[..., pattern.col, :])).sum(-1)


@np.errstate(invalid="ignore")
def todense(pattern, data):
    pattern, data = _without_padding(pattern, data)
    rows, columns = pattern.shape
    flat = _sums_by(pattern.row * columns + pattern.col, rows * columns, data[..., None])
    return flat.reshape(*data.shape[:-1], rows, columns)


def fromdense(dense, format, nnz=None):
    """The values, and the format's index arrays by name."""
    found = Pattern(*np.nonzero(widen(dense) != 0), dense.shape).select(slice(nnz))
    room = found.nnz if nnz is None else nnz

    def padded(values):
        return np.concatenate([values, np.zeros(room - found.nnz, values.dtype)])

    indices = {
        name: array if name == "indptr" else padded(array)
        for name, array in found.indices(format).items()
    }
    return padded(dense[found.row, found.col]), indices


def finite_differences(loss, values):
    """∂loss/∂re + i·∂loss/∂im, for a real loss of one array."""
    step = 2.0**-12
    gradient = np.zeros_like(values)
    for place in np.ndindex(values.shape):
        for direction in (1, 1j) if np.iscomplexobj(values) else (1,):
            nudge = np.zeros_like(values)
            nudge[place] = step * direction
            slope = (loss(values + nudge) - loss(values - nudge)) / (2 * step)
            gradient[place] += direction * slope
    return gradient
