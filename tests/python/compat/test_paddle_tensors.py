"""`compat.paddle` on Paddle's own tensors, against the same calls on NumPy's arrays."""

import subprocess
import sys

import numpy as np
import pytest

import warpfuse as wf
from support.dtypes import BF16, F16, F32, I32
from warpfuse.compat.paddle import masked_multihead_attention, pack_keys, unpack_keys

paddle = pytest.importorskip("paddle")

NAMES = {F16: "fp16", BF16: "bf16", F32: "fp32"}
each_dtype = pytest.mark.parametrize("dtype", NAMES, ids=str)


def tensor(array):
    """Paddle takes uint16 for the bits of bfloat16."""
    return paddle.to_tensor(array.view(np.uint16) if array.dtype == BF16 else array)


def read(tensor):
    values = tensor.numpy()
    return values.view(BF16) if tensor.dtype == paddle.bfloat16 else values


def arguments(rng, dtype=F32):
    """For 2 rows, 4 heads of 16 channels over 2 KV heads, and 5 slots."""
    shapes = {"x": (2, 128), "cache_kv": (2, 2, 2, 5, 16), "bias": (8, 16)}
    shapes |= {"src_mask": (2, 1, 1, 5), "out_shift": (64,), "out_smooth": (64,)}
    arrays = {name: rng.standard_normal(shape).astype(dtype) for name, shape in shapes.items()}
    return arrays | {
        "sequence_lengths": np.array([[3], [1]], I32),
        "rotary_tensor": rng.standard_normal((2, 2, 1, 1, 16), F32),
    }


def tensors_of(arrays):
    return {name: tensor(array) for name, array in arrays.items()}


def assert_as_in_numpy(tensors, arrays, **options):
    found = masked_multihead_attention(**tensors, rotary_emb_dims=1, **options)
    expected = masked_multihead_attention(**arrays, rotary_emb_dims=1, **options)
    assert found[1] is tensors["cache_kv"]
    for result, array in zip(found, expected, strict=True):
        assert isinstance(result, paddle.Tensor)
        assert read(result).dtype == array.dtype
        np.testing.assert_array_equal(read(result), array)
    return found


@each_dtype
def test_a_step_updates_the_cache_in_place(rng, dtype):
    arrays = arguments(rng, dtype)
    tensors = tensors_of(arrays)
    cache = tensors["cache_kv"]
    address, version = cache.data_ptr(), cache.inplace_version
    assert_as_in_numpy(tensors, arrays)
    assert (cache.data_ptr(), cache.inplace_version) == (address, version + 1)


@each_dtype
def test_int32_in_and_int8_out_with_beams(rng, dtype):
    arrays = arguments(rng, dtype) | {
        "x": rng.integers(-999, 999, (2, 128), I32),
        "qkv_out_scale": rng.random(128, F32) / 500,
        "beam_cache_offset": rng.integers(2, size=(1, 2, 5), dtype=I32),
    }
    tensors = tensors_of(arrays)
    out, _, beams = assert_as_in_numpy(tensors, arrays, compute_dtype=NAMES[dtype], out_scale=0.3)
    assert out.dtype == paddle.int8
    assert beams is tensors["beam_cache_offset"]


def test_views_are_read_and_written_where_they_lie(rng):
    arrays = arguments(rng)
    layers = tensor(np.stack([arrays["cache_kv"]] * 2))
    untouched = arrays["cache_kv"].copy()
    tensors = tensors_of(arrays) | {
        "x": tensor(arrays["x"].T.copy()).T,
        "cache_kv": layers[1],
        "bias": tensor(arrays["bias"].reshape(4, 32).T.copy()).T,
    }
    assert not tensors["bias"].is_contiguous()
    assert_as_in_numpy(tensors, arrays)
    np.testing.assert_array_equal(read(layers), [untouched, arrays["cache_kv"]])


def test_parameters_are_taken_and_backward_raises(rng):
    arrays = arguments(rng)
    bias = paddle.create_parameter((8, 16), "float32")
    bias.set_value(arrays["bias"])
    out, _ = assert_as_in_numpy(tensors_of(arrays) | {"bias": bias}, arrays)
    with pytest.raises(Exception, match="masked_multihead_attention: this operator has no grad"):
        out.sum().backward()


def test_an_empty_batch(rng):
    arrays = arguments(rng)
    x, cache, lengths = arrays["x"][:0], arrays["cache_kv"], np.zeros(0, I32)
    out, _ = masked_multihead_attention(tensor(x), tensor(cache), sequence_lengths=tensor(lengths))
    assert out.shape == [0, 64]


@each_dtype
def test_keys_are_packed_as_in_numpy(rng, dtype):
    keys = arguments(rng, dtype)["cache_kv"][0]
    packed = pack_keys(tensor(keys))
    np.testing.assert_array_equal(read(packed), pack_keys(keys))
    np.testing.assert_array_equal(read(unpack_keys(packed)), keys)


def test_bad_calls_leave_the_cache_alone(rng):
    arrays = arguments(rng)
    tensors = tensors_of(arrays)
    for changes, error, text in [
        ({"bias": arrays["bias"]}, TypeError, "bias is a ndarray; expected a Paddle array"),
        ({"cache_kv": None}, TypeError, "cache_kv is a NoneType; expected a Paddle array"),
        ({"cum_offsets": tensors["bias"]}, ValueError, "cum_offsets is given; expected None"),
        ({"bias": tensors["bias"].astype("float16")}, TypeError, "bias has dtype float16"),
        ({"sequence_lengths": tensor(np.array([0, 5], I32))}, IndexError, "sequence_lengths"),
    ]:
        with pytest.raises(error, match=f"masked_multihead_attention: {text}"):
            masked_multihead_attention(**tensors | changes)
    np.testing.assert_array_equal(read(tensors["cache_kv"]), arrays["cache_kv"])


def test_the_operators_with_gradients_refuse_paddles_tensors():
    with pytest.raises(TypeError, match="softmax: x is a Tensor; expected a NumPy"):
        wf.softmax(paddle.ones([2]))


@pytest.mark.parametrize(("library", "imported"), [("numpy", []), ("paddle", ["paddle"])])
def test_no_other_framework_is_imported(library, imported):
    script = f"""
import sys, {library} as xp
from warpfuse.compat.paddle import masked_multihead_attention
x, cache, mask = (xp.ones(shape, "float32") for shape in ([1, 12], [2, 1, 1, 2, 4], [1, 1, 1, 1]))
assert masked_multihead_attention(x, cache, src_mask=mask)[0].tolist() == [[1, 1, 1, 1]]
print(*sorted(sys.modules.keys() & {{"cupy", "jax", "paddle", "torch"}}))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == imported
