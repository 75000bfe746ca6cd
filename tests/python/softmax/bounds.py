"""How far rounding can move the Softmax operators' results, before they are rounded to their dtype.

The roundoff counts the oracle's own float64 arithmetic too.
"""

import numpy as np

from softmax import oracle
from support.dtypes import F32, F64, limits, widen
from support.tolerances import summation_bound, unit_roundoff, working_roundoff

# Of the scale, its product with x, and two additions.
ROUNDINGS_IN_A_SCORE = 4
# Of the subtraction of the peak, of log2(e), and of their product.
ROUNDINGS_IN_AN_EXPONENT = 3
# An exponential is good to two units in the last place. A row in pieces takes a second one.
ROUNDINGS_IN_THE_EXPONENTIALS = 8


def _roundoff(dtype):
    return working_roundoff(dtype) + unit_roundoff(F64)


def _underflow(dtype):
    """Kernels may flush the subnormal numbers of the type that they compute in."""
    return float(limits(F64 if dtype == F64 else F32).smallest_normal)


def _row_length(x, axis):
    return x.shape[axis] if x.ndim else 1


def softmax(y, x, mask=None, biases=(), scale=1.0, axis=-1, **_):
    """An exponent's absolute error is a relative one in its own result, and in the row's sum."""
    roundoff = _roundoff(x.dtype)
    score = oracle.scores(x, mask, biases, scale)
    below_peak = np.max(score, axis, keepdims=True, initial=-np.inf) - score
    roundings = ROUNDINGS_IN_AN_EXPONENT * below_peak + ROUNDINGS_IN_THE_EXPONENTIALS
    if biases or scale != 1:
        magnitude = sum((np.abs(widen(bias)) for bias in biases), np.abs(scale * widen(x)))
        roundings += ROUNDINGS_IN_A_SCORE * magnitude
    own = np.where(np.isfinite(score), y * roundings * roundoff, 0)
    of_sum = np.sum(own, axis, keepdims=True) + summation_bound(1, _row_length(x, axis), roundoff)
    return own + y * of_sum + _underflow(x.dtype)


def softmax_backward(grad, y, mask=None, bias_shapes=(), scale=1.0, axis=-1):
    roundoff, kept = _roundoff(y.dtype), oracle.kept_by(mask, y.shape)
    weight = np.abs(widen(y))
    term = np.where(kept, weight * np.abs(widen(grad)), 0)
    magnitude = np.where(kept, term + weight * np.sum(term, axis, keepdims=True), 0)
    each = summation_bound(magnitude, _row_length(y, axis), roundoff) + _underflow(y.dtype)

    def added_up(shape):
        total = oracle.sum_to_shape(magnitude, shape)
        copies = y.size // max(total.size, 1)
        return oracle.sum_to_shape(each, shape) + summation_bound(total, copies, roundoff)

    return abs(scale) * each + _underflow(y.dtype), *map(added_up, bias_shapes)
