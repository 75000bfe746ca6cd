"""Random host arrays. Every generator takes (rng, shape, dtype)."""

import math

import numpy as np

from support.dtypes import COMPLEXES, INTEGERS, real_dtype

# Long draws from a table repeat, to save time. A prime never lines up with a tile or a row.
PERIOD = 99991


def _from_parts(draw, shape, dtype):
    count = math.prod(shape) * (2 if dtype in COMPLEXES else 1)
    return draw(count).view(dtype).reshape(shape)


def _choices(rng, shape, dtype, choices):
    table = np.array(choices).astype(real_dtype(dtype))

    def draw(count):
        return np.resize(table[rng.integers(len(table), size=min(count, PERIOD))], count)

    return _from_parts(draw, shape, dtype)


def noise(rng, shape, dtype):
    """Values of either sign that use the whole mantissa, so that arithmetic on them rounds."""
    if dtype in INTEGERS:
        return _choices(rng, shape, dtype, range(-20, 21))
    part = real_dtype(dtype)
    return _from_parts(lambda count: rng.uniform(-4, 4, count).astype(part), shape, dtype)


def small_integers(rng, shape, dtype):
    """Values whose sums and products are exact in f32 in any order, and that often tie.

    None is zero, so an element that is dropped or counted twice changes a sum.
    """
    return _choices(rng, shape, dtype, [-3, -2, -1, 1, 2, 3])


def divisors(rng, shape, dtype):
    """Noise kept away from zero."""
    values = noise(rng, shape, dtype)
    values[np.abs(values) < 0.5] = 3
    return values


def powers_of_two(rng, shape, dtype):
    """Real divisors that divide exactly."""
    return _choices(rng, shape, real_dtype(dtype), [1, 2, 4])


def random_bits(rng, shape, dtype):
    """Any bit pattern: NaNs with payloads, denormals and both zeros among them."""
    raw = rng.integers(2 if dtype == np.bool_ else 256, size=(*shape, dtype.itemsize), dtype="u1")
    return raw.view(dtype).reshape(shape)


def random_mask(rng, shape, dtype=np.bool_):
    """Keeps about three in four. What keeps has few bits set, and a float's 0 may be -0."""
    dtype = np.dtype(dtype)
    if dtype == np.bool_:
        zeros, others = [False], [True]
    elif np.issubdtype(dtype, np.integer):
        highest_bit = np.iinfo(dtype).min or 1 << (8 * dtype.itemsize - 1)
        zeros, others = [0], [1, 2, highest_bit]
    else:
        zeros, others = [0.0, -0.0], [1, -2, 2**-20, np.nan]
    table = np.array(zeros * len(others) + others * 3 * len(zeros), dtype)
    return np.asarray(table[rng.integers(len(table), size=shape, dtype=np.uint8)])
