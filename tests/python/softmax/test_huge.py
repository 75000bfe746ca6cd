"""Sizes and offsets past 2^31. No test holds more than 9 GB."""

import numpy as np
import pytest

import warpfuse as wf
from softmax.cases import Backward, Forward, typical_case
from support import data
from support.backends import once_on_cpu
from support.dtypes import F16, F32
from support.tolerances import assert_matches

pytestmark = [pytest.mark.huge, once_on_cpu]

U8 = np.dtype(np.uint8)
ROWS, LENGTH = 2**21 + 1, 1024


@pytest.mark.parametrize("axis", [1, 0])
def test_the_last_of_2_to_the_21_rows(backend, rng, axis):
    x = backend.full((ROWS, LENGTH) if axis == 1 else (LENGTH, ROWS), 1, F16)
    rows = x if axis == 1 else x.T
    last = data.noise(rng, (2, LENGTH), F16)
    rows[-2:] = backend.array(last)
    wf.softmax(x, axis=axis, out=x)
    Forward(last).compare([backend.read(rows[-2:])])
    for extreme in (wf.min, wf.max):
        assert backend.read(extreme(rows[:-2], axis=None)) == 1 / LENGTH


def test_the_gradients_of_2_to_the_21_rows(backend, rng):
    """grad is y, to save memory, and 0 but in the last rows."""
    y = backend.full((ROWS, LENGTH), 0, F16)
    last = data.noise(rng, (2, LENGTH), F16) / F16.type(16)
    y[-2:] = backend.array(last)
    case = Backward(last, last, None, [(LENGTH,)], [F32])
    grad_x, grad_bias = case.run(y, y)
    case.verify(backend, [grad_x[-2:], grad_bias])


def test_one_row_of_more_than_2_to_the_31(backend):
    length, places = 2**31 + 1001, [3, 2**31 + 5, 2**31 + 6, 2**31 + 1000]
    x = backend.full((length,), -1000, F16)
    for place in places:
        x[place] = 2
    wf.softmax(x, out=x)
    for place in places:
        assert backend.read(x[place : place + 1]) == 0.25
    assert_matches(backend.read(wf.sum(x)), 1.0)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_small_array_whose_rows_lie_far_apart(backend, rng, axis):
    # The stride fits in 32 bits; the offsets of the last rows do not.
    shape, stride = (5, 300), 2**30
    buffer = backend.full((2 * (4 * stride + 2048),), 0, U8)
    views = [backend.view(buffer, F16, shape, (stride, 1), 512 * i) for i in range(4)]

    def far_apart(case):
        arguments = dict(zip(case.operands, views, strict=False))
        for name, view in arguments.items():
            view[...] = backend.array(case.operands[name], F16)
        return arguments

    forward = typical_case(rng, shape, F16, shape, [shape], axis=axis)
    forward.verify(backend, forward.run(**far_apart(forward), out=views[3]))
    backward = forward.backward(data.noise(rng, shape, F16))
    backward.verify(backend, backward.run(**far_apart(backward)))
