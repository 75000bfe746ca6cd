"""Sizes, indices and offsets past 2^31. No test holds more than 9 GB."""

import numpy as np
import pytest

import warpfuse as wf
from support.backends import once_on_cpu
from support.dtypes import F16, I32, I64
from support.tolerances import assert_matches
from vector.cases import OPERATORS, REDUCTIONS, WITH_OUT, typical_case

pytestmark = [pytest.mark.huge, once_on_cpu]

I8, U8 = np.dtype(np.int8), np.dtype(np.uint8)
PEAK = 2**31 + 5
LENGTH = 2**31 + 1001


def spikes(backend, heights, dtype=F16):
    """A series of zeros, but for {index: height}."""
    x = backend.full((LENGTH,), 0, dtype)
    for index, height in heights.items():
        x[index] = height
    return x


def read_all(backend, results):
    return [backend.read(result).tolist() for result in results]


def test_reductions_of_one_series(backend):
    x = spikes(backend, {3: 2, PEAK: 7, PEAK + 100: 7, LENGTH - 1: -9})
    assert read_all(backend, wf.max_loc(x)) == [7, PEAK]
    assert read_all(backend, wf.abs_max_loc(x)) == [9, LENGTH - 1]
    assert read_all(backend, [wf.min(x), wf.max(x), wf.sum(x), wf.inner(x, x)]) == [-9, 7, 7, 183]


def test_clusters_of_one_series(backend):
    x = spikes(backend, {3: 2, PEAK: -7})
    for window in (4096, 2**29):
        values, indices, count = wf.threshold_and_cluster(x, 1, window)
        found = read_all(backend, [values[:3], indices[:3], count])
        assert found == [[2, -7, 0], [3, PEAK, -1], 2]
    assert read_all(backend, wf.threshold_and_cluster(x, 1, 2**32)) == [[-7], [PEAK], 1]


def test_cumsum_of_one_series(backend):
    x = spikes(backend, {3: 2, PEAK: 7, LENGTH - 1: 1})
    wf.cumsum(x, out=x)
    parts = [x[2:4], x[PEAK - 1 : PEAK + 1], x[-2:]]
    assert read_all(backend, parts) == [[0, 2], [2, 9], [9, 10]]


@pytest.mark.parametrize("axis", [1, 0])
def test_a_batch_of_more_than_2_to_the_32_elements(backend, axis):
    count, length = 2**22 + 1, 1024
    x = backend.full((count, length) if axis == 1 else (length, count), 1, F16)
    series = x if axis == 1 else x.T
    series[-1, -1] = 3

    expected = np.full(count, length)
    expected[-1] += 2
    assert_matches(backend.read(wf.sum(x, axis)), expected)
    assert read_all(backend, [part[-2:] for part in wf.max_loc(x, axis)]) == [[1, 3], [0, 1023]]

    wf.cumsum(x, axis, out=x)
    assert_matches(backend.read(wf.max(x, axis)), expected)
    assert_matches(backend.read(series[-1]), [*range(1, length), length + 2])


def test_elementwise_operators(backend):
    x, y = backend.full((LENGTH,), 1, F16), spikes(backend, {3: 1, PEAK: 2, LENGTH - 1: 3})
    wf.multiply_and_add(x, y, 2)
    wf.squared_norm(x, out=x)
    wf.correlate(x, y, out=y)
    for result, expected in [(x, [9, 1, 25, 49]), (y, [9, 0, 50, 147])]:
        samples = [result[i : i + 1] for i in (3, PEAK - 1, PEAK, LENGTH - 1)]
        assert read_all(backend, samples) == [[value] for value in expected]


def test_take_from_a_huge_series(backend):
    x = spikes(backend, {1001: 1, PEAK: 2, LENGTH - 1: 3}, I8)
    wide, narrow = backend.array([PEAK, -1, 1001, 5], I64), backend.array([-1, -(2**31)], I32)
    assert read_all(backend, [wf.take(x, wide), wf.take(x, narrow)]) == [[2, 3, 1, 0], [3, 1]]


def test_take_into_a_huge_result(backend, rng):
    x = rng.integers(-100, 100, (2**21 + 1, 4), I8)
    indices = rng.integers(-4, 4, 1024)
    result = wf.take(backend.array(x), backend.array(indices))
    for row in (0, 2**20, -2, -1):
        assert_matches(backend.read(result[row]), x[row, indices])


@pytest.mark.parametrize("axis", [0, 1])
def test_a_small_array_whose_rows_lie_far_apart(backend, rng, axis):
    # The stride fits in 32 bits; the offsets of the last rows do not.
    shape, stride = (5, 300), 2**30
    buffer = backend.full((2 * (4 * stride + 2048),), 0, U8)

    def far_apart(start):
        return backend.view(buffer, F16, shape, (stride, 1), start)

    for name in OPERATORS:
        case = typical_case(name, rng, shape, F16, axis, exact=True)
        inputs = case.place(backend)
        for number, (placed, values) in enumerate(zip(inputs, case.operands, strict=True)):
            if values.shape == shape:
                view = far_apart(512 * number)
                view[...] = placed.array
                placed.array = view
        out = {"out": far_apart(1536)} if name in WITH_OUT and name not in REDUCTIONS else {}
        case.verify(backend, case.call(backend, inputs, **out))
