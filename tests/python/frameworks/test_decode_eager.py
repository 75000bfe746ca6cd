"""What the Decode functions add to their operators, in the frameworks with mutable arrays."""

import ml_dtypes
import numpy as np
import pytest

import warpfuse as wf
from frameworks.catalogue import appending, assert_as_in_numpy, decode_draws, inference_examples
from support.backends import only_on
from support.dtypes import BF16, F8, F32, I32
from warpfuse.compat import paddle


@pytest.fixture
def operands(rng):
    return [draw(rng, F32) for draw in decode_draws()]


@inference_examples
def test_every_framework_gives_its_own_arrays(backend, example, rng):
    operands = example.operands(rng)
    if not all(backend.holds(x.dtype) for x in operands):
        pytest.skip("this framework has no float8")
    found = example.run(*map(backend.array, operands))
    assert all(map(backend.owns, found))
    assert_as_in_numpy(backend.read, found, example.run, operands)


def test_out_is_filled_and_returned(backend, operands):
    out = backend.full(operands[0].shape, np.nan, F32)
    found = appending(*map(backend.array, operands), out=out)
    assert found[0] is out
    assert_as_in_numpy(backend.read, found, appending, operands)


def test_out_is_refused_beside_lse(backend, operands):
    arrays = [backend.array(x) for x in operands]
    with pytest.raises(TypeError, match="decode_attention: out is given, but the call has 2"):
        appending(*arrays, return_lse=True, out=backend.array(operands[0]))
    np.testing.assert_array_equal(backend.read(arrays[1]), operands[1])


def test_both_caches_and_out_may_need_stand_ins(operands):
    q, *caches = (x.astype(">f4") for x in operands[:3])
    found = appending(q, *caches, *operands[3:], out=np.empty_like(q))
    assert_as_in_numpy(lambda x: x.astype(F32), found, appending, operands)


def test_numpy_scalars_are_numbers(backend, rng):
    operands = [draw(rng, F32) for draw in decode_draws(cache_dtype=np.int8)]
    operands += list(rng.standard_normal((2, 12, 4), F32))

    def step(*x, number=float, integer=int):
        scales = {"scale": number(0.25), "k_scale": number(0.5), "v_scale": number(2)}
        return appending(*x[:6], rotary=x[6:], position_offset=integer(3), **scales)

    for number in (F32.type, BF16.type):
        found = step(*map(backend.array, operands), number=number, integer=I32.type)
        assert_as_in_numpy(backend.read, found, step, operands)


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"rotary": np.ones((2, 9, 4))}, TypeError, "rotary is a ndarray; expected a pair"),
        ({"rotary": [np.ones((9, 4))]}, ValueError, "rotary has 1 entries; expected a pair"),
        ({"rotary": (None, None)}, TypeError, "rotary holds None; expected two arrays"),
        ({"rotary": (1.0, 0.0)}, TypeError, "cos is a float; expected a NumPy array"),
        ({"v": None}, ValueError, "k is given without v"),
        ({"k": None}, ValueError, "v is given without k"),
        ({"k_scale": [1.0]}, TypeError, "k_scale is a list; expected a real number"),
        ({"position_offset": 0.5}, TypeError, "position_offset is a float; expected an integer"),
        ({"mask": [True]}, TypeError, "mask is a list; expected a NumPy array"),
    ],
)
def test_errors_name_the_function_that_was_called(operands, options, error, text):
    *main, k, v = operands
    with pytest.raises(error, match=f"^decode_attention: {text}"):
        wf.decode_attention(*main, **{"k": k, "v": v} | options)


@only_on("numpy", "torch-cpu", "torch-cuda")  # CuPy has no float8
def test_float8_is_moved_but_neither_masks_nor_does_arithmetic(backend):
    x, ones = backend.array([1, 0, -2, -0.0], F8), backend.array(np.ones(4), F32)
    assert backend.read(wf.take(x, backend.array([2, 0], I32))).tolist() == [-2, 1]
    with pytest.raises(TypeError, match="softmax: mask has dtype float8_e4m3fn; expected bool"):
        wf.softmax(ones, mask=x)
    for call in (wf.sum, wf.cumsum, wf.squared_norm, wf.softmax, lambda x: wf.dot(ones, x)):
        with pytest.raises(TypeError, match="has dtype float8_e4m3fn; expected float16"):
            call(x)


def test_another_float8_is_refused(operands):
    q, cache, _, lengths, _, _ = operands
    cache = cache.astype(ml_dtypes.float8_e5m2)
    with pytest.raises(TypeError, match=r"k_cache is of type float8_e5m2; .* float8_e4m3fn"):
        wf.decode_attention(q, cache, cache, lengths)


def test_paddles_flat_arguments_take_any_layout(backend, rng):
    """Transposed, these cannot be viewed in the shapes that the kernels read."""
    shapes = [(2, 128), (2, 2, 2, 5, 16), (32, 4), (32, 2), (32, 2), (32, 2)]
    operands = [*(rng.standard_normal(shape, F32) for shape in shapes), np.array([3, 1], I32)]

    def step(x, cache, bias, angles, shift, smooth, lengths, lay=lambda x: x.T):
        flat = {"bias": bias, "rotary_tensor": angles, "out_shift": shift, "out_smooth": smooth}
        flat = {name: lay(array) for name, array in flat.items()}
        return paddle.masked_multihead_attention(
            x, cache, sequence_lengths=lengths, rotary_emb_dims=1, **flat
        )

    found = step(*map(backend.array, operands))
    assert_as_in_numpy(backend.read, found, lambda *x: step(*x, lay=lambda x: x.T.copy()), operands)


@only_on("numpy", "torch-cpu")
@pytest.mark.parametrize("dtype", [F32, BF16])
def test_keys_are_packed_in_sixteen_bytes(backend, rng, dtype):
    keys, width = rng.standard_normal((2, 3, 16)).astype(dtype), 16 // dtype.itemsize
    packed = paddle.pack_keys(backend.array(keys))
    slot, channel = np.indices((3, 16))
    offsets = channel // width * 3 * width + slot * width + channel % width
    np.testing.assert_array_equal(backend.read(packed).reshape(2, -1)[:, offsets], keys)
    np.testing.assert_array_equal(backend.read(paddle.unpack_keys(packed)), keys)
    with pytest.raises(ValueError, match=f"pack_keys: k has shape .* a multiple of {width}"):
        paddle.pack_keys(backend.array(keys[..., 1:]))
