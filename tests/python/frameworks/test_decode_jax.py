"""Caches as values in JAX: returned when they change, and aliased when they are donated."""

import numpy as np
import pytest

import warpfuse as wf
from frameworks.catalogue import appending, assert_as_in_numpy, decode_draws, inference_examples
from frameworks.drivers import load_driver
from support.dtypes import F32, I32
from warpfuse.compat import paddle

jax = pytest.importorskip("jax")

STEPS = 3


@pytest.fixture(params=["cpu", "cuda"])
def backend(request):
    return load_driver(f"jax-{request.param}")


@pytest.fixture
def operands(rng):
    return [draw(rng, F32) for draw in decode_draws(slots=512)]


@pytest.mark.parametrize("jitted", [False, True])
@inference_examples
def test_the_callers_arrays_are_left_alone(backend, example, rng, jitted):
    operands = example.operands(rng)
    arrays = [backend.array(x.copy()) for x in operands]
    found = (jax.jit(example.run) if jitted else example.run)(*arrays)
    assert all(map(backend.owns, found))
    assert_as_in_numpy(backend.read, found, example.run, operands)
    assert [backend.read(x).tobytes() for x in arrays] == [x.tobytes() for x in operands]


def test_what_is_returned(backend, operands):
    *main, k, v = map(backend.array, operands)
    out, lse, cache = (3, 4, 16), (3, 4), main[1].shape
    assert wf.decode_attention(*main).shape == out
    for options, shapes in [
        ({"return_lse": True}, [out, lse]),
        ({"k": k, "v": v}, [out, cache, cache]),
        ({"k": k, "v": v, "return_lse": True}, [out, lse, cache, cache]),
    ]:
        assert [x.shape for x in wf.decode_attention(*main, **options)] == shapes


def unrolled(q, k_cache, v_cache, lengths, k, v):
    for step in range(STEPS):
        q, k_cache, v_cache = appending(q, k_cache, v_cache, lengths + step, k, v)
    return q, k_cache, v_cache


def scanned(q, k_cache, v_cache, lengths, k, v):
    def body(state, step):
        return appending(*state, lengths + step, k, v), None

    return jax.lax.scan(body, (q, k_cache, v_cache), np.arange(STEPS, dtype=I32))[0]


def looped(q, k_cache, v_cache, lengths, k, v):
    def body(state):
        return *appending(*state, k, v), state[3] + 1

    end = lengths[0] + STEPS
    return jax.lax.while_loop(lambda s: s[3][0] < end, body, (q, k_cache, v_cache, lengths))[:3]


@pytest.mark.parametrize("steps", [unrolled, scanned, looped])
def test_donated_caches_are_never_copied(backend, operands, steps):
    arrays = [backend.array(x) + 0 for x in operands]
    addresses = [x.unsafe_buffer_pointer() for x in arrays[1:3]]
    compiled = jax.jit(steps, donate_argnums=(1, 2)).lower(*arrays).compile()
    copies = [line for line in compiled.as_text().splitlines() if " copy(" in line]
    assert not [line for line in copies if "f32[3,2,512,16]" in line]
    found = compiled(*arrays)
    assert [x.unsafe_buffer_pointer() for x in found[1:]] == addresses
    assert_as_in_numpy(backend.read, found, unrolled, operands)


def test_one_array_may_start_both_caches(backend, operands):
    operands[2] = operands[1]
    q, cache, _, *others = map(backend.array, operands)
    found = jax.jit(lambda cache: appending(q, cache, cache, *others))(cache)
    assert_as_in_numpy(backend.read, found, appending, operands)


def test_numbers_may_be_traced(backend, rng):
    def step(*x, k_scale=0.5, offset=3):
        return appending(*x[:6], rotary=x[6:], k_scale=k_scale, position_offset=offset)

    operands = [draw(rng, F32) for draw in decode_draws(cache_dtype=np.int8)]
    operands += list(rng.standard_normal((2, 12, 4), F32))
    found = jax.jit(step)(*map(backend.array, operands), k_scale=0.5, offset=3)
    assert_as_in_numpy(backend.read, found, step, operands)


def test_a_bad_length_is_an_index_error(backend, operands, monkeypatch):
    monkeypatch.setenv("WARPFUSE_CHECK", "1")
    operands[3][1] = 512
    with pytest.raises(IndexError, match=r"^decode_attention: lengths"):
        appending(*map(backend.array, operands))


@inference_examples
def test_a_gradient_raises(backend, example, rng):
    first, *others = map(backend.array, example.operands(rng))
    name = example.name.split("-")[0]
    with pytest.raises(NotImplementedError, match=f"{name}: this operator has no gradient"):
        jax.grad(lambda x: example.run(x, *others)[0].sum())(first)


def test_keys_are_packed_as_in_numpy(backend, operands):
    packed = jax.jit(paddle.pack_keys)(backend.array(operands[1]))
    np.testing.assert_array_equal(backend.read(packed), paddle.pack_keys(operands[1]))
    np.testing.assert_array_equal(backend.read(paddle.unpack_keys(packed)), operands[1])
