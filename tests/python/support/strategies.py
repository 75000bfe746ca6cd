"""Hypothesis strategies for shapes, axes and layouts. Values come from a drawn seed."""

import numpy as np
from hypothesis import strategies as st

from support.layouts import Layout

MAX_RANK = 4

rngs = st.integers(0, 2**32).map(np.random.default_rng)
rarely = st.sampled_from([False, False, False, True])


@st.composite
def shapes(draw, min_side=1):
    """Short axes; often one of them is long enough for SIMD loops and for several warps."""
    rank = draw(st.sampled_from([1, 2, 2, 2, 3, 3, MAX_RANK, 0]))
    shape = [draw(st.sampled_from([2, 3, 4, 5, 1, min_side])) for _ in range(rank)]
    if rank and draw(st.booleans()):
        shape[draw(st.integers(0, rank - 1))] = draw(st.sampled_from([8, 17, 64, 131, 520, 1031]))
    return tuple(shape)


@st.composite
def shapes_that_broadcast_to(draw, shape):
    """Usually the shape itself; else with leading axes dropped and others cut to 1."""
    if not draw(rarely):
        return shape
    kept = shape[draw(st.integers(0, len(shape))) :]
    return tuple(draw(st.sampled_from([length, 1])) for length in kept)


@st.composite
def arrays(draw, generate, shape, dtype):
    """Host values from a generator of support.data, now and then expanded from fewer."""
    stored = draw(shapes_that_broadcast_to(shape))
    return np.broadcast_to(generate(draw(rngs), stored, dtype), shape)


def single_axes(rank):
    """An axis counted from either end, or None. A 0-d array has one axis for this purpose."""
    rank = max(rank, 1)
    return st.sampled_from([*range(-1, -rank - 1, -1), *range(rank), None])


@st.composite
def axis_sets(draw, rank):
    """What a reduction takes: as `single_axes`, or a tuple in any order."""
    if not draw(rarely):
        return draw(single_axes(rank))
    chosen = [axis for axis in draw(st.permutations(range(rank))) if not draw(rarely)]
    return tuple(axis - rank * draw(st.booleans()) for axis in chosen)


def layouts(*, writable=False):
    """Half are packed but for an offset, since that is where the fast paths are."""
    offsets = st.sampled_from([0, 0, 1, 2, 3])
    return st.builds(Layout, offset=offsets) | st.builds(
        Layout,
        order=st.just(()) | st.permutations(range(MAX_RANK)).map(tuple),
        steps=st.lists(st.sampled_from([1, -1, 2, -3]), max_size=2).map(tuple),
        padding=st.sampled_from([0, 1, 4]),
        offset=offsets,
        read_only=st.just(False) if writable else rarely,
        conjugated=st.booleans(),
        negated=rarely,
    )
