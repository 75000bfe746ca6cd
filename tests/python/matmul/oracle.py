"""The Matmul operators in float64 or complex128 NumPy, sharing nothing with the kernels."""

import numpy as np

from softmax.oracle import sum_to_shape
from support.dtypes import widen


def matmul(a, b, *, out=None, alpha=1, beta=0, precision="exact"):
    """Every precision has the same exact answer."""
    product = alpha * np.matmul(widen(a), widen(b))
    return np.asarray(product + beta * widen(out) if beta else product)


def outer(x, y):
    return np.outer(widen(x), widen(y))


def matmul_backward(a, b, grad):
    """Every matrix's own gradients, then their sums over the batch."""
    left, right, grad = widen(a), widen(b), widen(grad)
    if b.ndim == 1:
        right, grad = right[:, None], grad[..., None]
    if a.ndim == 1:
        left, grad = left[None], grad[..., None, :]
    grad_a = sum_to_shape(grad @ right.conj().swapaxes(-1, -2), left.shape)
    grad_b = sum_to_shape(left.conj().swapaxes(-1, -2) @ grad, right.shape)
    return grad_a.reshape(a.shape), grad_b.reshape(b.shape)
