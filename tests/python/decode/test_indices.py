"""Lengths, tables and rotary positions that are out of range.

The CPU refuses them, and so does the GPU under WARPFUSE_CHECK. Otherwise the GPU skips the row,
reads a key of zeros or takes the nearest position, as the oracle does.
"""

import numpy as np
import pytest

from decode.cases import assert_refused, each_kernel, each_schedule, typical_case, wild_indices
from decode.paddle_cases import paddle_case
from support.backends import only_on
from support.dtypes import I32, I64, INTEGERS
from support.layouts import PACKED, Layout

unchecked_gpu = only_on("torch-cuda")
each_index_dtype = pytest.mark.parametrize("index_dtype", INTEGERS, ids=str)
each_layout = pytest.mark.parametrize(
    "layout", [PACKED, Layout(order=(1, 0), steps=(-2,))], ids=["packed", "strided"]
)


@pytest.fixture
def checked(backend, monkeypatch):
    monkeypatch.setenv("WARPFUSE_CHECK", "1" if backend.on_gpu else "0")
    return backend


def assert_index_refused(backend, case, name, layout, *mentions):
    case = case.but(out=np.ones_like(case["q"]))
    assert_refused(backend, case, IndexError, *map(str, mentions), layouts={name: layout})


@each_layout
@pytest.mark.parametrize("placement", [{}, {"page_size": 4}, {"beams": True}], ids=str)
@pytest.mark.parametrize(("tokens", "append"), [(None, False), (None, True), (3, True)])
def test_the_longest_length_and_longer(checked, rng, layout, placement, tokens, append):
    longest = 12 - append * (tokens or 1)
    options = {"tokens": tokens, "append": append, "index_dtype": I64, **placement}
    case = typical_case(rng, [3, -1, longest], dim=8, **options)
    case.check(checked, {"lengths": layout})
    for length in (longest + 1, 2**32 + 1, 2**63 - 1):
        case["lengths"][2] = length
        assert_index_refused(checked, case, "lengths", layout, "lengths", length, "row 2", longest)


@each_layout
@each_index_dtype
@pytest.mark.parametrize("name", ["page_table", "beam_table"])
def test_a_bad_entry_that_is_used(checked, rng, layout, index_dtype, name):
    """The entries that are not used are bad already."""
    paged = name == "page_table"
    options = {"page_size": 4} if paged else {"beams": True}
    case = typical_case(rng, [3, 8], dim=8, append=True, index_dtype=index_dtype, **options)
    case.check(checked, {name: layout})
    # The last page is used only to append.
    for column in (0, 2 if paged else 7):
        for entry in (-1, len(case["k_cache"]), 2 ** (8 * index_dtype.itemsize - 2)):
            table = case[name].copy()
            table[1, column] = entry
            mentions = (name, entry, "row 1", f"column {column}")
            assert_index_refused(checked, case.but(**{name: table}), name, layout, *mentions)


@each_schedule
def test_pages_before_the_window_may_have_been_freed(checked, rng, schedule):
    options = schedule | {"page_size": 16}
    case = typical_case(rng, [100], window=36, **options)
    case["page_table"][0, :4] = -1
    case.check(checked)
    assert_refused(checked, case.but(window=37), IndexError, "page_table", "column 3")


@each_layout
@pytest.mark.parametrize("append", [False, True])
def test_a_position_outside_the_rotary_tables(checked, rng, layout, append):
    """The tables end at the last position that is needed, and the first query is at slot 0."""
    lengths = [0, -1, 5] if append else [2, -1, 7]
    case = typical_case(rng, lengths, dim=8, tokens=2, append=append, pairs=4)
    case.but(position_offset=np.array([5, -99, -5], I32)).check(checked)
    for offset, position in [(1, 7), (-1, -1), (np.array([6, 0, 0], I64), 7)]:
        bad = case.but(position_offset=offset)
        assert_index_refused(checked, bad, "position_offset", layout, "rotary", position, 6)
    for offset in (2**32, 2**63 - 1, -(2**63)):
        assert_refused(checked, case.but(position_offset=offset), IndexError, "rotary")


