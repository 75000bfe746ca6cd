"""Calls of Paddle's operator on host values."""

import numpy as np

from decode import paddle_oracle
from decode.cases import (
    Case,
    assert_within,
    plant_dominant_keys,
    poison_unused_slots,
    size_one,
    wild_indices,
)
from support.dtypes import BF16, F16, F32, I8, I32
from support.layouts import PACKED, poison_free_memory
from warpfuse.compat.paddle import masked_multihead_attention

COMPUTE_DTYPES = {F16: "fp16", BF16: "bf16", F32: "fp32"}


class PaddleCase(Case):
    operator = "masked_multihead_attention"

    @property
    def step(self):
        return paddle_oracle.PaddleStep(**self.arguments)

    def run(self, **arrays):
        return masked_multihead_attention(**self.arguments | arrays)

    def check(self, backend, layouts=PACKED):
        """Place, call and verify. Returns out and cache_kv as host arrays."""
        inputs, (_, _, kv_heads, _, dim) = self.place(backend, layouts), self["cache_kv"].shape
        batch, columns = self["x"].shape
        poison_free_memory(backend, [batch * (columns - 2 * kv_heads * dim) * self.dtype.itemsize])
        results = self.call(inputs)
        self.assert_unchanged(inputs, but=["cache_kv"])
        return self.verify(backend, inputs, results)

    @property
    def dtype(self):
        return I8 if self.arguments.get("out_scale", -1) > 0 else self["cache_kv"].dtype

    def verify(self, backend, inputs, results):
        out, *aliases = results
        assert backend.owns(out), f"{self} returned {results!r}"
        given = [inputs[name].array for name in ("cache_kv", "beam_cache_offset") if name in inputs]
        assert list(map(id, aliases)) == list(map(id, given)), self
        return self.compare(backend, backend.read(out), inputs["cache_kv"].read())

    def compare(self, backend, out, cache_kv):
        assert out.dtype == self.dtype, self
        step = self.step
        attention, _ = self.expected(backend, step.caches_in(cache_kv))
        assert_within(out, step.finished(attention), f"out of {self}")
        return out, cache_kv


def _beam_offsets(rng, lengths, slots, width):
    """Old positions lie in any beam that holds them."""
    row, position = np.ogrid[: len(lengths), :slots]
    offsets = rng.integers(width, size=(len(lengths), slots), dtype=I32)
    offsets[position >= lengths[row // width * width + offsets]] = 0
    offsets = np.where(position < lengths[row], offsets, wild_indices(rng, offsets.shape, I32))
    return offsets.reshape(-1, width, slots)


def paddle_case(
    rng,
    lengths,
    heads=(4, 2),
    dim=64,
    dtype=F16,
    *,
    slots=None,
    spare_rows=0,
    int32=False,
    with_bias=False,
    mask_heads=None,
    mask_columns=None,
    beam_width=None,
    smooth=False,
    **options,
):
    """A call on random arrays. `heads` is (H, G)."""
    lengths = np.array(lengths, I32)
    batch, columns = len(lengths), (heads[0] + 2 * heads[1]) * dim
    slots = slots or int(lengths.max(initial=0)) + 1
    options["x"] = size_one(rng, (batch, columns), dtype)
    if int32:
        # Large enough to round on the way to f32.
        options["x"] = rng.integers(-(2**26), 2**26, (batch, columns), I32)
        options["qkv_out_scale"] = (rng.uniform(1, 3, columns) / 2**26).astype(F32)
        options["compute_dtype"] = COMPUTE_DTYPES[dtype]
    if with_bias:
        options["bias"] = size_one(rng, (columns // dim, dim), dtype, unit=2)
    if mask_heads:
        options["src_mask"] = size_one(rng, (batch, mask_heads, 1, mask_columns or slots), dtype)
    if options.get("rotary_emb_dims"):
        # Partners have different angles, so that a mix-up between them shows.
        options["rotary_tensor"] = size_one(rng, (2, batch, 1, 1, dim), F32, unit=2)
    if beam_width:
        options["beam_cache_offset"] = _beam_offsets(rng, lengths, slots, beam_width)
    if smooth:
        for name in ("out_shift", "out_smooth"):
            options[name] = size_one(rng, (heads[0] * dim,), dtype)
    cache = size_one(rng, (2, batch + spare_rows, heads[1], slots, dim), dtype)
    case = PaddleCase(cache_kv=cache, sequence_lengths=lengths[:, None], **options)

    plain = case.but(key_layout="plain").step
    plant_dominant_keys(rng, plain)
    if rng.integers(2):
        poison_unused_slots(plain)
    if options.get("key_layout") != "plain":
        cache[0] = paddle_oracle.stored_keys(cache[0])
    return case
