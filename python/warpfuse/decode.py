"""Attention of a few new tokens over a KV cache. See docs/decode.md."""

from collections.abc import Sequence
from numbers import Number
from typing import Any, Literal

from warpfuse.arrays import Array, Shape
from warpfuse.declaration import Operator


def _shapes(q: Shape, *arguments: Any) -> list[Shape]:
    return_lse = arguments[-1]
    return [q, q[:-1]] if return_lse else [q]


_DECODE = Operator("decode_attention", _shapes, results=("out", "lse"), checks_values=True)
_APPEND = Operator("decode_attention_append", _shapes, results=("out", "lse"), checks_values=True)
_MERGE = Operator(
    "merge_attention", lambda outs, lses: [outs[1:], lses[1:]], results=("out", "lse")
)


def _array_or_number(value: Any, default: float) -> tuple[Array, Any]:
    if value is None:
        return None, default
    return (None, value) if isinstance(value, Number) else (value, default)


def decode_attention(
    q: Array,
    k_cache: Array,
    v_cache: Array,
    lengths: Array,
    *,
    k: Array = None,
    v: Array = None,
    scale: float | None = None,
    rotary: Sequence[Array] | None = None,
    rotary_style: Literal["halves", "interleaved"] = "halves",
    mask: Array = None,
    bias: Array = None,
    page_table: Array = None,
    beam_table: Array = None,
    window: int | None = None,
    softcap: float | None = None,
    alibi_slopes: Array = None,
    sinks: Array = None,
    k_scale: float | Array = None,
    v_scale: float | Array = None,
    position_offset: int | Array = 0,
    return_lse: bool = False,
    out: Array = None,
) -> Any:
    """Attention of `q`, [B,H,D] or [B,T,H,D], over the first `lengths[b]` slots of the caches."""
    cos, sin = (None, None) if rotary is None else rotary
    k_scales, k_scale = _array_or_number(k_scale, 1.0)
    v_scales, v_scale = _array_or_number(v_scale, 1.0)
    offsets, offset = _array_or_number(position_offset, 0)
    inputs = (q, k_cache, v_cache, lengths, k, v, cos, sin, mask, bias, page_table, beam_table)
    inputs += (alibi_slopes, sinks, k_scales, v_scales, offsets)
    options = (scale, rotary_style, window, softcap, k_scale, v_scale, offset, return_lse)
    results = (_DECODE if k is None and v is None else _APPEND).run(inputs, options, out)
    return results[0] if len(results) == 1 else results


def merge_attention(outs: Array, lses: Array) -> tuple[Array, Array]:
    """Joins `decode_attention`'s results over disjoint keys, stacked on axis 0."""
    merged: tuple[Array, Array] = _MERGE.run((outs, lses), ())
    return merged
