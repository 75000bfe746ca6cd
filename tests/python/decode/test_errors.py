"""Bad arguments raise an error that names the operator and the cause, and write nothing."""

import numpy as np
import pytest

import warpfuse as wf
from decode.cases import CACHES, assert_refused, typical_case
from decode.paddle_cases import paddle_case
from support.backends import only_on
from support.dtypes import BF16, C64, F8, F16, F32, F64, I8, I32, I64
from support.errors import raises
from support.layouts import Layout, Placed
from warpfuse.compat.paddle import pack_keys, unpack_keys


def ones(*shape, dtype=F16):
    return np.ones(shape, dtype)


def expanded_ones(*shape, dtype=F16):
    return np.broadcast_to(ones(dtype=dtype), shape)


def each_row(error, rows):
    """Each row holds what the message must mention, and the arguments that spoil a good call."""
    return [pytest.param(error, words.split(), changes, id=words) for words, changes in rows]


def both_caches(values):
    return dict.fromkeys(CACHES, values)


def angles(values):
    return {"cos": values, "sin": values}


@pytest.fixture
def good(rng):
    """B = 3, H = 4, G = 2, L = 10 and D = 8. It would append."""
    return typical_case(rng, [5, 9, 0], dim=8, append=True)


EIGHT_BITS = both_caches(ones(3, 2, 10, 8, dtype=I8))

