"""Ties, infinities, NaNs, signed zeros, denormals and the ends of each dtype's range."""

import numpy as np
import pytest

import warpfuse as wf
from support import data
from support.dtypes import (
    C64,
    C128,
    COMPLEXES,
    DTYPES,
    F32,
    F64,
    I32,
    I64,
    INEXACT,
    INTEGERS,
    REALS,
    limits,
)
from support.layouts import OFFSET, PACKED, STEPPED, Placed
from support.tolerances import assert_matches, assert_same_bits
from vector.cases import ELEMENTWISE, EXTREMES, OPERATORS, WITH_DTYPE, Case, typical_case

INF, NAN = np.inf, np.nan
# Within a SIMD register or a warp, within a chunk or a block, and across them.
LENGTHS = [7, 29, 1000, 150001]


def spread(values, length, dtype, background=0):
    """The values in order and far apart, the last of them at the very end."""
    x = np.full(length, background, dtype)
    x[np.linspace(length - 1, length // 5, len(values)).astype(int)[::-1]] = values
    return x


def check_comparisons(backend, values, dtype, background=0, names=EXTREMES):
    for length in LENGTHS:
        x = spread(values, length, dtype, background)
        for name in names:
            Case(name, x).check(backend)
    for name in names:
        columns = np.stack([spread(values, 1000, dtype, background)] * 3, axis=1)
        Case(name, columns, axis=0).check(backend)


def check_magnitudes(backend, values, dtype):
    check_comparisons(backend, values, dtype, names=["abs_max_loc"])
    x = spread(values, 1000, dtype)
    for window in (1, 300, 1000):
        Case("threshold_and_cluster", x, threshold=0, window=window).check(backend)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_all_negative_and_all_positive(backend, dtype):
    check_comparisons(backend, [-5, -2, -3], dtype, background=-7)
    check_comparisons(backend, [5, 2, 3], dtype, background=7)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_first_of_equal_extremes_wins(backend, dtype):
    check_comparisons(backend, [-4, 4, 4, -4], dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_series_that_is_all_one_end_of_the_range(backend, dtype):
    if dtype in INTEGERS:
        ends = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    else:
        ends = [complex(end, end) if dtype in COMPLEXES else end for end in (-INF, INF)]
    for length in (1, *LENGTHS):
        for end in ends:
            for name in ("min", "max", "max_loc"):
                Case(name, np.full(length, end, dtype)).check(backend)
        Case("abs_max_loc", np.zeros(length, dtype)).check(backend)
    # Each of these rows starts at another place in an aligned word.
    Case("max_loc", np.full((8, 101), ends[0], dtype)).check(backend)
    Case("abs_max_loc", np.zeros((8, 101), dtype)).check(backend)


@pytest.mark.parametrize("dtype", INEXACT, ids=str)
@pytest.mark.parametrize("values", [[NAN, 9], [9, NAN], [INF, -NAN, -INF, NAN]], ids=str)
def test_the_first_nan_wins(backend, values, dtype):
    check_comparisons(backend, values, dtype)


@pytest.mark.parametrize("dtype", COMPLEXES, ids=str)
def test_complex_numbers_order_by_real_then_imaginary_part(backend, dtype):
    check_comparisons(backend, [2 - 1j, 1 + 9j, 2 + 1j, -2 + 1j, -2 - 1j], dtype)
    check_comparisons(backend, [9, complex(1, NAN), -9], dtype)
    check_comparisons(backend, [9, complex(1, NAN), complex(NAN, 1)], dtype)


@pytest.mark.parametrize("dtype", COMPLEXES, ids=str)
def test_an_infinite_part_makes_a_magnitude_infinite(backend, dtype):
    check_magnitudes(backend, [9, complex(NAN, -INF), complex(INF, NAN), INF], dtype)
    check_magnitudes(backend, [complex(INF, NAN), complex(1, NAN)], dtype)


def test_c64_magnitudes_do_not_overflow(backend):
    value, index = map(backend.read, wf.abs_max_loc(backend.array([1e20, 2e20], C64)))
    assert (value, index) == (np.float32(2e20), 1)


@pytest.mark.parametrize("dtype", COMPLEXES, ids=str)
@pytest.mark.parametrize("end", ["max", "sqrt_max", "sqrt_tiny", "tiny", "denormal"])
def test_magnitudes_whose_squares_leave_the_range(backend, end, dtype):
    info = limits(dtype)
    scale = {
        "max": float(info.max) / 8,
        "sqrt_max": float(info.max) ** 0.5 / 4.5,
        "sqrt_tiny": float(info.smallest_subnormal) ** 0.5 / 4.5,
        "tiny": float(info.tiny),
        "denormal": float(info.smallest_subnormal) * 4,
    }[end]
    check_magnitudes(backend, np.array([4, 3 + 3j, -3 + 4j, 4.5j, 1]) * scale, dtype)


@pytest.mark.parametrize("dtype", COMPLEXES, ids=str)
def test_magnitudes_from_both_ends_of_the_range_together(backend, dtype):
    large, small = float(limits(dtype).max) / 4, float(limits(dtype).tiny)
    check_magnitudes(backend, [small, complex(large, small), 1, complex(small, 2 * large)], dtype)


def test_c64_magnitudes_are_compared_in_f64(backend):
    check_magnitudes(backend, [1, 1 + 1e-4j, 1], C64)
    # Both magnitudes round to infinity in f32.
    check_magnitudes(backend, [3e38 + 2e38j, 3e38 + 3e38j], C64)


def test_c128_magnitudes_keep_their_last_bits(backend):
    check_magnitudes(backend, [1, 1 + 2.0**-50, 1j], C128)


@pytest.mark.parametrize("dtype", REALS, ids=str)
@pytest.mark.parametrize("values", [[INF], [-INF, 1], [INF, -INF], [NAN, 1]], ids=str)
def test_infinities_and_nans_pass_through_arithmetic(backend, rng, values, dtype):
    for length in LENGTHS[:2] if dtype not in (F32, F64) else LENGTHS:
        for name in (*WITH_DTYPE, *ELEMENTWISE):
            case = typical_case(name, rng, (length,), dtype, exact=True)
            case.operands[0][...] = spread(values, length, dtype, background=0)
            case.check(backend)


@pytest.mark.parametrize("dtype", COMPLEXES, ids=str)
@pytest.mark.parametrize("name", ["sum", "cumsum"])
def test_the_parts_of_a_complex_sum_stay_apart(backend, name, dtype):
    for length in LENGTHS:
        for values in ([complex(INF, 1), 2j], [complex(1, NAN), 2]):
            Case(name, spread(values, length, dtype), exact=True).check(backend)


@pytest.mark.parametrize("dtype", REALS, ids=str)
def test_a_sum_that_overflows_is_infinite(backend, dtype):
    for length in LENGTHS:
        x = spread([limits(dtype).max] * 3, length, dtype)
        Case("sum", x, exact=True).check(backend)
        Case("cumsum", x, exact=True).check(backend)


@pytest.mark.parametrize("dtype", REALS, ids=str)
def test_weights_of_zero_and_infinity(backend, dtype):
    x = np.array([[1, 2], [1, 2], [0, 2]], dtype)
    w = np.array([[INF, 2], [0, 2], [0, 2]], dtype)
    Case("weighted_inner", x, x, w, exact=True).check(backend)


def test_an_infinite_real_weight_removes_a_complex_term(backend):
    x, w = backend.array([1 + 2j, 3 + 4j], C64), backend.array([INF, 5], F32)
    assert_matches(backend.read(wf.weighted_inner(x, x, w)), 5 + 0j, bound=1e-6)


@pytest.mark.parametrize("dtype", INEXACT, ids=str)
@pytest.mark.parametrize("scale", ["large", "small"])
def test_weights_whose_squares_leave_the_range(backend, rng, scale, dtype):
    factor = float(limits(dtype).max) ** (0.6 if scale == "large" else -0.6)
    x, w = data.noise(rng, (100,), dtype), data.divisors(rng, (100,), dtype)
    Case("weighted_inner", x, x, (w * factor).astype(dtype)).check(backend)


@pytest.mark.parametrize("dtype", REALS, ids=str)
def test_signed_zeros(backend, dtype):
    for length in LENGTHS:
        for first in (-0.0, 0.0):
            x = np.full(length, -first, dtype)
            x[0] = first
            value, index = map(backend.read, wf.max_loc(backend.array(x)))
            assert (index, np.signbit(value)) == (0, np.signbit(first))
            assert not np.signbit(backend.read(wf.abs_max_loc(backend.array(x))[0]))
    zeros, signs = backend.array([-0.0, -0.0, 0.0], dtype), backend.array([1, -1, -1], dtype)
    assert_same_bits(backend.read(wf.correlate(zeros, signs)), np.array([-0.0, 0.0, -0.0], dtype))
    assert_same_bits(backend.read(wf.squared_norm(zeros)), np.zeros(3, dtype))
    assert_same_bits(backend.read(wf.sum(backend.array([-1, 1], dtype))), np.zeros((), dtype))


@pytest.mark.parametrize("dtype", INEXACT, ids=str)
@pytest.mark.parametrize("name", [name for name in OPERATORS if name != "squared_norm"])
def test_denormals_are_not_flushed(backend, rng, name, dtype):
    case = typical_case(name, rng, (3, 70), dtype, exact=True)
    # A multiple of 4, so that dividing by a weight stays exact.
    case.operands[0][...] *= np.array(4 * float(limits(dtype).smallest_subnormal), dtype)
    if name == "threshold_and_cluster":
        case.options["threshold"] = 0
    if name == "multiply_and_add":
        case.operands[1][...] = case.operands[0][::-1]
    case.check(backend)


@pytest.mark.parametrize("dtype", [*DTYPES, *map(np.dtype, ["bool", "i1", "u1", "i2"])], ids=str)
def test_take_copies_bits(backend, rng, dtype):
    x, indices = data.random_bits(rng, (300, 48), dtype), rng.integers(-48, 48, 100)
    for axis in (0, 1):
        for layout in (PACKED, OFFSET, STEPPED):
            result = wf.take(Placed(backend, x, layout).array, backend.array(indices), axis)
            assert_same_bits(backend.read(result), np.take(x, indices, axis))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
@pytest.mark.parametrize("name", [name for name in OPERATORS if name != "weighted_inner"])
def test_integers_use_their_whole_range_and_wrap(backend, rng, name, dtype):
    for shape, axis in [((3, 5000), 1), ((5000, 3), 0)]:
        case = typical_case(name, rng, shape, dtype, axis)
        for operand in case.operands[: 1 if name == "take" else None]:
            operand[...] = data.random_bits(rng, shape, dtype)
        case.check(backend)


def test_i64_never_passes_through_f64(backend):
    check_comparisons(backend, [2**60, 2**60 + 1, -(2**60), -(2**60) - 2], I64)
    check_magnitudes(backend, [2**60, 2**60 + 1], I64)
    ones = np.ones(5, I64)
    Case("multiply_and_add", ones, ones, factor=2**60 + 1).check(backend)


def test_integer_weighted_inner_does_not_wrap_or_truncate(backend):
    x = np.full(3, 2**30, I32)
    Case("weighted_inner", x, x, np.full(3, 7, I32)).check(backend)
