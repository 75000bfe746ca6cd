"""The ways in which a server holds its caches and strings calls together."""

import numpy as np
import pytest

import warpfuse as wf
from decode.cases import CACHES, each_kernel, size_one, typical_case
from support.backends import once_on_each_device
from support.dtypes import F16, F32, I32
from support.layouts import Placed
from support.tolerances import assert_matches, assert_same_bits


@once_on_each_device
@each_kernel
@pytest.mark.parametrize("placement", [{}, {"page_size": 16}], ids=["rows", "pages"])
def test_token_by_token_writes_the_same_as_all_at_once(backend, rng, dtypes, placement):
    options = {"tokens": 6, "append": True, "pairs": 16, "poisoned": True, **placement}
    whole = typical_case(rng, [0, 13, 62], (4, 2), 32, *dtypes, **options)
    caches = {name: whole[name] for name in CACHES}
    for t in range(6):
        token = {name: whole[name][:, t] for name in "qkv"}
        _, _, *written = whole.but(**token, **caches, lengths=whole["lengths"] + t).check(backend)
        caches = dict(zip(CACHES, written, strict=True))
    for name, cache in zip(CACHES, whole.check(backend)[2:], strict=True):
        assert_same_bits(caches[name], cache, name)


@pytest.mark.parametrize("axis", range(5))
def test_both_caches_in_one_array_and_packed_tokens(backend, rng, axis):
    case = typical_case(rng, [40, 7, 21], append=True, page_size=16)
    both = Placed(backend, np.stack([case[name] for name in CACHES], axis))
    halves = [(slice(None),) * axis + (half,) for half in (0, 1)]
    qkv = backend.array(np.concatenate([case[name] for name in "qkv"], axis=1))
    views = {"q": qkv[:, :4], "k": qkv[:, 4:6], "v": qkv[:, 6:]}
    views |= {name: both.array[half] for name, half in zip(CACHES, halves, strict=True)}
    out, lse = map(backend.read, case.call(case.place(backend), **views))
    case.compare(backend, out, lse, [both.read()[half] for half in halves])


def test_one_array_as_both_caches(backend, rng):
    case = typical_case(rng, [40, 7])
    case = case.but(v_cache=case["k_cache"])
    inputs = case.place(backend)
    case.verify(backend, inputs, case.call(inputs, v_cache=inputs["k_cache"].array))


def test_rows_that_share_the_pages_of_a_prefix(backend, rng):
    case = typical_case(rng, [70, 48, 50], append=True, page_size=16)
    case["page_table"][1:, :3] = case["page_table"][0, :3]
    case.check(backend)


def test_left_padding_changes_nothing(backend, rng):
    padding = np.array([0, 19], I32)
    plain = typical_case(rng, [40, 21], dtype=F32, append=True, pairs=32, poisoned=True)
    shifted = {
        name: np.stack([np.roll(row, n, 1) for row, n in zip(plain[name], padding, strict=True)])
        for name in CACHES
    }
    mask = np.arange(41) >= padding[:, None, None]
    padded = plain.but(
        **shifted, lengths=plain["lengths"] + padding, mask=mask, position_offset=-padding
    )
    assert_matches(padded.check(backend)[0], plain.check(backend)[0], 1e-5)


def test_merged_shards_give_the_whole(backend, rng):
    """The last shard of a short row is empty. Sinks would count once for each, so one has them."""
    sinks = size_one(rng, (4,), F16)
    whole = typical_case(rng, [150, 70, 3, 0], dtype=F32, pairs=32, sinks=sinks)
    parts = []
    for start in range(0, 150, 50):
        lengths = np.clip(whole["lengths"] - start, 0, 50)
        shard = whole.but(
            **{name: whole[name][:, :, start : start + 50] for name in CACHES},
            lengths=lengths,
            position_offset=whole["lengths"] - lengths,
            sinks=None if start else sinks,
        )
        parts.append(shard.check(backend)[:2])
    stacked = (backend.array(np.stack(results)) for results in zip(*parts, strict=True))
    for merged, expected in zip(wf.merge_attention(*stacked), whole.check(backend), strict=False):
        assert_matches(backend.read(merged), expected, 2e-5)
