"""The operators agree with the oracle over random shapes, dtypes, layouts and sets of options."""

import pytest
from hypothesis import given, note

import warpfuse as wf
from decode import oracle
from decode.cases import CACHES, Q_DTYPES, assert_estimated, each_dtype, typical_case
from decode.choices import aligned_layout, any_layout, expanded, one_of, sometimes
from decode.random_cases import Sizes, random_case, random_parts
from support.dtypes import F8, F32, I8
from support.layouts import Placed
from support.strategies import rngs
from support.tolerances import assert_matches


def small_sizes(rng):
    batch, kv_heads = one_of(rng, 1, 2, 3, 5), one_of(rng, 1, 2, 3)
    heads = kv_heads * one_of(rng, 1, 1, 2, 3, 4, 7, 9)
    dim = one_of(rng, 16, 32, 64, 80, 128, 256, *rng.integers(1, [9, 65, 257]).tolist())
    tokens = one_of(rng, None, None, None, 1, 2, 3, 5, 16)
    longest = one_of(rng, 3, 20, 40, 70, 150, 300 if dim > 64 else 600)
    return Sizes(batch, (heads, kv_heads), dim, tokens, longest)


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
    case = random_case(source, dtype, cache_dtype or dtype, small_sizes(source))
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
    outs, lses = random_parts(source, shape, dtype)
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
