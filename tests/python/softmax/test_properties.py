"""Both operators agree with the oracle over random shapes, axes, dtypes, broadcasts and layouts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from softmax.cases import Forward
from support import data
from support.dtypes import F32, MASK_DTYPES, REALS
from support.strategies import arrays, layouts, rarely, rngs, shapes

each_dtype = pytest.mark.parametrize("dtype", REALS, ids=str)


@st.composite
def broadcast_shapes(draw, shape):
    kept = shape[draw(st.integers(0, len(shape))) :] if draw(rarely) else shape
    return tuple(draw(st.sampled_from([length, length, 1])) for length in kept)


def with_special_values(rng, shape, dtype):
    values = data.noise(rng, shape, dtype)
    values[rng.random(shape) < 0.2] = -np.inf
    for special in (np.nan, np.inf):
        values[rng.random(shape) < 1 / (values.size + 4)] = special
    return values


@st.composite
def forward_cases(draw, dtype, expanded=True):
    shape = draw(shapes(min_side=draw(st.sampled_from([1, 1, 1, 0]))))
    generate = with_special_values if draw(rarely) else data.noise
    x = draw(arrays(generate, shape, dtype)) if expanded else generate(draw(rngs), shape, dtype)
    mask_dtypes = st.sampled_from([np.bool_, dtype]) | st.sampled_from(MASK_DTYPES)
    mask = None
    if not draw(rarely):
        mask = draw(arrays(data.random_mask, draw(broadcast_shapes(shape)), draw(mask_dtypes)))
    biases = [
        draw(arrays(data.noise, draw(broadcast_shapes(shape)), draw(st.sampled_from([dtype, F32]))))
        for _ in range(draw(st.sampled_from([1, 0, 2])))
    ]
    rank = max(len(shape), 1)
    return Forward(
        x,
        mask,
        biases,
        scale=draw(st.sampled_from([1.0, 0.3, -1.7, 0.0, 12.5])),
        axis=draw(st.just(-1) | st.integers(-rank, rank - 1)),
        empty_rows=draw(st.sampled_from(["zero", "uniform"])),
    )


def draw_layouts(draw, case, writable=False):
    """Operands that share a layout fold into fewer dimensions, and so take other paths."""
    each = layouts(writable=writable)
    if draw(st.booleans()):
        each = st.just(draw(each))
    return {name: draw(each) for name in case.operands}


@each_dtype
@given(source=st.data())
def test_forward(backend, dtype, source):
    case = source.draw(forward_cases(dtype))
    case.check(backend, draw_layouts(source.draw, case), source.draw(layouts(writable=True)))


@each_dtype
@given(source=st.data())
def test_forward_in_place(backend, dtype, source):
    case = source.draw(forward_cases(dtype, expanded=False))
    case.check_in_place(backend, draw_layouts(source.draw, case, writable=True))


@each_dtype
@given(source=st.data())
def test_backward(backend, dtype, source):
    forward = source.draw(forward_cases(dtype))
    case = forward.backward(source.draw(arrays(data.noise, forward.x.shape, dtype)))
    case.check(backend, draw_layouts(source.draw, case))


@each_dtype
@pytest.mark.parametrize("length", [7, 64, 301])
def test_every_dtype_of_mask(backend, rng, dtype, length):
    shape = (16, 3, length)
    for mask_dtype in MASK_DTYPES:
        for mask_shape in (shape, (length,)):
            mask = data.random_mask(rng, mask_shape, mask_dtype)
            Forward(data.noise(rng, shape, dtype), mask).check_both_ways(backend, rng)
