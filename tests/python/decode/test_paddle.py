"""Paddle's `masked_multihead_attention`: every argument, and none of its kernel's defects."""

import inspect

import numpy as np
import pytest
from hypothesis import given, note

from decode import paddle_oracle
from decode.cases import each_dtype, size_one
from decode.choices import any_layout, one_of, sometimes
from decode.paddle_cases import PaddleCase, paddle_case
from decode.random_cases import Sizes, random_paddle_cache_layout, random_paddle_case
from support.backends import once_on_each_device
from support.dtypes import BF16, F16, F32, I8, I32, I64
from support.layouts import TRANSPOSED, Layout, Placed
from support.strategies import rngs
from support.tolerances import assert_matches, assert_same_bits
from warpfuse.compat.paddle import masked_multihead_attention, pack_keys, unpack_keys

PADDLE_HEAD_SIZES = (16, 32, 64, 80, 96, 128, 192)

each_key_layout = pytest.mark.parametrize("key_layout", ["paddle", "plain"])


@each_dtype
@each_key_layout
@given(source=rngs)
def test_every_argument(backend, dtype, key_layout, source):
    batch, kv_heads = one_of(source, 1, 2, 3, 4, 6), one_of(source, 1, 2, 3)
    heads = kv_heads * one_of(source, 1, 1, 2, 4, 9)
    other_size = 8 * source.integers(1, 33) if key_layout == "paddle" else source.integers(1, 99)
    dim = one_of(source, *PADDLE_HEAD_SIZES, *[int(other_size)] * 3)
    longest = one_of(source, 0, 5, 33, 70, 200)
    sizes = Sizes(batch, (heads, kv_heads), dim, None, longest)
    case = random_paddle_case(source, dtype, key_layout, sizes)
    layouts = {} if sometimes(source) else {name: any_layout(source) for name in case.arrays}
    layouts["cache_kv"] = random_paddle_cache_layout(source, key_layout)
    note(f"{case} in {layouts}")
    case.check(backend, layouts)


@once_on_each_device
@each_dtype
@pytest.mark.parametrize(
    ("lengths", "heads", "dim", "options"),
    [
        ([1023, 511, 512], (8, 2), 128, {"mask_heads": 1, "rotary_emb_dims": 1}),
        ([33000, 100], (2, 1), 32, {"smooth": True, "out_scale": 0.5}),
        ([1500, 40], (4, 2), 128, {"slots": 20000, "with_bias": True, "rotary_emb_dims": 1}),
        ([2000, -1, 0], (40, 1), 16, {"slots": 33000, "smooth": True, "int32": True}),
        ([700] * 4, (2, 2), 192, {"beam_width": 2, "with_bias": True}),
        ([700] * 2, (2, 1), 16, {"beam_width": 2, "slots": 33000}),
        (np.arange(-1, 299) % 67, (2, 1), 16, {"beam_width": 3, "out_scale": 1.0}),
    ],
    ids=["chunks", "long", "split", "group", "beams", "split-beams", "batch"],
)
def test_large_steps(backend, rng, dtype, lengths, heads, dim, options):
    paddle_case(rng, lengths, heads, dim, dtype, **options).check(backend)


@once_on_each_device
@each_dtype
@pytest.mark.parametrize("dim", PADDLE_HEAD_SIZES)
def test_each_head_size_with_each_rotation(backend, rng, dtype, dim):
    for parts, neox in [(0, False), (1, False), (1, True), (2, True)]:
        options = {"rotary_emb_dims": parts, "use_neox_rotary_style": neox}
        for with_bias in (False, True):
            case = paddle_case(rng, [70, 15], (6, 2), dim, dtype, with_bias=with_bias, **options)
            case.check(backend)


def test_the_signature_is_paddles():
    parameters = inspect.signature(masked_multihead_attention).parameters
    optional = """cache_kv bias src_mask cum_offsets sequence_lengths rotary_tensor
        beam_cache_offset qkv_out_scale out_shift out_smooth"""
    assert [(name, parameter.default) for name, parameter in parameters.items()][1:] == [
        *((name, None) for name in optional.split()),
        ("seq_len", 1),
        ("rotary_emb_dims", 0),
        ("use_neox_rotary_style", False),
        ("compute_dtype", "default"),
        ("out_scale", -1),
        ("quant_round_type", 1),
        ("quant_max_bound", 127.0),
        ("quant_min_bound", -127.0),
        ("key_layout", "paddle"),
    ]


def first_token(values, dtype, **options):
    """With nothing cached, attention returns the token's own value."""
    x = np.concatenate([np.ones(2 * len(values)), values])[None].astype(dtype)
    cache_kv = np.full((2, 1, 1, 2, len(values)), np.nan, dtype)
    return PaddleCase(x=x, cache_kv=cache_kv, sequence_lengths=np.zeros(1, I32), **options)


@each_dtype
@pytest.mark.parametrize(
    ("round_type", "expected"),
    [
        (0, [0, 2, 2, 0, -2, -2, 64, -10]),
        (1, [1, 2, 3, -1, -2, -3, 64, -10]),
        (5, [1, 2, 3, -1, -2, -3, 64, -10]),
    ],
)
def test_ties_and_bounds_of_int8_results(backend, dtype, round_type, expected):
    bounds = {"quant_min_bound": -10.0, "quant_max_bound": 64.0}
    values = np.array([0.5, 1.5, 2.5, -0.5, -1.5, -2.5, 200, -200]) / 16
    case = first_token(values, dtype, out_scale=0.25, quant_round_type=round_type, **bounds)
    out, _ = case.check(backend)
    assert_same_bits(out, np.array([expected], I8))


