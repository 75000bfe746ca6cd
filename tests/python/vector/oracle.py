"""What the Vector operators mean, in plain NumPy that shares nothing with the kernels.

Values are computed and returned in float64, complex128 or int64. `result_dtypes` says what the
library rounds them to.
"""

import math

import numpy as np

from support.dtypes import F64, I64, INTEGERS, promote, real_dtype, widen


def _axes(x, axis):
    if axis is None or x.ndim == 0:
        return tuple(range(x.ndim))
    return tuple(sorted(a % x.ndim for a in (axis if isinstance(axis, tuple) else (axis,))))


def _as_rows(x, axis):
    """Move the axes to the end, joined in row-major order."""
    axes = _axes(x, axis)
    kept = [a for a in range(x.ndim) if a not in axes]
    length = math.prod(x.shape[a] for a in axes)
    return x.transpose(*kept, *axes).reshape(*(x.shape[a] for a in kept), length)


def _along_one_axis(x, axis):
    return (x.reshape(-1), 0) if axis is None or x.ndim == 0 else (x, axis)


def _locate(find, x, axis, keepdims):
    """NumPy's argmin and argmax give the first NaN, or else the first of equal extremes."""
    rows = _as_rows(x, axis)
    index = find(rows, axis=-1, keepdims=True)
    found = np.take_along_axis(rows, index, -1)[..., 0], index[..., 0]
    return tuple(np.expand_dims(part, _axes(x, axis)) for part in found) if keepdims else found


def sum(x, axis=-1, keepdims=False):
    x = widen(x)
    return np.sum(x, _axes(x, axis), keepdims=keepdims)


def dot(x, y, axis=-1, keepdims=False):
    return sum(widen(x) * widen(y), axis, keepdims)


def inner(x, y, axis=-1, keepdims=False):
    return sum(correlate(x, y), axis, keepdims)


def weighted_inner(x, y, w, axis=-1, keepdims=False):
    return sum(correlate(x, y) / widen(w), axis, keepdims)


def min(x, axis=-1, keepdims=False):
    return _locate(np.argmin, widen(x), axis, keepdims)[0]


def max(x, axis=-1, keepdims=False):
    return max_loc(x, axis, keepdims)[0]


def max_loc(x, axis=-1, keepdims=False):
    return _locate(np.argmax, widen(x), axis, keepdims)


def abs_max_loc(x, axis=-1, keepdims=False):
    magnitudes = np.abs(widen(x))
    if magnitudes.dtype != I64:
        return max_loc(magnitudes, axis, keepdims)
    # The most negative integer's magnitude wraps round, but one less than it does not.
    lowered, index = max_loc(np.subtract(magnitudes, 1), axis, keepdims)
    return np.add(lowered, 1), index


def cumsum(x, axis=-1):
    return np.cumsum(*_along_one_axis(widen(x), axis))


def squared_norm(x):
    x = widen(x)
    return x.real**2 + x.imag**2


def correlate(x, y):
    return widen(x).conj() * widen(y)


def multiply_and_add(x, y, factor):
    return widen(x) + widen(factor) * widen(y)


def take(x, indices, axis=-1):
    x, axis = _along_one_axis(x, axis)
    return widen(np.take(x, indices, axis))


def threshold_and_cluster(x, threshold, window, axis=-1):
    x, axis = _along_one_axis(widen(x), axis)
    series = np.moveaxis(x, axis, -1)
    *batch, length = series.shape
    starts = np.arange(0, length, window)
    window = np.clip(length, 1, window)

    # Magnitudes are never negative, so the -1 that fills the last window is never its peak.
    magnitudes = np.abs(series)
    padded = np.full((*batch, len(starts) * window), -1, magnitudes.dtype)
    padded[..., :length] = magnitudes
    peaks, places = max_loc(padded.reshape(*batch, len(starts), window))

    keep = peaks > threshold
    keep[..., 1:] &= peaks[..., 1:] > peaks[..., :-1]
    keep[..., :-1] &= peaks[..., :-1] >= peaks[..., 1:]

    kept_first = np.argsort(~keep, axis=-1, kind="stable")
    indices = np.take_along_axis(np.where(keep, starts + places, -1), kept_first, -1)
    values = np.where(indices >= 0, np.take_along_axis(series, indices, -1), 0)
    return np.moveaxis(values, -1, axis), np.moveaxis(indices, -1, axis), keep.sum(-1)


def result_dtypes(name, *operands):
    """The dtypes of an operator's results, given those of its array operands."""
    x = operands[0]
    match name:
        case "sum" | "cumsum" | "inner" | "dot":
            return (I64 if promote(*operands) in INTEGERS else promote(*operands),)
        case "weighted_inner":
            return (F64 if promote(*operands) in INTEGERS else promote(*operands),)
        case "correlate":
            return (promote(*operands),)
        case "min" | "max" | "take" | "multiply_and_add":
            return (x,)
        case "squared_norm":
            return (real_dtype(x),)
        case "max_loc":
            return x, I64
        case "abs_max_loc":
            return real_dtype(x), I64
        case "threshold_and_cluster":
            return x, I64, I64
    raise ValueError(f"no operator is called {name}")
