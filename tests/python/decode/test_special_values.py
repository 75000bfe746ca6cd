"""NaN, infinities, huge scores, empty rows and the limits of the 8-bit formats."""

import numpy as np
import pytest

import warpfuse as wf
from decode import oracle
from decode.cases import (
    CACHES,
    Case,
    each_dtype,
    each_kernel,
    each_schedule,
    size_one,
    typical_case,
)
from support import data
from support.backends import once_on_each_device, only_on
from support.dtypes import BF16, F8, F16, F32, F64, I8, I32, limits
from support.tolerances import assert_matches, assert_same_bits

each_8_bits = pytest.mark.parametrize("cache_dtype", [F8, I8], ids=str)
# Of q and of the caches that can hold NaN.
each_float_cache = pytest.mark.parametrize(
    "dtypes", [(F16, F16), (BF16, BF16), (F32, F32), (BF16, F8)], ids=["f16", "bf16", "f32", "f8"]
)

ALL_CODES = np.arange(256, dtype=np.uint8)


def spoil(rng, case, row, positions, names=CACHES):
    """Put NaN and both infinities in these keys and values. fp8 has only NaN."""
    rows, slots = case.step.places(row, np.asarray(positions))
    for name in names:
        shape = case[name][rows, :, slots].shape
        with np.errstate(invalid="ignore"):
            case[name][rows, :, slots] = rng.choice([np.nan, np.inf, -np.inf], shape)


@each_dtype
@pytest.mark.parametrize("append", [False, True])
def test_nan_in_unused_slots_and_in_out(backend, rng, dtype, append):
    case = typical_case(rng, [5, 9, 2, 0], dtype=dtype, capacity=64, append=append, poisoned=True)
    out, lse, *_ = case.check(backend)
    assert np.isfinite(out).all()
    assert append or (not out[3].any() and (lse[3] == -np.inf).all())


@each_dtype
@pytest.mark.parametrize("heads", [(28, 4), (40, 8)], ids=str)
def test_groups_that_are_no_power_of_two(backend, rng, dtype, heads):
    typical_case(rng, [300, 77], heads, 128, dtype, append=True).check(backend)


def with_scores_of_10000(case, rng):
    """Only channel 0 counts: q's is 100, and each key's ±100."""
    case["q"][...] = 0
    case["q"][..., 0] = 100
    keys = case["k_cache"]
    keys[..., 0] = rng.choice([100, -100], keys.shape[:-1])
    return case.but(scale=1.0)


@each_dtype
@each_schedule
def test_softcap_50_with_scores_of_10000(backend, rng, dtype, schedule):
    case = typical_case(rng, [300, 1], dtype=dtype, softcap=50.0, poisoned=False, **schedule)
    out, lse, *_ = with_scores_of_10000(case, rng).check(backend)
    assert np.isfinite(out).all()
    assert (np.abs(lse) > 49).all()


@each_dtype
@each_schedule
def test_scores_of_10000(backend, rng, dtype, schedule):
    case = typical_case(rng, [300, 1], dim=8, dtype=dtype, poisoned=False, **schedule)
    with_scores_of_10000(case, rng).check(backend)


@once_on_each_device
@each_dtype
@pytest.mark.parametrize("cache_dtype", [F8, I8, None], ids=str)
def test_128k_equal_scores_over_ones(backend, dtype, cache_dtype):
    length = 2**17
    cache = backend.array(np.ones((1, 1, length, 64), cache_dtype or dtype))
    q, lengths = backend.array(np.ones((1, 4, 64)), dtype), backend.array([length], I32)
    out, lse = map(backend.read, wf.decode_attention(q, cache, cache, lengths, return_lse=True))
    # Only the joining of the row's pieces rounds.
    assert_matches(out, np.ones(out.shape), 2**-19)
    assert_matches(lse, np.full(lse.shape, 8 + np.log(length)), 2**-16)