def test_the_denominator_has_no_epsilon(backend, rng):
    values = size_one(rng, (16,), F32)
    out, _ = first_token(values, F32).check(backend)
    assert_same_bits(out[0], values)


def test_shift_and_smooth_each_round(backend):
    """(1 + 2^-9) is 1 in bf16, so the product is 255, and not 256."""
    steps = {"out_shift": np.full(8, 2**-8 - 2**-16, BF16), "out_smooth": np.full(8, 255, BF16)}
    out, _ = first_token(np.ones(8), BF16, **steps).check(backend)
    assert (out == 255).all()


def test_arguments_that_are_ignored(backend, rng):
    case = paddle_case(rng, [5, 9])
    ignored = {
        "out_smooth": np.full(4 * 64, np.nan, F16),
        "rotary_tensor": np.full((2, 2, 64), np.nan, F32),
        "use_neox_rotary_style": True,
        "seq_len": 99,
        "quant_max_bound": 1000.0,
    }
    for got, plain in zip(case.but(**ignored).check(backend), case.check(backend), strict=True):
        assert_same_bits(got, plain)


def test_arguments_are_read_flat(backend, rng):
    options = {"int32": True, "with_bias": True, "smooth": True, "rotary_emb_dims": 1}
    case = paddle_case(rng, [5, 9, 0, 2], dim=16, **options)
    flat = case.arrays.keys() - {"x", "cache_kv"}
    for shape in [(-1,), (2, 1, -1), (-1, 2)]:
        case.but(**{name: case[name].reshape(shape) for name in flat}).check(backend, Layout())
    case.but(sequence_lengths=np.array([5, 9, 0, 2, 10**6], I64)).check(backend)


def test_the_mask_applies_to_the_new_token(backend, rng):
    case = paddle_case(rng, [1, 1], (1, 1), 16, mask_heads=1, slots=4)
    case["src_mask"][..., 1:] = [-np.inf, np.nan, np.nan]
    out, _ = case.check(backend)
    assert_same_bits(out, case["cache_kv"][1, :, 0, 0])


@pytest.mark.parametrize("length", [3, 1500])
def test_a_row_that_is_masked_entirely_gives_zeros(backend, rng, length):
    case = paddle_case(rng, [length] * 2, dim=16, mask_heads=1)
    case["src_mask"][1] = -np.inf
    out, _ = case.check(backend)
    assert out[0].any()
    assert not out[1].any()


@pytest.mark.parametrize("out_scale", [-1, 1.0])
def test_a_skipped_row_gives_zeros(backend, rng, out_scale):
    options = {"smooth": True, "out_scale": out_scale, "quant_min_bound": 3.0}
    case = paddle_case(rng, [4, -1], **options)
    out, cache_kv = case.check(backend)
    assert not out[1].any()
    assert_same_bits(cache_kv[:, 1], case["cache_kv"][:, 1])


def test_beam_0_means_the_rows_own(backend, rng):
    case = paddle_case(rng, [6] * 4, beam_width=2)
    own = case.but(beam_cache_offset=np.zeros_like(case["beam_cache_offset"]))
    own["cache_kv"][...] = size_one(rng, own["cache_kv"].shape, F16)
    without_beams, _ = own.but(beam_cache_offset=None).check(backend)
    assert_matches(own.check(backend)[0], without_beams, 2**-8)


@pytest.mark.parametrize(
    ("dtype", "dim"), [(F16, 80), (F16, 96), (F16, 128), (F32, 16), (F32, 32)], ids=str
)
@pytest.mark.parametrize("parts", [1, 2])
def test_interleaved_rotation_where_paddles_is_wrong(backend, rng, dtype, dim, parts):
    paddle_case(rng, [7, 3], dim=dim, dtype=dtype, rotary_emb_dims=parts).check(backend)


def test_each_row_of_grouped_heads_takes_the_same_scales(backend, rng):
    paddle_case(rng, [7, 3, 5], (8, 2), int32=True).check(backend)


def test_beams_with_grouped_heads_and_spare_rows(backend, rng):
    paddle_case(rng, [20] * 6, (8, 2), beam_width=3, spare_rows=3).check(backend)


def test_an_empty_batch(backend, rng):
    options = {"with_bias": True, "mask_heads": 1, "rotary_emb_dims": 1, "slots": 4}
    for spare_rows in (0, 2):
        out, _ = paddle_case(rng, [], spare_rows=spare_rows, **options).check(backend)
        assert out.shape == (0, 4 * 64)


@each_dtype
@pytest.mark.parametrize("shape", [(5, 16), (2, 3, 7, 80), (1, 1, 8), (2, 0, 32)], ids=str)
def test_packing_keys(backend, rng, dtype, shape):
    keys = size_one(rng, shape, dtype)
    for layout in (Layout(), TRANSPOSED):
        given = Placed(backend, keys, layout)
        packed = pack_keys(given.array)
        assert backend.owns(packed)
        assert_same_bits(backend.read(packed), paddle_oracle.stored_keys(keys))
        assert_same_bits(backend.read(unpack_keys(packed)), keys)
        given.assert_unchanged()