DECODE_TYPE_ERRORS = [
    ("q float64", {"q": ones(3, 4, 8, dtype=F64)}),
    ("q int8", {"q": ones(3, 4, 8, dtype=I8)}),
    ("k_cache float32 float16", both_caches(ones(3, 2, 10, 8, dtype=F32))),
    ("k_cache uint8", both_caches(ones(3, 2, 10, 8, dtype=np.uint8))),
    ("v_cache int8 float16", {"v_cache": ones(3, 2, 10, 8, dtype=I8)}),
    ("lengths float32", {"lengths": ones(3, dtype=F32)}),
    ("lengths int16", {"lengths": ones(3, dtype=np.int16)}),
    ("lengths list", {"lengths": [5, 9, 0]}),
    ("k float32", {"k": ones(3, 2, 8, dtype=F32)}),
    ("v int8", EIGHT_BITS | {"v": ones(3, 2, 8, dtype=I8)}),
    ("cos int32", angles(ones(10, 4, dtype=I32))),
    ("sin float32", {"cos": ones(10, 4), "sin": ones(10, 4, dtype=F32)}),
    ("rotary pair", {"rotary": ones(2, 10, 4)}),
    ("rotary None", {"rotary": (None, None)}),
    ("mask complex64", {"mask": ones(10, dtype=C64)}),
    ("bias bool", {"bias": ones(10, dtype=bool)}),
    ("page_table float32", {"page_table": ones(3, 1, dtype=F32)}),
    ("beam_table int8", {"beam_table": ones(3, 10, dtype=I8)}),
    ("alibi_slopes int32", {"alibi_slopes": ones(4, dtype=I32)}),
    ("sinks int64", {"sinks": ones(4, dtype=I64)}),
    ("k_scale int32", EIGHT_BITS | {"k_scale": ones(2, dtype=I32)}),
    ("position_offset float32", {"position_offset": ones(3, dtype=F32)}),
    ("position_offset float", {"position_offset": 1.5}),
    ("window float", {"window": 2.5}),
    ("scale str", {"scale": "1"}),
    ("softcap complex", {"softcap": 1j}),
    ("out float32", {"out": ones(3, 4, 8, dtype=F32)}),
]
DECODE_VALUE_ERRORS = [
    ("q (3, 8)", {"q": ones(3, 8)}),
    ("q (3, 1, 1, 4, 8)", {"q": ones(3, 1, 1, 4, 8)}),
    ("q 17 tokens 16", {"q": ones(3, 17, 4, 8)}),
    ("q 3 heads 2", {"q": ones(3, 3, 8)}),
    ("q 0 heads", {"q": ones(3, 0, 8)}),
    ("head size 257 256", {"q": ones(3, 4, 257), **both_caches(ones(3, 2, 10, 257))}),
    ("head size 0", {"q": ones(3, 4, 0), **both_caches(ones(3, 2, 10, 0))}),
    ("queries 2^30", {"q": expanded_ones(3, 2**30, 8)}),
    ("slots 2^30", both_caches(expanded_ones(3, 2, 2**30 + 1, 8))),
    ("k_cache (3, 10, 8)", both_caches(ones(3, 10, 8))),
    ("k_cache 16 8", both_caches(ones(3, 2, 10, 16))),
    ("k_cache 3 rows", both_caches(ones(4, 2, 10, 8))),
    ("v_cache 11 10", {"v_cache": ones(3, 2, 11, 8)}),
    ("lengths (2,)", {"lengths": ones(2, dtype=I32)}),
    ("lengths (3, 1)", {"lengths": ones(3, 1, dtype=I32)}),
    ("k without v", {"v": None}),
    ("v without k", {"k": None}),
    ("k (3, 4, 8)", {"k": ones(3, 4, 8)}),
    ("v (3, 1, 2, 8)", {"v": ones(3, 1, 2, 8)}),
    ("cos (10, 5) 4", angles(ones(10, 5))),
    ("cos (4,)", angles(ones(4))),
    ("cos (0, 4)", angles(ones(0, 4))),
    ("sin (10, 3)", {"cos": ones(10, 4), "sin": ones(10, 3)}),
    ("rotary 3 pair", {"rotary": (None, None, None)}),
    ("rotary_style 'neox' 'halves'", {"rotary_style": "neox"}),
    ("position_offset (2,)", {"position_offset": ones(2, dtype=I32)}),
    ("mask (9,)", {"mask": ones(9)}),
    ("mask (3, 10)", {"mask": ones(3, 10)}),
    ("bias (3, 1, 4, 10)", {"bias": ones(3, 1, 4, 10)}),
    ("mask (10,) 20", {"page_table": ones(3, 2, dtype=I32), "mask": ones(10)}),
    ("page_table (2, 1)", {"page_table": ones(2, 1, dtype=I32)}),
    ("page_table (3,)", {"page_table": ones(3, dtype=I32)}),
    ("pages 0 slots", {"page_table": ones(3, 1, dtype=I32), **both_caches(ones(3, 2, 0, 8))}),
    ("row slots 2^30", {"page_table": expanded_ones(3, 2**27, dtype=I32)}),
    ("beam_table (3, 9)", {"beam_table": ones(3, 9, dtype=I32)}),
    ("k_cache least 3", {"beam_table": ones(3, 10, dtype=I32), **both_caches(ones(2, 2, 10, 8))}),
    ("page_table beam_table", dict.fromkeys(["page_table", "beam_table"], ones(3, 10, dtype=I32))),
    ("alibi_slopes (2,)", {"alibi_slopes": ones(2)}),
    ("sinks (1, 4)", {"sinks": ones(1, 4)}),
    ("window 0", {"window": 0}),
    ("window -1", {"window": -1}),
    ("scale nan", {"scale": np.nan}),
    ("scale finite", {"scale": 1e39}),
    ("softcap 0", {"softcap": 0.0}),
    ("softcap -50", {"softcap": -50.0}),
    ("softcap inf", {"softcap": np.inf}),
    ("k_scale float16 8-bit", {"k_scale": 0.5}),
    ("v_scale float16 8-bit", {"v_scale": ones(2)}),
    ("k_scale 0", EIGHT_BITS | {"k_scale": 0.0}),
    ("v_scale nan", EIGHT_BITS | {"v_scale": np.nan}),
    ("v_scale (4,)", EIGHT_BITS | {"v_scale": ones(4)}),
    ("out (3, 32)", {"out": ones(3, 32)}),
    ("out overlaps itself", {"out": expanded_ones(3, 4, 8)}),
    ("k_cache overlaps itself", {"k_cache": np.broadcast_to(ones(2, 10, 8), (3, 2, 10, 8))}),
]


@pytest.mark.parametrize(
    ("error", "mentions", "changes"),
    each_row(TypeError, DECODE_TYPE_ERRORS) + each_row(ValueError, DECODE_VALUE_ERRORS),
)
def test_decode_attention(backend, good, error, mentions, changes):
    assert_refused(backend, good.but(**changes), error, *mentions)


def test_out_with_two_results(backend, good):
    assert_refused(backend, good.but(out=ones(3, 4, 8), return_lse=True), TypeError, "out")


@only_on("numpy", "torch-cuda")
def test_caches_of_two_8_bit_dtypes(backend, good):
    case = good.but(**EIGHT_BITS | {"v_cache": ones(3, 2, 10, 8, dtype=F8)})
    assert_refused(backend, case, TypeError, "v_cache", "int8")


