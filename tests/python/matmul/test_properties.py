"""Any rank, broadcast, layout, dtype and scaling agrees with the oracle."""

import dataclasses
import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from matmul.cases import Backward, Forward, Outer, nans, product_shape
from support import data, strategies
from support.dtypes import COMPLEXES, INEXACT
from support.strategies import rarely, rngs

MAX_RANK = 16

dtypes = st.sampled_from(INEXACT)
sides = st.sampled_from([2, 3, 4, 5, 1, 1, 8, 16, 17, 33, 2, 3, 4, 7, 0])
# Examples are cheap, and there are many ways to combine three layouts.
many_examples = settings(max_examples=3 * settings.default.max_examples)


@st.composite
def factor_shapes(draw):
    rank = draw(st.sampled_from([0, 1, 1, 2, 2, 3, 5, MAX_RANK - 2]))
    batch = []
    for _ in range(rank):
        sizes = [2, 3, 1, 2, 5, 1, 3, 1] + [0] * (rank < 3)
        batch.append(draw(st.sampled_from(sizes)) if math.prod(batch) < 24 else 1)
    batch = draw(st.permutations(batch))
    rows, depth, columns = draw(sides), draw(sides), draw(sides)

    def shape(*matrix):
        if draw(st.integers(0, 7)) == 7:
            return (depth,)
        own = batch[draw(st.sampled_from([0, 0, 1, rank])) :]
        return (*(1 if draw(rarely) else size for size in own), *matrix)

    return shape(rows, depth), shape(depth, columns)


@st.composite
def layouts(draw, rank, writable=False):
    """Any axes may be permuted, however many there are."""
    layout = draw(strategies.layouts(writable=writable))
    if not draw(st.booleans()):
        return layout
    return dataclasses.replace(layout, order=tuple(draw(st.permutations(range(rank)))))


def scalars(dtype, *usual):
    complexes = [1j, 0.3 - 1.7j] if dtype in COMPLEXES else []
    return st.sampled_from([*usual, -1, 2, 0.3, *complexes])


def draw_layouts(draw, arrays, written):
    return {name: draw(layouts(x.ndim, name in written)) for name, x in arrays.items()}


def draw_inputs(draw, dtype, **shapes):
    return {name: draw(strategies.arrays(data.noise, s, dtype)) for name, s in shapes.items()}


@st.composite
def forward_cases(draw):
    dtype, (a, b) = draw(dtypes), draw(factor_shapes())
    arrays = draw_inputs(draw, dtype, a=a, b=b)
    options = {
        "alpha": draw(scalars(dtype, 1, 1, 1)),
        "precision": "tf32" if draw(rarely) else "exact",
    }
    if not draw(rarely):
        options["beta"], shape = draw(scalars(dtype, 0, 0, 0, 1)), product_shape(a, b)
        old = data.noise(draw(rngs), shape, dtype)
        arrays["out"] = old if options["beta"] else nans(shape, dtype)
    return Forward(arrays, draw_layouts(draw, arrays, Forward.outputs), options)


@st.composite
def backward_cases(draw):
    dtype, (a, b), accumulate = draw(dtypes), draw(factor_shapes()), draw(st.booleans())
    arrays = draw_inputs(draw, dtype, a=a, b=b, grad=product_shape(a, b))
    for name, operand in zip(Backward.outputs, (arrays["a"], arrays["b"]), strict=True):
        if draw(rarely):
            continue
        # Where the operand is expanded, its gradient may be too.
        shape = list(operand.shape)
        for axis in range(operand.ndim - 2):
            if operand.size and operand.strides[axis] == 0 and draw(st.booleans()):
                shape[axis] = 1
        old = data.noise(draw(rngs), shape, dtype) if accumulate else nans(shape, dtype)
        arrays[name] = np.broadcast_to(old, operand.shape)
    layouts = draw_layouts(draw, arrays, Backward.outputs)
    return Backward(arrays, layouts, {"accumulate": accumulate})


@st.composite
def outer_cases(draw):
    shapes = st.lists(st.sampled_from([3, 2, 1, 8, 5, 3, 2, 0]), max_size=3).map(tuple)
    dtype = draw(dtypes)
    arrays = draw_inputs(draw, dtype, x=draw(shapes), y=draw(shapes))
    if draw(st.booleans()):
        arrays["out"] = nans((arrays["x"].size, arrays["y"].size), dtype)
    return Outer(arrays, draw_layouts(draw, arrays, Outer.outputs))


@many_examples
@given(case=forward_cases())
def test_matmul(backend, case):
    case.check(backend)


@many_examples
@given(case=backward_cases())
def test_matmul_backward(backend, case):
    case.check(backend)


@given(case=outer_cases())
def test_outer(backend, case):
    case.check(backend)