@once_on_each_device
@each_kernel
@each_schedule
@pytest.mark.parametrize("slope", [0.5, -0.5])
def test_a_peak_that_keeps_rising_or_falling(backend, rng, dtypes, schedule, slope):
    slopes = np.array([slope, slope / 50], F32)
    typical_case(rng, [900, 40], (2, 1), 16, *dtypes, alibi_slopes=slopes, **schedule).check(
        backend
    )


@once_on_each_device
@each_dtype
@each_schedule
def test_padding_under_the_lowest_finite_bias(backend, rng, dtype, schedule):
    case = typical_case(rng, [700, 700], dim=16, dtype=dtype, **schedule)
    bias = np.zeros((2, 1, case.step.capacity), dtype)
    bias[0, :, :600] = bias[1, :, 3:] = limits(dtype).min
    case.but(bias=bias).check(backend)


@once_on_each_device
@each_float_cache
@each_schedule
@pytest.mark.parametrize("hidden_by", ["mask", "bias"])
def test_nan_and_inf_in_hidden_keys(backend, rng, dtypes, schedule, hidden_by):
    case = typical_case(rng, [300, 20, 9], (4, 2), 32, *dtypes, softcap=30.0, **schedule)
    kept = data.random_mask(rng, (3, 1, case.step.capacity))
    kept[0, :, 64:200] = kept[2] = False
    for row, length in enumerate(case["lengths"]):
        spoil(rng, case, row, np.flatnonzero(~kept[row, 0, :length]))
    hiding = kept if hidden_by == "mask" else np.where(kept, 0, -np.inf).astype(F32)
    out, *_ = case.but(**{hidden_by: hiding}).check(backend)
    assert np.isfinite(out).all()


def test_nan_in_a_bias_that_the_mask_hides(backend, rng):
    mask = data.random_mask(rng, (2, 4, 70))
    bias = np.where(mask, size_one(rng, mask.shape, F32), F32.type(np.nan))
    bias[1, :, 33:] = np.nan
    out, *_ = typical_case(rng, [70, 33], mask=mask, bias=bias).check(backend)
    assert np.isfinite(out).all()


@once_on_each_device
@each_float_cache
@each_schedule
@pytest.mark.parametrize("name", CACHES)
def test_nan_that_one_head_of_a_group_sees(backend, rng, dtypes, schedule, name):
    case = typical_case(rng, [200], (4, 1), 32, *dtypes, **schedule)
    mask = np.ones((4, case.step.capacity), bool)
    mask[[0, 2, 3], 77] = False
    spoil(rng, case, 0, [77], [name])
    out, *_ = case.but(mask=mask).check(backend)
    assert np.isfinite(out[0]).all(-1).tolist() == [True, False, True, True]


@once_on_each_device
@each_float_cache
@each_schedule
@pytest.mark.parametrize("append", [False, True])
def test_nan_in_a_later_token_or_before_a_window(backend, rng, dtypes, schedule, append):
    """Of 5 tokens at slots 60 to 64, the first alone sees slot 21, and the last alone slot 64."""
    options = {"tokens": 5, "append": append, "window": 40, **schedule}
    case = typical_case(rng, [60 if append else 65], (2, 1), 32, *dtypes, **options)
    spoil(rng, case, 0, [21] if append else [21, 64])
    if append:
        case["k"][0, -1] = case["v"][0, -1] = np.nan
    out, *_ = case.check(backend)
    assert np.isfinite(out[0]).all((1, 2)).tolist() == [False, True, True, True, False]


@each_dtype
@each_schedule
@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_a_nan_or_inf_that_is_seen_shows(backend, rng, dtype, schedule, special):
    case = typical_case(rng, [150] * 4, (2, 1), 16, dtype, **schedule)
    for row, name in enumerate(CACHES):
        rows, slots = case.step.places(row, np.array([100]))
        case[name][rows, 0, slots, 3] = special
    case["q"][0, :, 3] = 1
    case["q"][2, 0, 3] = np.nan
    out, *_ = case.check(backend)
    finite = [[False, False], [False, False], [False, True], [True, True]]
    assert np.isfinite(out).all(-1).tolist() == finite