@only_on("numpy")
@pytest.mark.parametrize("name", [*CACHES, "out"])
def test_an_array_that_cannot_be_written(backend, good, name):
    case, layouts = good.but(out=ones(3, 4, 8)), {name: Layout(read_only=True)}
    assert_refused(backend, case, ValueError, name, "read-only", layouts=layouts)


@pytest.mark.parametrize(
    ("target", "source", "part"),
    [
        ("v_cache", "k_cache", np.s_[...]),
        ("k", "k_cache", np.s_[:, :, 3]),
        ("v", "v_cache", np.s_[:, :, 3]),
        ("out", "q", np.s_[...]),
        ("out", "k_cache", np.s_[:, 0, :4]),
    ],
)
def test_what_is_written_overlaps_another_array(backend, good, target, source, part):
    inputs = good.place(backend)
    with raises(ValueError, "decode_attention", target, source, "overlaps"):
        good.call(inputs, **{target: inputs[source].array[part]}, return_lse=False)
    good.assert_unchanged(inputs)


@only_on("torch-cpu", "torch-cuda", "cupy")
@pytest.mark.parametrize("name", ["lengths", "k_cache", "v"])
def test_a_mix_of_frameworks(backend, good, name):
    inputs = good.place(backend)
    with raises(TypeError, "decode_attention", name):
        good.call(inputs, **{name: good[name].copy()})
    good.assert_unchanged(inputs)


@only_on("torch-cuda")
def test_lengths_left_on_the_host(backend, good):
    inputs = good.place(backend)
    with raises(ValueError, "decode_attention", "lengths", "cpu"):
        good.call(inputs, lengths=inputs["lengths"].array.cpu())
    good.assert_unchanged(inputs)


@pytest.mark.parametrize(
    ("error", "mentions", "outs", "lses"),
    [
        (TypeError, ["outs", "float64"], ones(2, 3, 8, dtype=F64), ones(2, 3, dtype=F32)),
        (TypeError, ["lses", "float16", "float32"], ones(2, 3, 8), ones(2, 3)),
        (ValueError, ["outs", "(8,)"], ones(8), ones(dtype=F32)),
        (ValueError, ["lses", "(3, 2)", "(2, 3)"], ones(2, 3, 8), ones(3, 2, dtype=F32)),
        (ValueError, ["lses", "(2, 3, 1)"], ones(2, 3, 8), ones(2, 3, 1, dtype=F32)),
    ],
)
def test_merge_attention(backend, error, mentions, outs, lses):
    with raises(error, "merge_attention", *mentions):
        wf.merge_attention(backend.array(outs), backend.array(lses))


INT32_X = {"x": ones(2, 64, dtype=I32), "qkv_out_scale": ones(64, dtype=F32)}
ROTATING = {"rotary_emb_dims": 1}
NEOX = {"rotary_tensor": ones(2, 2, 8, dtype=F32), "use_neox_rotary_style": True}

