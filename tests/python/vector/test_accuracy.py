"""Sums and scans are at least as accurate as pairwise summation.

Adding n positive terms pairwise errs by at most ceil(log2 n) roundings of the sum. Adding them in
turn, even in runs of a few hundred, breaks that bound on these series.
"""

import math

import numpy as np
import pytest

import warpfuse as wf
from support.backends import once_on_cpu
from support.dtypes import C64, C128, COMPLEXES, F16, F32, F64, HALVES, real_dtype
from support.tolerances import assert_matches, unit_roundoff
from vector.cases import ARGUMENTS, WITH_DTYPE, typical_case


def uniform(rng, length, dtype):
    return rng.uniform(0.5, 1, length).astype(dtype)


def constant(rng, length, dtype):
    """Every addition rounds the same way, so errors add up instead of cancelling."""
    return np.full(length, 0.1, dtype)


def one_then_specks(rng, length, dtype):
    """A speck that is added straight to the 1 is lost."""
    series = np.full(length, unit_roundoff(dtype), dtype)
    series[0] = 1
    return series


def true_prefix_sums(series):
    """Split each term in two: the high parts add exactly, and the low parts' error is slight."""
    series = series.astype(F64)
    high = np.round(series * 2**26) / 2**26
    return np.cumsum(high) + np.cumsum(series - high, dtype=np.longdouble)


@once_on_cpu
@pytest.mark.parametrize("make_series", [uniform, constant, one_then_specks])
@pytest.mark.parametrize("dtype", [F32, F64, C64, C128], ids=str)
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        *[((2**20 + 1,), 0), ((16, 20001), 1), ((100001, 3), 0), ((8193, 64), 0)],
        *[((64, 8), 1), ((64, 31), 1), ((8, 64), 0), ((31, 64), 0), ((7, 3), 0)],
    ],
)
def test_error_is_within_the_pairwise_bound(backend, rng, shape, axis, dtype, make_series):
    length = shape[axis]
    series = make_series(rng, length, real_dtype(dtype))
    truth = true_prefix_sums(series)
    allowed_roundings = math.ceil(math.log2(length))

    terms = series * (1 + 1j) if dtype in COMPLEXES else series
    along_axis = [length if a == axis else 1 for a in range(len(shape))]
    x = backend.array(np.broadcast_to(terms.reshape(along_axis), shape))
    ones = backend.array(np.ones(shape, dtype))
    for name in WITH_DTYPE:
        result = backend.read(getattr(wf, name)(*[x, ones, ones][: len(ARGUMENTS[name])], axis))
        assert result.dtype == dtype
        exact = truth.reshape(along_axis) if name == "cumsum" else truth[-1]
        for part in (result.real, np.abs(result.imag)) if dtype in COMPLEXES else (result,):
            roundings = np.max(np.abs(part - exact) / exact) / unit_roundoff(dtype)
            assert roundings <= allowed_roundings, name


@once_on_cpu
@pytest.mark.parametrize("dtype", [F32, F64, C64, C128], ids=str)
@pytest.mark.parametrize("name", WITH_DTYPE)
def test_a_short_sum_is_no_deeper_than_a_pairwise_one(backend, name, dtype):
    """Each rounding on the first term's way can lose one speck, and two that meet are not lost."""
    for length in (*range(2, 18), 24, 28, 31, 32, 33, 47, 60, 64, 100, 128, 256):
        series, ones = np.zeros(length, dtype), backend.array(np.ones(length, dtype))
        series[0] = 1
        for place in range(1, length):
            series[place] = 0.75 * unit_roundoff(dtype)
            operands = [backend.array(series), ones, ones][: len(ARGUMENTS[name])]
            if backend.read(getattr(wf, name)(*operands)).flat[-1] != 1:
                series[place] = 0
        assert 1 <= np.count_nonzero(series[1:]) <= math.ceil(math.log2(length)), length


def test_the_truth_agrees_with_fsum(rng):
    series = uniform(rng, 100001, F64)
    assert float(true_prefix_sums(series)[-1]) == math.fsum(series)


@once_on_cpu
def test_f32_cumsum_of_ones_passes_2_to_the_24(backend):
    result = backend.read(wf.cumsum(backend.full((2**25,), 1, F32)))
    assert result[-1] == 2**25
    assert np.array_equal(result[: 2**24], np.arange(1, 2**24 + 1, dtype=F32))


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_halves_accumulate_in_f32(backend, dtype):
    x = backend.array(np.ones(40000), dtype)
    assert_matches(backend.read(wf.sum(x)), 40000.0)
    assert_matches(backend.read(wf.cumsum(x)), np.arange(1.0, 40001))
    # The products overflow f16, though their sum does not.
    y, z = backend.array([512, 512, 3], dtype), backend.array([512, -512, 1], dtype)
    assert_matches(backend.read(wf.dot(y, z)), 3.0)


@pytest.mark.parametrize(("dtype", "wider"), [(F32, F64), (C64, C128), (F16, F64)], ids=str)
@pytest.mark.parametrize("name", WITH_DTYPE)
def test_a_wider_dtype_widens_products_and_accumulator(backend, rng, name, dtype, wider):
    for shape, axis in [((100003,), 0), ((50, 300), 1), ((3000, 7), 0)]:
        case = typical_case(name, rng, shape, dtype, axis)
        case.dtype = wider
        case.check(backend)


def test_a_narrower_dtype_rounds_only_the_result(backend):
    x = backend.array([2.0**40, 1, -(2.0**40)], F64)
    assert_matches(backend.read(wf.sum(x, dtype="float32")), 1.0)
    assert_matches(backend.read(wf.cumsum(x, dtype="float32")), [2.0**40, 2.0**40, 1])
