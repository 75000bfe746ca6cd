"""Calls of the Decode operators at given sizes, with a random set of options."""

import dataclasses
from typing import NamedTuple

import numpy as np

from decode.cases import CACHES, size_one, typical_case
from decode.choices import aligned_layout, any_layout, broadcast_shape, expanded, one_of, sometimes
from decode.paddle_cases import COMPUTE_DTYPES, paddle_case
from support import data
from support.dtypes import F32, INTEGERS, MASK_DTYPES, REALS


def random_scoring(rng, scores_shape):
    heads, options = scores_shape[-2], {}
    if sometimes(rng):
        options["scale"] = one_of(rng, 0.3, -0.11, 0.0, 1.0)
    if sometimes(rng):
        dtype = one_of(rng, np.bool_, one_of(rng, *MASK_DTYPES))
        options["mask"] = data.random_mask(rng, broadcast_shape(rng, scores_shape), dtype)
    if sometimes(rng):
        bias = options["bias"] = size_one(
            rng, broadcast_shape(rng, scores_shape), one_of(rng, *REALS)
        )
        bias[rng.random(bias.shape) < one_of(rng, 0, 0.2)] = -np.inf
    if sometimes(rng):
        options["window"] = one_of(rng, 1, 2, 7, 16, 33, 100, 2**40)
    if sometimes(rng):
        options["softcap"] = one_of(rng, 0.7, 3.0, 50.0)
    if sometimes(rng):
        options["alibi_slopes"] = rng.uniform(-0.02, 0.2, heads).astype(one_of(rng, *REALS))
    if sometimes(rng):
        options["sinks"] = data.noise(rng, (heads,), one_of(rng, *REALS))
    return options


def random_cache_scale(rng, kv_heads):
    scales = rng.uniform(0.015, 0.05, one_of(rng, (kv_heads,), (kv_heads,), (1,), ()))
    return one_of(rng, None, 0.02, *[np.asarray(scales).astype(one_of(rng, *REALS))] * 3)


class Sizes(NamedTuple):
    batch: int
    heads: tuple[int, int]
    dim: int
    tokens: int | None
    longest: int
    """Of the rows."""
    spare_slots: int = 9000
    """That a page table may have. They reach the schedule for large caches at no cost."""


def random_case(rng, dtype, cache_dtype, sizes):
    batch, (heads, kv_heads), dim, tokens, longest, spare_slots = sizes
    append = sometimes(rng, 0.5)
    page_size = one_of(rng, 1, 3, 16, 48) if sometimes(rng) else None
    lengths = [
        one_of(rng, 0, -1, longest, *rng.integers(longest, size=7).tolist()) for _ in range(batch)
    ]
    capacity = (
        longest + append * (tokens or 1) + one_of(rng, 0, 0, 5, spare_slots if page_size else 1)
    )
    capacity += -capacity % (page_size or 1)
    leading = (batch,) if tokens is None else (batch, tokens)
    options = random_scoring(rng, (*leading, heads, capacity))
    if sometimes(rng, 0.5):
        offsets = rng.integers(9, size=one_of(rng, (batch,), (batch,), ()))
        options["pairs"] = one_of(rng, dim // 2, int(rng.integers(dim // 2 + 1)))
        options["rotary_style"] = one_of(rng, "halves", "interleaved")
        options["position_offset"] = one_of(rng, 0, 3, np.array(offsets, one_of(rng, *INTEGERS)))
    if cache_dtype.itemsize == 1:
        options |= {name: random_cache_scale(rng, kv_heads) for name in ("k_scale", "v_scale")}
    case = typical_case(
        rng,
        lengths,
        (heads, kv_heads),
        dim,
        dtype,
        cache_dtype,
        tokens=tokens,
        append=append,
        capacity=capacity,
        page_size=page_size,
        beams=not page_size and sometimes(rng),
        index_dtype=one_of(rng, *INTEGERS),
        **options,
    )
    if "cos" in case.arrays:
        angle_dtype = one_of(rng, F32, *REALS)
        case = case.but(cos=case["cos"].astype(angle_dtype), sin=case["sin"].astype(angle_dtype))
    free = case.arrays.keys() - {"lengths", "page_table", "beam_table", "position_offset", *CACHES}
    return case.but(
        **{name: expanded(rng, case[name]) for name in sorted(free) if sometimes(rng, 0.15)}
    )


def random_parts(rng, shape, dtype):
    """The arguments of `merge_attention`."""
    outs = size_one(rng, shape, dtype)
    lses = size_one(rng, shape[:-1], F32, unit=one_of(rng, 1, 0.02))
    lses += one_of(rng, 0, 0, 900, -900)
    empty = rng.random(lses.shape) < one_of(rng, 0, 0.3, 0.9)
    outs[empty], lses[empty] = np.nan, -np.inf
    if not empty.any() and sometimes(rng):
        outs, lses = expanded(rng, outs), expanded(rng, lses)
    return outs, lses


def _random_paddle_options(rng, batch, heads, dim, slots):
    options = {name: sometimes(rng, 0.4) for name in ("int32", "with_bias", "smooth")}
    options |= {"slots": slots + one_of(rng, 0, 3), "spare_rows": one_of(rng, 0, 0, 2)}
    if sometimes(rng, 0.5):
        options["mask_heads"] = one_of(rng, 1, heads)
        options["mask_columns"] = slots + one_of(rng, 0, 1, 7)
    if dim % 2 == 0 and sometimes(rng, 0.6):
        options["rotary_emb_dims"] = one_of(rng, 1, 2) if dim % 4 == 0 else 1
        options["use_neox_rotary_style"] = sometimes(rng, 0.5)
    if sometimes(rng):
        options["beam_width"] = one_of(rng, *(n for n in (1, 2, 3, 4) if batch % n == 0))
    if sometimes(rng):
        options["out_scale"] = one_of(rng, 0.3, 1.0, 4.0)
        options["quant_round_type"] = one_of(rng, 0, 1, 2)
        options["quant_min_bound"] = one_of(rng, -127.0, -128.0, -20.0, 0.0)
        options["quant_max_bound"] = one_of(rng, 127.0, 50.0)
    return options


def random_paddle_cache_layout(rng, key_layout):
    if key_layout == "plain":
        return any_layout(rng, writable=True) if sometimes(rng) else aligned_layout(rng)
    # Paddle's layout needs each head's elements in order and evenly spaced.
    steps = one_of(rng, (), (), (2,), (-1, -1), (-1, 2, 1, 1))
    return dataclasses.replace(
        aligned_layout(rng), steps=steps, padding=0, offset=one_of(rng, 0, 1)
    )


def random_paddle_case(rng, dtype, key_layout, sizes):
    batch, (heads, kv_heads), dim, _, longest, _ = sizes
    options = _random_paddle_options(rng, batch, heads, dim, longest + 1)
    lengths = [one_of(rng, longest, *rng.integers(-1, longest + 1, 2)) for _ in range(batch)]
    if by_mask := "mask_heads" in options and sometimes(rng, 0.5):
        lengths, options["mask_columns"] = [longest] * batch, longest + 1
    case = paddle_case(
        rng, lengths, (heads, kv_heads), dim, dtype, key_layout=key_layout, **options
    )
    if by_mask:
        case = case.but(sequence_lengths=None)
    if not options["int32"] and sometimes(rng):
        case = case.but(compute_dtype=COMPUTE_DTYPES[dtype], seq_len=7)
    return case
