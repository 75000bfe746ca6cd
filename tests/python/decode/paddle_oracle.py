"""Paddle's `masked_multihead_attention` in float64 NumPy, from its formulas."""

import numpy as np

from decode import oracle
from decode.bounds import Estimate
from support.dtypes import F64
from warpfuse.caching import kept_property


def key_offsets(slots, dim, dtype):
    """Where element [j, d] of a head's keys lies: ⌊d/X⌋·L·X + j·X + d mod X."""
    pack = 16 // dtype.itemsize
    j, d = np.ogrid[:slots, :dim]
    return d // pack * slots * pack + j * pack + d % pack


def plain_keys(stored):
    *leading, slots, dim = stored.shape
    return stored.reshape(*leading, slots * dim)[..., key_offsets(slots, dim, stored.dtype)]


def stored_keys(plain):
    *leading, slots, dim = plain.shape
    stored = np.empty((*leading, slots * dim), plain.dtype)
    stored[..., key_offsets(slots, dim, plain.dtype)] = plain
    return stored.reshape(plain.shape)


def _flat(array):
    return array.reshape(-1).astype(F64)


def _round_away_from_zero(values):
    return np.copysign(np.floor(np.abs(values) + 0.5), values)


class PaddleStep(oracle.Step):
    """Takes Paddle's arguments. Attention itself is `decode_attention`'s."""

    def __init__(self, x, cache_kv, **options):
        self.options = options
        _, _, kv_heads, slots, dim = cache_kv.shape
        batch, mask = len(x), options.get("src_mask")
        self._heads = self._prepared(x, cache_kv.dtype, dim)
        if "sequence_lengths" in options:
            lengths = options["sequence_lengths"].reshape(-1)[:batch]
        else:
            lengths = np.full(batch, mask.shape[-1] - 1)
        bias = None
        if mask is not None:
            lengths = np.where(lengths < mask.shape[-1], lengths, -1)
            bias = np.zeros((batch, mask.shape[1], slots))
            bias[..., : mask.shape[-1]] = mask[:batch, :, 0, :slots]
        values = self._heads.value[:, 0].astype(cache_kv.dtype)
        q, k, v = np.split(values, [-2 * kv_heads, -kv_heads], axis=1)
        table = self._beam_table(batch, slots)
        super().__init__(q, *self.caches_in(cache_kv), lengths, k, v, bias=bias, beam_table=table)

    def caches_in(self, cache_kv):
        keys, values = cache_kv
        return (keys if self.options.get("key_layout") == "plain" else plain_keys(keys)), values

    def _prepared(self, x, dtype, dim):
        """All of x's heads after dequantising and the bias, as [B, 1, H + 2G, D]."""
        heads = Estimate.exactly(x)
        if "qkv_out_scale" in self.options:
            heads = heads.times(_flat(self.options["qkv_out_scale"])).rounded(dtype)
        if "bias" in self.options:
            heads = heads.plus(Estimate.exactly(_flat(self.options["bias"]))).rounded(dtype)
        return heads.map(lambda part: part.reshape(len(x), 1, x.shape[1] // dim, dim))

    def _beam_table(self, batch, slots):
        if (offsets := self.options.get("beam_cache_offset")) is None:
            return None
        width, row = offsets.shape[1], np.arange(batch)[:, None]
        beam = offsets.reshape(batch, slots)
        valid = (beam >= 0) & (beam < width)
        return np.where(beam == 0, row, np.where(valid, row // width * width + beam * valid, -1))

    def _turned(self, first, end):
        heads = self._heads.map(lambda part: part[:, :, first:end])
        if not (parts := self.options.get("rotary_emb_dims")):
            return heads
        cos, sin = _flat(self.options["rotary_tensor"]).reshape(2, self.batch, 1, 1, self.dim)
        n = self.dim // parts if self.options.get("use_neox_rotary_style") else 2
        d = np.arange(self.dim)
        partner = np.where(d % n < n // 2, d + n // 2, d - n // 2)
        return oracle.rotate(heads, cos, sin, partner).rounded(self.q.dtype)

    @kept_property
    def queries(self):
        return self._turned(0, self.heads)

    def new_keys_and_values(self):
        values = self._heads.map(lambda part: part[:, :, -self.kv_heads :])
        return self._turned(self.heads, -self.kv_heads), values

    def finished(self, attention):
        """Shift, smooth and quantise. A skipped row stays zero."""
        options, dtype = self.options, self.q.dtype
        out = attention.map(lambda part: part.reshape(self.batch, self.heads * self.dim))
        out = out.rounded(dtype)
        if "out_shift" in options:
            out = out.plus(Estimate.exactly(_flat(options["out_shift"]))).rounded(dtype)
            out = out.times(_flat(options["out_smooth"])).rounded(dtype)
        if options.get("out_scale", -1) > 0:
            lowest, highest = (
                options.get("quant_min_bound", -127),
                options.get("quant_max_bound", 127),
            )
            nearest = _round_away_from_zero if options.get("quant_round_type", 1) else np.rint
            out = out.times(highest).times(options["out_scale"])
            out = out.through(lambda values: np.clip(nearest(values), lowest, highest))
        return out.map(lambda part: np.where(self.live[:, None], part, 0))
