"""Sizes and offsets past 2^31. No test's arrays hold more than 9 GB."""

import numpy as np
import pytest

import warpfuse as wf
from matmul import oracle
from support import data
from support.backends import once_on_each_device
from support.dtypes import F16, F32
from support.tolerances import assert_matches

pytestmark = [pytest.mark.huge, once_on_each_device]

LIMIT = 2**31


def ones_but_last(backend, rng, shape):
    """An array of ones that ends in two entries of small integers, and those entries."""
    array, last = backend.full(shape, 1, F16), data.small_integers(rng, (2, *shape[1:]), F16)
    array[-2:] = backend.array(last)
    return array, last


def assert_filled_with(backend, array, value):
    for extreme in (wf.min, wf.max):
        assert backend.read(extreme(array, axis=None)) == value


@pytest.mark.parametrize("side", [4, 16])
def test_the_last_of_very_many_matrices(backend, rng, side):
    a, last = ones_but_last(backend, rng, (LIMIT // side**2 + 3, side, side))
    out = wf.matmul(a, a)
    assert_matches(backend.read(out[-2:]), oracle.matmul(last, last))
    assert_filled_with(backend, out[:-2], side)


@pytest.mark.parametrize(("depth", "columns"), [(16, 2**15), (5, 2**15 + 1)])
def test_the_last_rows_of_a_huge_result(backend, rng, depth, columns):
    a, last = ones_but_last(backend, rng, (LIMIT // 2**15 + 8, depth))
    out = wf.matmul(a, backend.full((depth, columns), 1, F16))
    assert_matches(backend.read(out[-2:]), oracle.matmul(last, np.ones((depth, columns))))
    assert_filled_with(backend, out[:-2], depth)


def test_a_sum_of_more_than_2_to_the_31_terms(backend):
    x = backend.full((LIMIT + 1001,), 0, F16)
    for value, place in enumerate([3, LIMIT + 5, LIMIT + 6, LIMIT + 1000], start=1):
        x[place] = value
    assert backend.read(wf.matmul(x, x)) == 1 + 4 + 9 + 16


def test_the_gradients_of_a_huge_batch_over_shared_weights(backend, rng):
    """grad is a, to save memory, and 0 but in the last rows."""
    a = backend.full((LIMIT // 64**2 + 1, 64, 64), 0, F16)
    last, b = (data.small_integers(rng, shape, F16) for shape in [(2, 64, 64), (64, 64)])
    a[-2:] = backend.array(last)
    grad_a, grad_b = wf.matmul_backward(a, backend.array(b), a)
    found = map(backend.read, (grad_a[-2:], grad_b))
    for values, exact in zip(found, oracle.matmul_backward(last, b, last), strict=True):
        assert_matches(values, exact)


@pytest.mark.parametrize("dtype", [F16, F32], ids=str)
@pytest.mark.parametrize("far", ["batch", "rows"])
def test_small_arrays_whose_parts_lie_far_apart(backend, rng, far, dtype):
    # The stride fits in 32 bits; the offset of the last matrix or row does not.
    count, side = 5, 32
    stride = LIMIT // (count - 1) + 64
    shape = (count, side, side) if far == "batch" else (side, count, count)
    strides = (stride, side, 1) if far == "batch" else (8, stride, 1)
    buffer = backend.full((dtype.itemsize * (4 * stride + 3 * side**2),), 0, np.dtype(np.uint8))
    a, b, out = (backend.view(buffer, dtype, shape, strides, i * side**2) for i in range(3))
    values = [data.small_integers(rng, shape, dtype) for _ in range(2)]
    a[...], b[...] = map(backend.array, values)
    assert_matches(backend.read(wf.matmul(a, b, out=out)), oracle.matmul(*values))