PADDLE_TYPE_ERRORS = [
    ("x float64", {"x": ones(2, 64, dtype=F64)}),
    ("cache_kv", {"cache_kv": None}),
    ("cache_kv bfloat16 float16", {"cache_kv": ones(2, 2, 2, 10, 8, dtype=BF16)}),
    ("cache_kv float16 float32", INT32_X | {"compute_dtype": "fp32"}),
    ("bias float32", {"bias": ones(64, dtype=F32)}),
    ("src_mask bool", {"src_mask": ones(2, 1, 1, 10, dtype=bool)}),
    ("sequence_lengths float32", {"sequence_lengths": ones(2, dtype=F32)}),
    ("rotary_tensor float16", ROTATING | {"rotary_tensor": ones(2, 2, 8)}),
    ("beam_cache_offset float16", {"beam_cache_offset": ones(1, 2, 10)}),
    ("qkv_out_scale float16", INT32_X | {"compute_dtype": "fp16", "qkv_out_scale": ones(64)}),
    ("out_smooth float32", {"out_shift": ones(32), "out_smooth": ones(32, dtype=F32)}),
]
PADDLE_VALUE_ERRORS = [
    ("x (2, 8, 8)", {"x": ones(2, 8, 8)}),
    ("x (2, 65)", {"x": ones(2, 65)}),
    ("x (2, 56) multiple", {"x": ones(2, 56)}),
    ("x (2, 32)", {"x": ones(2, 32)}),
    ("cache_kv (2, 2, 10, 8)", {"cache_kv": ones(2, 2, 10, 8)}),
    ("cache_kv (3, 2, 2, 10, 8)", {"cache_kv": ones(3, 2, 2, 10, 8)}),
    ("cache_kv least rows", {"cache_kv": ones(2, 1, 2, 10, 8)}),
    ("head size 4 key_layout='plain'", {"cache_kv": ones(2, 2, 2, 10, 4)}),
    ("head size 264", {"x": ones(2, 3 * 264), "cache_kv": ones(2, 2, 1, 10, 264)}),
    ("cum_offsets None", {"cum_offsets": ones(2, dtype=I32)}),
    ("compute_dtype 'half'", {"compute_dtype": "half"}),
    ("compute_dtype bfloat16 float16", {"compute_dtype": "bf16"}),
    ("compute_dtype int32", INT32_X),
    ("qkv_out_scale missing", INT32_X | {"compute_dtype": "fp16", "qkv_out_scale": None}),
    ("qkv_out_scale given", {"qkv_out_scale": ones(64, dtype=F32)}),
    ("qkv_out_scale 64", INT32_X | {"compute_dtype": "fp16", "qkv_out_scale": ones(8, dtype=F32)}),
    ("bias (96,) 64", {"bias": ones(96)}),
    ("sequence_lengths src_mask", {"sequence_lengths": None}),
    ("sequence_lengths (1,) 2", {"sequence_lengths": ones(1, dtype=I32)}),
    ("src_mask (1, 1, 1, 10)", {"src_mask": ones(1, 1, 1, 10)}),
    ("src_mask (2, 2, 1, 10)", {"src_mask": ones(2, 2, 1, 10)}),
    ("src_mask (2, 10)", {"src_mask": ones(2, 10)}),
    ("rotary_tensor missing", ROTATING),
    ("rotary_tensor 32", ROTATING | {"rotary_tensor": ones(2, 2, 1, 10, 8, dtype=F32)}),
    ("rotary_emb_dims -1", NEOX | {"rotary_emb_dims": -1}),
    ("rotary_emb_dims 3", NEOX | {"rotary_emb_dims": 3}),
    ("beam_cache_offset (1, 3, 10)", {"beam_cache_offset": ones(1, 3, 10, dtype=I32)}),
    ("beam_cache_offset (1, 2, 9)", {"beam_cache_offset": ones(1, 2, 9, dtype=I32)}),
    ("out_shift without out_smooth", {"out_shift": ones(32)}),
    ("out_shift (8,) 32", {"out_shift": ones(8), "out_smooth": ones(32)}),
    ("out_scale nan", {"out_scale": np.nan}),
    ("quant_max_bound 448", {"out_scale": 1.0, "quant_max_bound": 448.0}),
    ("quant_min_bound 5", {"out_scale": 1.0, "quant_min_bound": 5.0, "quant_max_bound": 4.0}),
    ("key_layout 'packed'", {"key_layout": "packed"}),
]
PADDLE_INDEX_ERRORS = [
    ("src_mask 11 9", {"sequence_lengths": None, "src_mask": ones(2, 1, 1, 11)}),
    ("src_mask 0 -1", {"sequence_lengths": None, "src_mask": ones(2, 1, 1, 0)}),
]


@pytest.mark.parametrize(
    ("error", "mentions", "changes"),
    each_row(TypeError, PADDLE_TYPE_ERRORS)
    + each_row(ValueError, PADDLE_VALUE_ERRORS)
    + each_row(IndexError, PADDLE_INDEX_ERRORS),
)
def test_paddles_operator(backend, rng, error, mentions, changes):
    """The good call has B = 2, H = 4, G = 2, L = 10 and D = 8."""
    assert_refused(backend, paddle_case(rng, [5, 9], dim=8).but(**changes), error, *mentions)


def test_paddles_key_layout_in_a_cache_with_gaps(backend, rng):
    layouts = {"cache_kv": Layout(padding=8)}
    assert_refused(backend, paddle_case(rng, [5, 9]), ValueError, "cache_kv", layouts=layouts)


@pytest.mark.parametrize("convert", [pack_keys, unpack_keys])
@pytest.mark.parametrize("shape", [(8,), (5, 12)], ids=str)
def test_keys_that_make_no_whole_packs(backend, convert, shape):
    with raises(ValueError, convert.__name__, str(shape)):
        convert(Placed(backend, ones(*shape)).array)