@only_on("numpy")
@each_dtype
def test_hidden_keys_leave_an_infinite_result_infinite(backend, dtype):
    keys, values = np.zeros((2, 1, 1, 4, 2), dtype)
    values[0, 0] = [[np.nan, np.nan], [1, 1], [np.nan, np.nan], [np.inf, 3]]
    mask = np.array([False, True, False, True])
    out = wf.decode_attention(np.ones((1, 1, 2), dtype), keys, values, np.array([4]), mask=mask)
    assert out.tolist() == [[[np.inf, 2]]]


@each_schedule
def test_nothing_to_attend_to_even_with_sinks(backend, rng, schedule):
    case = typical_case(rng, [0, -1, 2, 50], tokens=4, sinks=np.ones(4, F32), **schedule)
    mask = np.array([True, True, True, False]).reshape(4, 1, 1, 1)
    case["q"][[0, 1, 3]] = np.nan
    out, lse, *_ = case.but(mask=mask).check(backend)
    empty = np.ones((4, 4), bool)
    empty[2, 2:] = False
    assert not out[empty].any()
    assert (lse[empty] == -np.inf).all()
    assert np.isfinite(lse[~empty]).all()


@each_schedule
def test_sinks_far_from_the_scores(backend, rng, schedule):
    sinks = np.array([-np.inf, -1000, 30, 1000], F32)
    out, lse, *_ = typical_case(rng, [200, 1], sinks=sinks, **schedule).check(backend)
    assert not out[:, 3].any()
    assert (lse[:, 3] == 1000).all()


def one_key_a_row(q, keys, values, **options):
    caches = {"k_cache": keys[:, None, None], "v_cache": values[:, None, None]}
    return Case(q=q[:, None], lengths=np.ones(len(q), I32), **caches, **options)


@once_on_each_device
@each_dtype
@each_8_bits
@pytest.mark.parametrize("dim", [1, 64])
def test_every_code_is_read(backend, dtype, cache_dtype, dim):
    """Over one key, out is the value, and lse is the channel of the key that q picks."""
    codes, channel = ALL_CODES.view(cache_dtype), np.arange(256) % dim
    cache = np.zeros((256, dim), cache_dtype)
    cache[np.arange(256), channel] = codes
    q, zeros = np.eye(dim, dtype=dtype)[channel], np.zeros_like(cache)
    numbers = ~np.isnan(codes.astype(F32))
    out, *_ = one_key_a_row(q, zeros, cache, v_scale=0.5).check(backend)
    assert_matches(out[numbers, 0], cache[numbers].astype(F64) / 2)
    one_key_a_row(q, cache, zeros, scale=1.0).check(backend)


