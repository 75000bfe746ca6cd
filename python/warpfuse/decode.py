"""Attention of a few new tokens over a KV cache. See docs/decode.md."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from warpfuse.arrays import Array, Arrays, Shape
from warpfuse.declaration import Operator
from warpfuse.rules import Autocast, AutocastRule, Batch, Labels, Named, Shapes, Split, numbered

_COMPUTE_DTYPES = ("float16", "bfloat16", "float32")


def _shapes(q: Shape, *arguments: Any) -> list[Shape]:
    return_lse = arguments[-1]
    return [q, q[:-1]] if return_lse else [q]


def _follow_cache(cache: str, *names: str) -> AutocastRule:
    """An autocast rule. A cache is never cast, since that would copy it: the others follow it."""

    def rule(call: Autocast) -> None:
        dtype = call.dtypes[cache] if call.dtypes[cache] in _COMPUTE_DTYPES else call.dtype
        for name in names:
            if call.dtypes.get(name) in _COMPUTE_DTYPES:
                call.dtypes[name] = dtype

    return rule


def _batch_merge(batch: Batch) -> Arrays:
    """The parts stay on axis 0, and the batch becomes the first of the axes after it."""
    inputs = {}
    for name, array in batch.inputs.items():
        whole = batch.views.broadcast_to(array, (batch.size, *batch.shape(name)))
        inputs[name] = batch.views.moveaxis(whole, 0, 1)
    return batch.run(inputs)


def _split_decode(shapes: Shapes, _options: Named) -> Split:
    """Beams read each other's rows, and copies of a pool of pages must get the same appends."""
    is_paged, appends = "page_table" in shapes, "k" in shapes
    rows = None if "beam_table" in shapes or (is_paged and appends) else "rows"
    tokens = [None] * (len(shapes["q"]) - 3)
    labels: dict[str, Labels] = {"page_table": (rows, None)}
    labels |= dict.fromkeys(("q", "k", "v", "mask", "bias"), (rows, *tokens, "heads", None))
    labels |= dict.fromkeys(
        ("k_cache", "v_cache"), (None if is_paged else rows, "heads", None, None)
    )
    labels |= dict.fromkeys(("lengths", "position_offset"), (rows,))
    labels |= dict.fromkeys(("alibi_slopes", "sinks", "k_scale", "v_scale"), ("heads",))
    grouped = () if shapes["q"][-2] == shapes["k_cache"][1] else ("heads",)
    return Split(labels, [labels["q"], labels["q"][:-1]], grouped=grouped, has_caches=appends)


def _split_merge(shapes: Shapes, _options: Named) -> Split:
    lse = numbered(len(shapes["lses"]) - 1)
    return Split({"outs": (*lse, None), "lses": lse}, [(*lse, None), lse])


def _split_paddle(shapes: Shapes, _options: Named) -> Split:
    """By rows, if every argument that has them has exactly x's, on an axis of their own."""
    count = shapes["x"][0]
    axes = {"x": 0, "cache_kv": 1, "src_mask": 0, "sequence_lengths": 0, "rotary_tensor": 1}
    axes = {name: axis for name, axis in axes.items() if name in shapes}
    has_rows = all([*shapes[name], None, None][axis] == count for name, axis in axes.items())
    has_rows &= math.prod(shapes.get("sequence_lengths", [count])) == count
    has_rows &= [*shapes.get("rotary_tensor", [2]), None][0] == 2
    if not has_rows or "beam_cache_offset" in shapes:
        return Split({}, [], has_caches=True)
    labels = {
        name: ("rows", *[None] * (len(shapes[name]) - axis - 1)) for name, axis in axes.items()
    }
    return Split(labels, [labels["x"]], has_caches=True)


_DECODE = Operator(
    "decode_attention",
    _shapes,
    results=("out", "lse"),
    sharding=_split_decode,
    autocast=_follow_cache("k_cache", "q"),
    checks_values=True,
)
_APPEND = Operator(
    "decode_attention_append",
    _shapes,
    results=("out", "lse"),
    sharding=_split_decode,
    autocast=_follow_cache("k_cache", "q", "k", "v"),
    checks_values=True,
    stores=("k", "v", "cos", "sin", "k_scale", "v_scale"),
)
_MERGE = Operator(
    "merge_attention",
    lambda outs, lses: [outs[1:], lses[1:]],
    batching=_batch_merge,
    results=("out", "lse"),
    sharding=_split_merge,
)
# warpfuse.compat.paddle runs it. It is declared here so that PyTorch registers it with the rest.
PADDLE_STEP = Operator(
    "masked_multihead_attention",
    lambda x, cache_kv, *_: [[x[0], x[1] - 2 * cache_kv[2] * cache_kv[4]]],
    sharding=_split_paddle,
    autocast=_follow_cache("cache_kv", "x", "bias", "src_mask", "out_shift", "out_smooth"),
    checks_values=True,
    stores=("x", "bias", "rotary_tensor", "qkv_out_scale"),
)


