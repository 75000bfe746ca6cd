"""Scratch depends on the queries alone. No cache is copied, and no mask or bias expanded."""

import tracemalloc

import pytest

import warpfuse as wf
from support.backends import only_on
from support.dtypes import BF16, F32, I8, I32
from support.memory import scratch_bytes
from warpfuse.compat.paddle import masked_multihead_attention

KV_HEADS, DIM = 2, 128


def scratch_limit(group):
    """At most 1024 partial results, each of up to 32 queries."""
    return 1024 * (min(group, 32) * (DIM + 2) * 4 + 16)


def decode_step(backend, batch, group, slots, cache_dtype=BF16):
    """A call that appends to [B, L, G, D] caches, which it sees transposed."""
    shape = (batch, slots, KV_HEADS, DIM)
    caches = [backend.full(shape, 1, cache_dtype).swapaxes(1, 2) for _ in range(2)]
    q, token = (backend.full((batch, n * KV_HEADS, DIM), 1, BF16) for n in (group, 1))
    lengths, ones = backend.full((batch,), slots - 1, I32), backend.full((slots,), 1, F32)
    return lambda: wf.decode_attention(q, *caches, lengths, k=token, v=token, mask=ones, bias=ones)


@only_on("torch-cuda")
@pytest.mark.parametrize("cache_dtype", [BF16, I8], ids=str)
@pytest.mark.parametrize(("batch", "group"), [(1, 1), (1, 71), (4, 4)])
def test_scratch_does_not_grow_with_the_cache(backend, cache_dtype, batch, group):
    short, long, longer = (
        scratch_bytes(backend, decode_step(backend, batch, group, slots, cache_dtype))
        for slots in (100, 2**17, 2**19)
    )
    assert short <= long == longer <= scratch_limit(group)


@only_on("torch-cuda")
def test_scratch_is_bounded_in_a_large_batch(backend):
    assert scratch_bytes(backend, decode_step(backend, 600, 8, 2048, I8)) <= scratch_limit(8)


@only_on("torch-cuda")
def test_paddles_keys_are_read_where_they_lie(backend):
    slots, heads = 2**16, 4 * KV_HEADS
    x = backend.full((2, (heads + 2 * KV_HEADS) * DIM), 1, BF16)
    cache_kv = backend.full((2, 2, KV_HEADS, slots, DIM), 1, BF16)
    mask = backend.full((2, 1, 1, slots), 0, BF16)
    scratch = scratch_bytes(backend, masked_multihead_attention, x, cache_kv, src_mask=mask)
    assert scratch <= scratch_limit(4)


@only_on("numpy")
def test_numpy_copies_no_cache(backend):
    step = decode_step(backend, 1, 4, 2**14, I8)
    step()
    tracemalloc.start()
    try:
        step()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak <= scratch_limit(4)