def appended(backend, values, dtype, cache_dtype, scale):
    """What k_cache and v_cache hold for these values, as floats."""
    tokens = np.resize(values, (len(values) // 16 + 1, 1, 16)).astype(dtype)
    caches = {name: np.zeros((len(tokens), 1, 1, 16), cache_dtype) for name in CACHES}
    lengths, scales = np.zeros(len(tokens), I32), {"k_scale": scale, "v_scale": scale}
    case = Case(q=np.zeros_like(tokens), lengths=lengths, k=tokens, v=tokens, **caches, **scales)
    _, _, keys, stored = case.check(backend)
    assert_same_bits(keys, stored)
    return stored.reshape(-1)[: len(values)].astype(F64)


@once_on_each_device
@each_dtype
@pytest.mark.parametrize("sign", [1, -1])
def test_fp8_rounds_to_even_and_saturates(backend, dtype, sign):
    codes = ALL_CODES[:127].view(F8).astype(F64)
    below, above = codes[:-1], codes[1:]
    even = np.where(np.arange(126) % 2 == 0, below, above)
    middle, nudge = (below + above) / 2, (above - below) / 16
    values = [codes, middle, middle - nudge, middle + nudge, [464, 480, 10000, np.inf, np.nan]]
    expected = [codes, even, below, above, [448, 448, 448, 448, np.nan]]
    stored = appended(backend, 4 * sign * np.concatenate(values), dtype, F8, 4.0)
    assert_matches(stored, sign * np.concatenate(expected))


@once_on_each_device
@each_dtype
def test_int8_rounds_to_even_and_saturates(backend, dtype):
    whole = np.arange(-128, 127)
    values = [whole, whole + 0.5, [0.49, -0.51, 127.5, 128, -129, 3e4, -3e4, np.inf, -np.inf]]
    expected = [whole, whole + whole % 2, [0, -1, 127, 127, -128, 127, -128, 127, -128]]
    stored = appended(backend, np.concatenate(values) / 8, dtype, I8, 0.125)
    assert_matches(stored, np.concatenate(expected).astype(F64))


@once_on_each_device
@each_8_bits
@pytest.mark.parametrize("dtype", [BF16, F32], ids=str)
@pytest.mark.parametrize("size", [2.0**30, 2.0**-30])
def test_queries_outside_the_range_of_f16(backend, rng, dtype, cache_dtype, size):
    case = typical_case(rng, [100, 7], (4, 2), 64, dtype, cache_dtype)
    scales = {"k_scale": case["k_scale"] / size, "v_scale": size}
    case.but(q=(case["q"].astype(F64) * size).astype(dtype), **scales).check(backend)


@once_on_each_device
@each_schedule
def test_products_and_sums_that_overflow_f16(backend, rng, schedule):
    case = typical_case(rng, [500, 3], poisoned=False, **schedule)
    for name, factor in [("q", 2**10), ("k_cache", 2**10), ("v_cache", 2**14)]:
        case[name][...] *= F16.type(factor)
    out, *_ = case.but(scale=2.0**-23).check(backend)
    assert np.isfinite(out).all()


@each_schedule
@pytest.mark.parametrize("append", [False, True])
@pytest.mark.parametrize(
    "shape",
    [{"lengths": []}, {"tokens": 0}, {"heads": (0, 0)}, {"lengths": [0, -1], "capacity": 0}],
    ids=["batch", "tokens", "heads", "slots"],
)
def test_empty_dimensions(backend, rng, schedule, append, shape):
    options = {"lengths": [3, 5], "append": append, "pairs": 4, "poisoned": False}
    if append and "capacity" in shape:
        shape = shape | {"lengths": [-1, -1]}
    out, lse, *_ = typical_case(rng, **options | schedule | shape).check(backend)
    assert not out.any()
    assert (lse == -np.inf).all()


def test_a_pool_of_no_pages(backend, rng):
    case = typical_case(rng, [0, -1], page_size=16, capacity=64)
    out, *_ = case.but(**{name: case[name][:0] for name in CACHES}).check(backend)
    assert not out.any()


@pytest.mark.parametrize("shape", [(0, 3, 8), (2, 0, 8), (2, 3, 0), (0, 8)], ids=str)
def test_merging_empty_dimensions(backend, rng, shape):
    outs, lses = size_one(rng, shape, F16), size_one(rng, shape[:-1], F32)
    results = wf.merge_attention(backend.array(outs), backend.array(lses))
    for result, exact in zip(results, oracle.merge_attention(outs, lses), strict=True):
        assert_matches(backend.read(result), *exact)


def test_merging_a_nan_that_counts(backend):
    outs = np.array([[[1, 2], [1, 2], [1, 2]], [[np.nan, 4], [3, 4], [np.nan, np.inf]]], F32)
    lses = np.array([[0, 0, 5], [0, np.nan, -np.inf]], F32)
    out, lse = map(backend.read, wf.merge_attention(backend.array(outs), backend.array(lses)))
    assert_matches(out, [[np.nan, 3], [np.nan, np.nan], [1, 2]], 2**-20)
    assert_matches(lse, [np.log(2), np.nan, 5], 2**-20)