def test_paddles_time_step_past_the_cache_or_the_mask(checked, rng):
    case = paddle_case(rng, [5, 9], dim=8, mask_heads=1)
    case.check(checked)
    short_mask = case.but(src_mask=case["src_mask"][..., :9])
    assert_refused(checked, short_mask, IndexError, "sequence_lengths", "row 1", "src_mask")
    case["sequence_lengths"][0] = 10
    assert_refused(checked, case, IndexError, "sequence_lengths", "10", "row 0", "cache_kv")


@pytest.mark.parametrize("entry", [-1, 2])
def test_a_beam_that_paddles_sequence_lacks(checked, rng, entry):
    case = paddle_case(rng, [6] * 4, dim=8, beam_width=2)
    case.check(checked)
    case["beam_cache_offset"][1, 0, 5] = entry
    assert_refused(checked, case, IndexError, "beam_cache_offset", str(entry), "row 2", "column 5")


@unchecked_gpu
@each_schedule
@each_index_dtype
@pytest.mark.parametrize("append", [False, True])
def test_a_row_that_is_too_long_is_skipped(backend, rng, schedule, index_dtype, append):
    options = {"tokens": 2, "append": append, "index_dtype": index_dtype, "pairs": 8, **schedule}
    case = typical_case(rng, [70] * 8, poisoned=False, **options)
    case["lengths"][1] = case.step.capacity + 1 - 2 * append
    case["lengths"][2:-1] = wild_indices(rng, 5, index_dtype)
    out, lse, *_ = case.check(backend)
    assert not out[1:-1].any()
    assert (lse[1:-1] == -np.inf).all()


@unchecked_gpu
@each_kernel
@each_index_dtype
@pytest.mark.parametrize(
    "placement",
    [{"page_size": 16}, {"page_size": 16, "capacity": 2**16}, {"page_size": 3}, {"beams": True}],
    ids=str,
)
def test_a_bad_entry_reads_zeros_and_drops_the_append(backend, rng, dtypes, index_dtype, placement):
    options = {"tokens": 4, "append": True, "index_dtype": index_dtype, **placement}
    case = typical_case(rng, [94, 94, 30], (4, 2), 64, *dtypes, poisoned=False, **options)
    table = case["beam_table" if "beams" in placement else "page_table"]
    table[0, ::2] = wild_indices(rng, table[0, ::2].shape, index_dtype)
    table[1] = len(case["k_cache"])
    case.check(backend)


@unchecked_gpu
def test_a_pool_of_no_pages_reads_zeros(backend, rng):
    case = typical_case(rng, [40, 3], page_size=16, append=True)
    out, *_ = case.but(k_cache=case["k_cache"][:0], v_cache=case["v_cache"][:0]).check(backend)
    assert not out.any()


@unchecked_gpu
def test_a_position_outside_the_tables_takes_the_nearest(backend, rng):
    case = typical_case(rng, [20] * 6, tokens=3, append=True, pairs=32)
    offsets = np.array([1, -21, 2**32, -(2**32), 2**63 - 1, -(2**63)], I64)
    for offset in (offsets, 2, -(2**40)):
        case.but(position_offset=offset).check(backend)


@unchecked_gpu
def test_paddles_bad_time_steps_and_beams(backend, rng):
    options = {"beam_width": 3, "mask_heads": 1, "mask_columns": 45, "smooth": True}
    case = paddle_case(rng, [40] * 6, slots=50, **options)
    case["sequence_lengths"][3:, 0] = [45, 50, 2**31 - 1]
    case["beam_cache_offset"][0, :, ::3] = [[3], [-1], [2**30]]
    out, _ = case.check(backend)
    assert not out[3:].any()