def _cos_and_sin(rotary: Any) -> Sequence[Array]:
    if not isinstance(rotary, (tuple, list)):
        raise TypeError(
            f"decode_attention: rotary is a {type(rotary).__name__}; expected a pair, (cos, sin)"
        )
    if len(rotary) != 2:
        raise ValueError(
            f"decode_attention: rotary has {len(rotary)} entries; expected a pair, (cos, sin)"
        )
    if rotary[0] is None or rotary[1] is None:
        raise TypeError("decode_attention: rotary holds None; expected two arrays, (cos, sin)")
    return rotary


def _array_and_number(value: Any, default: float) -> tuple[Array, Any]:
    """An argument that may be either is both an input and an option."""
    if isinstance(value, np.generic):
        return None, value.item()
    if isinstance(value, (int, float)):  # Dynamo cannot ask a symbolic number for its attributes
        return None, value
    return (value, default) if hasattr(value, "shape") else (None, value)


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
    """Attention of `q` over the first `lengths[b]` slots of each row of the caches.

    Returns `out`, of q's shape, or `(out, lse)`. JAX, when appending, returns the new caches after
    these. There is no gradient.

    Args:
        q: [B,H,D], or [B,T,H,D] for up to 16 tokens that are causal among themselves.
        k_cache, v_cache: [B,G,L,D] in any strides, or [pages,G,page_size,D] with `page_table`. In
            q's dtype, float8_e4m3fn or int8. H is a multiple of G.
        lengths: [B], the tokens already cached. It is never changed. A negative one skips its row.
        k, v: [B,G,D] or [B,T,G,D]. They are written to the caches at `lengths[b]`, and attended to.
        scale: of the scores; by default D^-½.
        rotary: (cos, sin), each [positions, R/2], to rotate the first R channels of q and k.
        rotary_style: pairs channel i with i + R/2 ("halves"), or 2i with 2i + 1 ("interleaved").
        mask, bias: broadcast against [B,H,L] or [B,T,H,L]. Nonzero keeps; the bias is added.
        page_table: [B,max_pages], the pages of each row.
        beam_table: [B,L], the cache row that holds each old position.
        window: how many of the last keys a query sees, its own among them.
        softcap: turns a score s into softcap·tanh(s / softcap).
        alibi_slopes: [H]. A score loses its head's slope times the distance to the key.
        sinks: [H], logits that join the denominator and carry no value.
        k_scale, v_scale: a number or [G]. An 8-bit cache holds value / scale; by default 1.
        position_offset: a number or [B], added to a token's slot to give its rotary position.
        return_lse: also return the natural log of each denominator, in float32.
        out: where to write the result, if there is only one.
    """
    cos = sin = k_scales = v_scales = offsets = None
    if rotary is not None:
        cos, sin = _cos_and_sin(rotary)
    if k_scale is not None:
        k_scales, k_scale = _array_and_number(k_scale, 1.0)
    if v_scale is not None:
        v_scales, v_scale = _array_and_number(v_scale, 1.0)
    if type(position_offset) is not int:
        offsets, position_offset = _array_and_number(position_offset, 0)
    if (k is None) != (v is None):
        given = "k is given without v" if v is None else "v is given without k"
        raise ValueError(f"decode_attention: {given}; expected both")
    inputs = (
        q, k_cache, v_cache, lengths, k, v, cos, sin, mask, bias, page_table, beam_table,
        alibi_slopes, sinks, k_scales, v_scales, offsets,
    )  # fmt: skip
    options = (
        scale, rotary_style, window, softcap, 1.0 if k_scale is None else k_scale,
        1.0 if v_scale is None else v_scale, position_offset, return_lse,
    )  # fmt: skip
    results = (_DECODE if k is None else _APPEND).run(inputs, options, out)
    return results[0] if out is None and len(results) == 1 else results


def merge_attention(outs: Array, lses: Array) -> tuple[Array, Array]:
    """Joins `decode_attention`'s results over disjoint keys into `(out, lse)` over them all.

    `outs` is [P,...,D] and `lses` is [P,...], in float32. A part whose lse is -inf adds nothing.
    """
    merged: tuple[Array, Array] = _MERGE.run((outs, lses), ())
    return merged
