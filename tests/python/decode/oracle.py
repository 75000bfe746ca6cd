"""The Decode operators in float64 NumPy, from their definitions. Results carry their bounds."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from decode import bounds
from decode.bounds import Estimate
from support.dtypes import F8, F32, F64, I8
from warpfuse.caching import kept_property


def encode(values, dtype):
    """The nearest that a cache holds, with ties to even. The 8-bit dtypes saturate."""
    if dtype == I8:
        return np.clip(np.rint(np.nan_to_num(values)), -128, 127).astype(I8)
    return (np.clip(values, -448, 448) if dtype == F8 else values).astype(dtype)


def rotate(x, cos, sin, partner):
    """x·cos ± x[partner]·sin, with the minus for the first channel of a pair."""
    sign = np.sign(np.arange(len(partner)) - partner)
    other = x.map(lambda part: part[..., partner])
    turned = x.times(cos).plus(other.times(sign * sin))
    return Estimate(*(np.where(sign == 0, old, new) for old, new in zip(x, turned, strict=True)))


def weighted_average(scores, values, sinks=-np.inf, **arithmetic):
    """softmax(scores) @ values and its lse. What a score of -inf weighs is never looked at."""
    seen = scores.value != -np.inf
    peak = np.maximum(scores.value.max(-1, initial=-np.inf), sinks)
    total = np.exp(scores.value - peak[..., None]).sum(-1) + np.exp(sinks - peak)
    lse = np.where(seen.any(-1), peak + np.log(total), -np.inf)
    weights = np.where(seen, np.exp(scores.value - lse[..., None]), 0)
    finite = np.isfinite(values)
    if finite.all():
        out = weights @ values
    else:
        values = np.where(finite, values, 0)
        out = np.where(seen.astype(F32) @ ~finite, np.nan, weights @ values)
    errors = bounds.average(scores, weights, values, out, lse, **arithmetic)
    return Estimate(out, errors[0]), Estimate(lse, errors[1])


def merge_attention(outs, lses):
    scores = Estimate.exactly(np.moveaxis(lses, 0, -1)[..., None, :])
    with np.errstate(all="ignore"):
        out, lse = weighted_average(scores, np.moveaxis(outs.astype(F64), 0, -2))
    return out.map(lambda part: part[..., 0, :]), lse.map(lambda part: part[..., 0])


def _gathered(cache, rows, slots):
    """[positions, G, D]. Row -1 holds zeros."""
    exists = rows >= 0
    gathered = np.zeros((len(rows), cache.shape[1], cache.shape[3]))
    gathered[exists] = cache[rows[exists], :, slots[exists]]
    return gathered


@dataclass
class Step:
    """The arguments of `decode_attention`. Bad indices do what they do unchecked on the GPU."""

    q: Any
    k_cache: Any
    v_cache: Any
    lengths: Any
    k: Any = None
    v: Any = None
    scale: Any = None
    cos: Any = None
    sin: Any = None
    rotary_style: str = "halves"
    mask: Any = None
    bias: Any = None
    page_table: Any = None
    beam_table: Any = None
    window: Any = None
    softcap: Any = None
    alibi_slopes: Any = None
    sinks: Any = None
    k_scale: Any = 1.0
    v_scale: Any = 1.0
    position_offset: Any = 0

    def __post_init__(self):
        self.batch, self.tokens, self.heads, self.dim = self._by_token(self.q).shape
        self.cache_rows, self.kv_heads, self.page_size, _ = self.k_cache.shape
        pages = 1 if self.page_table is None else self.page_table.shape[1]
        self.capacity = pages * self.page_size
        self.appended = 0 if self.k is None else self.tokens
        self.live = (self.lengths >= 0) & (self.lengths <= self.capacity - self.appended)
        self.ends = np.where(self.live, self.lengths.astype(np.int64) + self.appended, 0)
        self.query_slots = self.ends[:, None] - self.tokens + np.arange(self.tokens)
        if self.scale is None:
            self.scale = self.dim**-0.5

    def _by_token(self, array):
        return array[:, None] if self.q.ndim == 3 else array

    def _rotated(self, tokens):
        x = Estimate.exactly(self._by_token(tokens))
        if self.cos is None:
            return x
        positions = self.query_slots + np.reshape(self.position_offset, (-1, 1)).astype(F64)
        positions = np.clip(positions, 0, len(self.cos) - 1).astype(int)
        pair = np.arange(self.cos.shape[1])
        halves = self.rotary_style == "halves"
        first, second = (pair, pair + len(pair)) if halves else (2 * pair, 2 * pair + 1)
        partner = np.arange(self.dim)
        partner[first], partner[second] = second, first
        cos, sin = np.zeros((2, self.batch, self.tokens, 1, self.dim))
        for by_channel, table in ((cos, self.cos), (sin, self.sin)):
            by_channel[..., first] = by_channel[..., second] = table[positions][:, :, None]
        return rotate(x, cos, sin, partner).rounded(self.q.dtype)

    @kept_property
    def queries(self):
        """[B, T, H, D]"""
        return self._rotated(self.q)

    def new_keys_and_values(self):
        """[B, T, G, D] each"""
        return self._rotated(self.k), Estimate.exactly(self._by_token(self.v))

    def head_scales(self):
        """[G, 1] each"""
        scales = (np.asarray(scale).astype(F64) for scale in (self.k_scale, self.v_scale))
        return [np.broadcast_to(scale, self.kv_heads)[:, None] for scale in scales]

    def visible(self, row):
        """The positions that some query of a row may see."""
        end = int(self.ends[row])
        first = 0 if self.window is None else max(end - self.tokens + 1 - self.window, 0)
        return np.arange(first, end)

    def places(self, row, positions):
        """The cache row and the slot of each position. A bad table entry gives row -1."""
        rows, slots = np.full(len(positions), row), positions
        if self.page_table is not None:
            columns, slots = np.divmod(positions, self.page_size)
            rows = self.page_table[row, columns]
        elif self.beam_table is not None:
            rows = np.where(positions < self.lengths[row], self.beam_table[row, positions], row)
        return np.where((rows >= 0) & (rows < self.cache_rows), rows, -1), slots

    def writes(self):
        """The rows and slots that are appended to, and the keys and values that they then hold."""
        rows, slots = np.full((2, self.batch, self.tokens), -1)
        for row in np.flatnonzero(self.live):
            rows[row], slots[row] = self.places(row, self.query_slots[row])
        written, dtype = rows >= 0, self.k_cache.dtype
        stored = []
        for new, scale in zip(self.new_keys_and_values(), self.head_scales(), strict=True):
            scaled = new.times(1 / scale) if dtype.itemsize == 1 else new
            encoded = scaled.through(lambda values: encode(values, dtype).astype(F64))
            stored.append(encoded.map(lambda part: part[written]))
        return rows[written], slots[written], *stored

    def _grouped(self, array):
        """From [T, H, n] to [G, T·H/G, n]."""
        by_group = array.reshape(self.tokens, self.kv_heads, -1, array.shape[-1]).swapaxes(0, 1)
        return by_group.reshape(self.kv_heads, -1, array.shape[-1])

    def _ungrouped(self, array):
        by_token = array.reshape(self.kv_heads, self.tokens, -1, *array.shape[2:]).swapaxes(0, 1)
        return by_token.reshape(self.tokens, self.heads, *array.shape[2:])

    def _for_each_score(self, operand, row, positions):
        whole = np.broadcast_to(operand, (*self.q.shape[:-1], self.capacity))
        return self._by_token(whole)[row][..., positions].astype(F64)

    def _scores(self, row, positions, keys):
        q = self.queries.map(lambda part: self._grouped(part[row]))
        products = self.scale * q.value @ keys.swapaxes(1, 2)
        scores = Estimate(products, bounds.products(q, keys, self.scale)).map(self._ungrouped)
        if cap := self.softcap:
            value, error = scores.through(lambda score: cap * np.tanh(score / cap))
            scores = Estimate(value, error + bounds.ROUNDINGS_IN_A_CAP * bounds.ROUNDOFF * cap)
        distance = self.query_slots[row][:, None, None] - positions
        seen = (distance >= 0) & (distance < float(self.window or np.inf))
        if self.bias is not None:
            bias = self._for_each_score(self.bias, row, positions)
            scores = scores.plus(Estimate.exactly(bias).times(1))
            seen = seen & (bias != -np.inf)
        if self.alibi_slopes is not None:
            scores = scores.plus(Estimate.exactly(self.alibi_slopes[:, None]).times(-distance))
        if self.mask is not None:
            seen = seen & (self._for_each_score(self.mask, row, positions) != 0)
        return Estimate(np.where(seen, scores.value, -np.inf), scores.error).map(self._grouped)

    def attend(self, k_cache, v_cache, **arithmetic):
        """out and lse, from caches that hold the new tokens already."""
        shape = (self.batch, self.tokens, self.heads)
        out = Estimate.exactly(np.zeros((*shape, self.dim)))
        lse = Estimate.exactly(np.full(shape, -np.inf))
        sinks = np.full(self.heads, -np.inf) if self.sinks is None else self.sinks.astype(F64)
        scales = self.head_scales()
        for row in np.flatnonzero(self.ends if out.value.size else []):
            positions = self.visible(row)
            rows, slots = self.places(row, positions)
            keys, values = (
                (_gathered(cache, rows, slots) * scale).swapaxes(0, 1)
                for cache, scale in zip((k_cache, v_cache), scales, strict=True)
            )
            row_sinks = self._grouped(np.tile(sinks, (self.tokens, 1))[..., None])[..., 0]
            scores = self._scores(row, positions, keys)
            results = weighted_average(scores, values, row_sinks, **arithmetic)
            for whole, part in zip((out, lse), results, strict=True):
                whole.value[row], whole.error[row] = part.map(self._ungrouped)
        return (
            out.map(lambda part: part.reshape(self.q.shape)),
            lse.map(lambda part: part.reshape(self.q.shape[:-1])),
        )
