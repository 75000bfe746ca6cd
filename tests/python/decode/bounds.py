"""How far rounding can move the Decode operators' results."""

from typing import NamedTuple

import numpy as np

from support.dtypes import BF16, F16, F32, F64, limits
from support.tolerances import unit_roundoff

ROUNDOFF = unit_roundoff(F32)
UNDERFLOW = float(limits(F32).smallest_normal)

# Tensor cores truncate their sums, which costs twice what rounding does.
ROUNDINGS_IN_AN_ADDITION = 2
# Of the scale, the cache's scale and log2(e), and of the product with each.
ROUNDINGS_IN_SCALING = 6
# Of the cap, the quotient, a tanh good to two units in the last place, and the product.
ROUNDINGS_IN_A_CAP = 8
# Of a bias or a slope, its product, two additions, log2(e) and the subtraction of the peak.
ROUNDINGS_IN_AN_EXPONENT = 7
# An exponential is good to two units in the last place. A key's weight is the product of one for
# its tile, its warp, its block and the sink; then come a reciprocal and the cache's scale.
ROUNDINGS_IN_A_WEIGHT = 4 * 5 + 6
# A fast logarithm is good to three units in the last place; then a change of base and an addition.
ROUNDINGS_IN_A_LOGARITHM = 9


class Estimate(NamedTuple):
    """Any correct kernel gets within `error` of `value`."""

    value: np.ndarray
    error: np.ndarray

    @classmethod
    def exactly(cls, values):
        return cls(values.astype(F64), np.zeros(values.shape))

    def through(self, step):
        """After a step that keeps order, such as a rounding. The error often comes out as 0."""
        value = step(self.value)
        ends = (np.abs(step(self.value + sign * self.error) - value) for sign in (-1, 1))
        return Estimate(value, np.nan_to_num(np.fmax(*ends), nan=0))

    def rounded(self, dtype):
        return self.through(lambda values: values.astype(dtype).astype(F64))

    def times(self, factor):
        """In f32, by a factor that may have been rounded to it."""
        value = self.value * factor
        return Estimate(value, self.error * np.abs(factor) + 2 * ROUNDOFF * np.abs(value))

    def plus(self, other):
        value = self.value + other.value
        return Estimate(value, self.error + other.error + ROUNDOFF * np.abs(value))

    def map(self, rearrange):
        return Estimate(*map(rearrange, self))


def weight_dtype(backend, q_dtype, cache_dtype):
    """What softmax weights are rounded to before they meet the values."""
    if not backend.on_gpu or q_dtype == F32:
        return F32
    return BF16 if cache_dtype == BF16 else F16


def products(q, keys, scale):
    """The error of scale · q @ keysᵀ. Channels far below q's largest may underflow in 16 bits."""
    size = np.abs(q.value)
    roundings = ROUNDINGS_IN_AN_ADDITION * keys.shape[-1] + ROUNDINGS_IN_SCALING
    each = q.error + ROUNDOFF * (roundings * size + size.max(-1, keepdims=True))
    return abs(scale) * each @ np.abs(keys).swapaxes(-1, -2)


def average(scores, weights, values, out, lse, weights_in=F32, additions=None):
    """The errors of out = weights @ values, and of lse, for weights = e^(scores - lse).

    An exponent's absolute error is a relative one in its own weight, and in the sum of all. Terms
    may be added in any order, so by default there are as many `additions` as terms.
    """
    counts = weights > 0
    if additions is None:
        additions = counts.sum(-1, keepdims=True)
    size = np.where(counts, np.abs(scores.value), 0)
    lse_size = np.where(np.isfinite(lse), np.abs(lse), 0)[..., None]
    exponent = scores.error + ROUNDINGS_IN_AN_EXPONENT * ROUNDOFF * (size + lse_size)
    roundings = ROUNDINGS_IN_A_WEIGHT + ROUNDINGS_IN_AN_ADDITION * additions
    own = np.where(counts, weights * np.expm1(exponent + roundings * ROUNDOFF), 0)
    # What the weights leave over is the sink's, whose exponent is no larger than the others'.
    of_sum = own.sum(-1, keepdims=True) + ROUNDOFF * (roundings + lse_size)
    assert not (of_sum > 0.25).any(), "these inputs are too ill-conditioned to test anything"
    if weights_in != F32:
        smallest = float(limits(weights_in).smallest_subnormal) / 2
        flushed = np.minimum(weights, smallest * weights.max(-1, keepdims=True, initial=0))
        own = own + unit_roundoff(weights_in) * (weights + own) + flushed
    of_out = ((own + UNDERFLOW) @ np.abs(values) + of_sum * np.abs(out)) / (1 - of_sum)
    of_lse = -np.log1p(-of_sum) + ROUNDINGS_IN_A_LOGARITHM * ROUNDOFF * (lse_size + 1)
    return of_out, of_lse[..., 0]
