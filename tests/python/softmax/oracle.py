"""The Softmax operators in plain float64 NumPy. Results are float64."""

import numpy as np

from support.dtypes import widen


def kept_by(mask, shape):
    return np.broadcast_to(True if mask is None else mask != 0, shape)


def sum_to_shape(values, shape):
    """Undo broadcasting, by adding up the copies."""
    padded = (1,) * (values.ndim - len(shape)) + tuple(shape)
    copies = tuple(axis for axis, length in enumerate(padded) if length == 1)
    return np.sum(values, copies).reshape(shape)


def is_constant_along(axis, bias_shape, rank):
    return rank == 0 or ((1,) * rank + tuple(bias_shape))[-rank:][axis] == 1


def scores(x, mask=None, biases=(), scale=1.0):
    """-inf where the mask drops them."""
    total = sum((widen(bias) for bias in biases), scale * widen(x))
    return np.where(kept_by(mask, x.shape), total, -np.inf)


def softmax(x, mask=None, biases=(), scale=1.0, axis=-1, empty_rows="zero"):
    kept = kept_by(mask, x.shape)
    score = scores(x, mask, biases, scale)
    peak = np.max(score, axis, keepdims=True, initial=-np.inf)
    powers = np.exp(score - peak)
    y = np.where(kept & (peak != -np.inf), powers / np.sum(powers, axis, keepdims=True), 0)
    if empty_rows == "uniform" and x.size:
        length = x.size // peak.size
        y = np.where(np.any(kept, axis, keepdims=True), y, 1 / length)
    return y


def score_gradient(grad, y, mask=None, axis=-1):
    kept = kept_by(mask, y.shape)
    grad, y = widen(grad), widen(y)
    mean = np.sum(np.where(kept, y * grad, 0), axis, keepdims=True)
    return np.where(kept, y * (grad - mean), 0)


def softmax_backward(grad, y, mask=None, bias_shapes=(), scale=1.0, axis=-1):
    gradient = score_gradient(grad, y, mask, axis)
    return scale * gradient, *(
        np.zeros(shape) if is_constant_along(axis, shape, y.ndim) else sum_to_shape(gradient, shape)
        for shape in bias_shapes
    )
