"""The operators agree with the oracle over random shapes, dtypes, layouts and sets of options."""

import numpy as np
import pytest
from hypothesis import given, note

import warpfuse as wf
from decode import oracle
from decode.cases import CACHES, Q_DTYPES, assert_estimated, each_dtype, size_one, typical_case
from decode.choices import aligned_layout, any_layout, broadcast_shape, expanded, one_of, sometimes
from support import data
from support.dtypes import F8, F32, I8, INTEGERS, MASK_DTYPES, REALS
from support.layouts import Placed
from support.strategies import rngs
from support.tolerances import assert_matches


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


def random_case(rng, dtype, cache_dtype):
    batch, kv_heads = one_of(rng, 1, 2, 3, 5), one_of(rng, 1, 2, 3)
    heads = kv_heads * one_of(rng, 1, 1, 2, 3, 4, 7, 9)
    dim = one_of(rng, 16, 32, 64, 80, 128, 256, *rng.integers(1, [9, 65, 257]).tolist())
    tokens, append = one_of(rng, None, None, None, 1, 2, 3, 5, 16), sometimes(rng, 0.5)
    page_size = one_of(rng, 1, 3, 16, 48) if sometimes(rng) else None
    longest = one_of(rng, 3, 20, 40, 70, 150, 300 if page_size or dim > 64 else 600)
    lengths = [
        one_of(rng, 0, -1, longest, *rng.integers(longest, size=7).tolist()) for _ in range(batch)
    ]
    # A page table reaches the schedule for large caches at no cost.
    capacity = longest + append * (tokens or 1) + one_of(rng, 0, 0, 5, 9000 if page_size else 1)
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


def random_layouts(rng, case):
    layouts = {name: any_layout(rng, name in CACHES and "k" in case.arrays) for name in case.arrays}
    if sometimes(rng, 0.6):
        layouts |= {name: aligned_layout(rng) for name in CACHES}
    layouts["out"] = any_layout(rng, writable=True)
    if sometimes(rng):
        # The fastest kernels need every array to suit them.
        layouts = {name: layouts[name] for name in CACHES}
    note(f"{case} in {layouts}")
    return layouts


@each_dtype
@pytest.mark.parametrize("cache_dtype", [None, F8, I8], ids=str)
@given(source=rngs)
def test_decode_attention(backend, dtype, cache_dtype, source):
    if not backend.holds(cache_dtype or dtype):
        pytest.skip(f"the framework has no {cache_dtype}")
    case = random_case(source, dtype, cache_dtype or dtype)
    case.check(backend, random_layouts(source, case))


@given(source=rngs)
def test_expanded_caches_lengths_and_tables(backend, source):
    case = typical_case(
        source,
        [one_of(source, 9, 70)] * 3,
        dim=one_of(source, 5, 64),
        dtype=one_of(source, *Q_DTYPES),
        poisoned=False,
        **one_of(source, {}, {"page_size": 3}, {"beams": True}),
    )
    case = case.but(**{name: expanded(source, values) for name, values in case.arrays.items()})
    case.check(backend, random_layouts(source, case))


@each_dtype
@given(source=rngs)
def test_merge_attention(backend, dtype, source):
    rows = [one_of(source, 1, 2, 3, 5, 9) for _ in range(source.integers(4))]
    shape = (one_of(source, 1, 2, 3, 8, 33, 70), *rows, one_of(source, 1, 3, 64, 80, 128, 301))
    outs = size_one(source, shape, dtype)
    lses = size_one(source, shape[:-1], F32, unit=one_of(source, 1, 0.02))
    lses += one_of(source, 0, 0, 900, -900)
    empty = source.random(lses.shape) < one_of(source, 0, 0.3, 0.9)
    outs[empty], lses[empty] = np.nan, -np.inf
    if not empty.any() and sometimes(source):
        outs, lses = expanded(source, outs), expanded(source, lses)
    inputs = [Placed(backend, values, any_layout(source)) for values in (outs, lses)]
    results = wf.merge_attention(*(placed.array for placed in inputs))

    assert all(map(backend.owns, results))
    out, lse = map(backend.read, results)
    assert (out.dtype, lse.dtype) == (dtype, F32)
    exact_out, exact_lse = oracle.merge_attention(outs, lses)
    assert_estimated(out, exact_out, f"out of {dtype}{list(shape)}")
    assert_matches(lse, *exact_lse, f"lse of {dtype}{list(shape)}")
    for placed in inputs:
        placed.assert_unchanged()
