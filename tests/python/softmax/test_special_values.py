"""Empty rows, infinities, NaNs and extreme scores, at a length for each kind of kernel."""

import numpy as np
import pytest

import warpfuse as wf
from softmax.cases import Backward, Forward, typical_case
from support import data
from support.backends import once_on_cpu
from support.dtypes import BF16, F16, F32, REALS, limits
from support.layouts import OFFSET, PACKED, TRANSPOSED
from support.tolerances import assert_matches, assert_same_bits

pytestmark = once_on_cpu

each_dtype = pytest.mark.parametrize("dtype", REALS, ids=str)
each_length = pytest.mark.parametrize("length", [5, 32, 301, 4099, 70001])


def special_rows(rng, length, dtype):
    """x and a mask. Rows 0 and 1 have nothing kept; the others are named below."""
    x, mask = data.noise(rng, (9, length), dtype), np.ones((9, length), bool)
    mask[:2] = False
    x[1] = np.nan
    # Garbage under the mask.
    mask[2, ::2], x[2, ::2], x[2, 0] = False, np.nan, np.inf
    # All that is kept is -inf.
    mask[3, 1:], x[3, 0] = False, -np.inf
    x[4] = -np.inf
    # One finite score, at the very end.
    x[5, :-1] = -np.inf
    mask[6, :-1] = False
    # A kept NaN or +inf, beside a masked entry.
    mask[7:, 1], x[7, -1], x[8, length // 2] = False, np.nan, np.inf
    return x, mask


@each_dtype
@each_length
@pytest.mark.parametrize("empty_rows", ["zero", "uniform"])
def test_special_rows(backend, rng, dtype, length, empty_rows):
    x, mask = special_rows(rng, length, dtype)
    biases = [data.noise(rng, (length,), dtype)] if empty_rows == "uniform" else []
    forward = Forward(x, mask, biases, empty_rows=empty_rows)
    for layout in (PACKED, TRANSPOSED):
        (y,) = forward.check(backend, layout)
        assert_matches(
            y[:2], np.full((2, length), (empty_rows == "uniform") / length), 1e-7 / length
        )
        assert not y[3:5].any()
        assert y[5, -1] == y[6, -1] == 1
        assert (np.isnan(y[7:]) == mask[7:]).all()

    grad = np.where(mask, data.noise(rng, x.shape, dtype), dtype.type(np.nan))
    grad_x, *_ = forward.backward(grad).check(backend)
    assert not np.isnan(grad_x[:7]).any()
    assert not grad_x[~mask].any()


@each_dtype
@each_length
def test_special_rows_without_a_mask(backend, rng, dtype, length):
    x, _ = special_rows(rng, length, dtype)
    (y,) = Forward(x, empty_rows="uniform").check(backend)
    assert not y[4].any()
    assert np.isnan(y[[1, 2, 7, 8]]).all()


@each_dtype
def test_special_rows_among_very_many_short_ones(backend, rng, dtype):
    x, _ = special_rows(rng, 5, dtype)
    Forward(np.tile(x, (14_000, 1)), scale=0.5).check_both_ways(backend, rng)


@pytest.mark.parametrize("length", [5, 257, 1100])
def test_special_rows_side_by_side(backend, rng, length):
    """Along a leading axis, neighbouring rows share a vector."""
    x, mask = (np.tile(part.T, 5) for part in special_rows(rng, length, F32))
    Forward(x, mask, axis=0, empty_rows="uniform").check_both_ways(backend, rng)


@pytest.mark.parametrize("dtype", [BF16, F32], ids=str)
def test_a_nan_is_found_anywhere_in_a_row(backend, dtype):
    for length in (13, 130):
        for background in (0, -np.inf):
            x = np.full((length, length), background, dtype)
            np.fill_diagonal(x, np.nan)
            assert np.isnan(backend.read(wf.softmax(backend.array(x)))).all()


@each_dtype
@each_length
def test_garbage_under_the_mask_reaches_no_result(backend, rng, dtype, length):
    case = typical_case(rng, (3, length), dtype, mask=(length,), biases=[(length,)], scale=0.3)
    grad = data.noise(rng, case.x.shape, dtype)
    backward = case.backward(grad)

    def spoiled(values):
        return np.where(case.mask, values, np.resize(np.array([np.nan, np.inf], dtype), length))

    forward = Forward(spoiled(case.x), case.mask, [spoiled(*case.biases)], scale=0.3)
    assert_same_bits(*forward.check(backend), *case.check(backend))
    dirty = Backward(spoiled(grad), spoiled(backward.operands["y"]), case.mask, **backward.options)
    for result, clean in zip(dirty.check(backend), backward.check(backend), strict=True):
        assert_same_bits(result, clean)


@each_dtype
@each_length
def test_scores_at_the_limits_of_the_dtype(backend, dtype, length):
    largest = limits(dtype).max
    x = np.full((3, length), -largest, dtype)
    x[1] = largest
    x[2, [1, -1]] = largest
    expected = np.full(x.shape, 1 / length)
    expected[2] = (x[2] > 0) / 2
    for mask in (None, backend.array(np.ones(length, bool))):
        y = backend.read(wf.softmax(backend.array(x), mask=mask))
        assert_matches(y, expected, expected * float(limits(F32).eps) * 4)


@each_dtype
@each_length
def test_scores_that_climb_or_fall_along_the_row(backend, dtype, length):
    """Each piece of a long row then has a peak of its own, far from the row's."""
    ramp = np.linspace(-1, 1, length)
    Forward((ramp * [[3], [-40], [700], [-30000]]).astype(dtype)).check(backend)


@each_length
@pytest.mark.parametrize(("dtype", "offset"), [(F32, 1e6), (F16, 240), (F16, -256)], ids=str)
def test_a_large_common_offset_costs_no_accuracy(backend, rng, length, dtype, offset):
    Forward(data.noise(rng, (20, length), dtype) + dtype.type(offset)).check(backend)


@each_length
@pytest.mark.parametrize("excluded", [-1e9, -np.inf])
def test_a_bias_that_acts_as_a_mask(backend, rng, length, excluded):
    bias = np.where(np.arange(length) < length - 3, excluded, 0).astype(F32)
    case = Forward(data.noise(rng, (2, length), F16), biases=[bias])
    (y,) = case.check(backend)
    assert not y[:, :-3].any()
    case.backward(data.noise(rng, y.shape, F16)).check(backend)


@each_length
def test_f16_scores_may_overflow_f16(backend, rng, length):
    x = data.noise(rng, (2, length), F16) * F16.type(10000)
    (y,) = Forward(x, biases=[x], scale=8.0).check(backend)
    assert np.isfinite(y).all()


@each_length
@pytest.mark.parametrize("scale", [0.0, -0.7, 1e-30, 1e20])
def test_unusual_scales(backend, rng, length, scale):
    x, mask = data.noise(rng, (3, length), F32), np.arange(length) % 3 > 0
    Forward(x, scale=scale).check_both_ways(backend, rng)
    Forward(x, mask, scale=scale).check_both_ways(backend, rng)


@each_length
def test_a_bias_that_is_constant_along_the_row_has_gradient_zero(backend, rng, length):
    case = typical_case(rng, (3, length), F32, biases=[(3, 1), ()])
    _, *grad_biases = case.backward(data.noise(rng, (3, length), F32)).check(backend)
    assert not any(grad_bias.any() for grad_bias in grad_biases)


@each_dtype
def test_thirteen_columns_with_an_offset_bias(backend, rng, dtype):
    typical_case(rng, (2, 4, 13, 13), dtype, biases=[(4, 13, 13)]).check(backend, {"bias": OFFSET})


@each_dtype
def test_each_of_a_batch_has_its_own_bias_whose_gradient_is_not_scaled(backend, rng, dtype):
    shape = (2, 1, 3, 20, 20)
    case = typical_case(rng, shape, dtype, biases=[shape], scale=0.3)
    case.check(backend)
    backward = case.backward(data.noise(rng, shape, dtype))
    backward.check(backend)
    assert backward.expected[0] == pytest.approx(0.3 * backward.expected[1])
    shared = typical_case(rng, (2, 5, 3, 20, 20), dtype, (2, 5, 1, 1, 20), [shape], scale=0.3)
    shared.check_both_ways(backend, rng)
