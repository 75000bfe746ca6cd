"""Sizes on both sides of each point where a back end changes kernel, tile or schedule.

A GPU gives a few short rows a block or a cluster for each KV head. It splits a large capacity, or
many rows, evenly by their lengths and then merges.
"""

import itertools

import numpy as np
import pytest

from decode.cases import (
    CACHES,
    EVEN_SPLIT,
    KERNELS,
    SLOTS_BEFORE_HEADS,
    census_case,
    each_kernel,
    each_schedule,
    name_of,
    size_one,
    typical_case,
)
from decode.paddle_cases import paddle_case
from support import data
from support.backends import once_on_each_device
from support.dtypes import BF16, F8, F16, F32, I8, I64
from support.layouts import OFFSET, PADDED, STEPPED, Layout

pytestmark = once_on_each_device

OTHER_DTYPES = [(F16, F8), (BF16, I8), (F32, F8), (F32, I8)]


def around(*sizes):
    return [size + step for size in sizes for step in (-1, 0, 1)]


@each_kernel
def test_head_sizes(backend, rng, dtypes):
    """Every size in f16; in the rest, those at which a pack or a kernel ends."""
    edges = [*around(2, 8, 16, 64, 128), 4, 24, 40, 48, 72, 80, 96, 112, 144, 192, 240, 255, 256]
    for dim in range(1, 257) if dtypes == (F16, F16) else edges:
        typical_case(rng, [37, 4], (3, 1), dim, *dtypes, append=True, pairs=dim // 2).check(backend)


@each_schedule
@pytest.mark.parametrize("dtypes", KERNELS + OTHER_DTYPES, ids=name_of)
def test_each_head_size_with_each_tile_of_queries(backend, rng, dtypes, schedule):
    """Queries that are only copied, a usual step, and a call that only a general kernel takes."""
    calls = [{}, {"append": True, "pairs": 32}, {"append": True, "softcap": 30.0}]
    for dim, group, options in itertools.product([64, 128, 256], [4, 16, 32], calls):
        typical_case(rng, [150, 21], (group, 1), dim, *dtypes, **options, **schedule).check(backend)


@each_kernel
@pytest.mark.parametrize("style", ["halves", "interleaved"])
def test_rotary_widths(backend, rng, dtypes, style):
    """A GPU rotates eight channels at once, if they are a whole pack of what rotates."""
    for dim, pairs in [(64, 4), (64, 8), (80, 12), (96, 48), (128, 16), (128, 64), (256, 128)]:
        options = {"tokens": 3, "append": True, "pairs": pairs, "rotary_style": style}
        case = typical_case(rng, [20, 3], (6, 2), dim, *dtypes, **options)
        for angles in (F32, F16, BF16):
            case.but(cos=case["cos"].astype(angles), sin=case["sin"].astype(angles)).check(backend)


@each_kernel
@each_schedule
def test_queries_for_each_kv_head(backend, rng, dtypes, schedule):
    shapes = [(None, group) for group in (1, 2, 5, *around(8, 16, 32), 64, 71, 128, 130)]
    shapes += [(2, 4), (3, 3), (4, 4), (5, 7), (8, 1), (11, 3), (15, 1), (16, 1), (16, 2), (16, 9)]
    for place, (tokens, group) in enumerate(shapes):
        options = {"tokens": tokens, "append": place % 3 > 0, "pairs": 8, **schedule}
        typical_case(rng, [70, 2, 31], (2 * group, 2), 32, *dtypes, **options).check(backend)


@each_kernel
@each_schedule
@pytest.mark.parametrize("append", [False, True])
def test_every_short_length(backend, rng, dtypes, schedule, append):
    for lengths in np.arange(-2, 134).reshape(-1, 8):
        typical_case(rng, lengths, (2, 1), 16, *dtypes, append=append, **schedule).check(backend)


@each_schedule
@pytest.mark.parametrize("append", [False, True])
@pytest.mark.parametrize("tokens", [2, 7, 16])
def test_new_tokens_that_straddle_tiles_and_pages(backend, rng, schedule, append, tokens):
    for lengths in np.array([*range(36), *range(48, 68), *range(112, 128)]).reshape(-1, 8):
        options = {"tokens": tokens, "append": append, "pairs": 4, **schedule}
        typical_case(rng, lengths, (2, 1), 16, **options).check(backend)


@each_kernel
@pytest.mark.parametrize("edge", [256, 512, 1024, 2048, 4096, 8192])
def test_one_row_that_fills_its_cache(backend, rng, dtypes, edge):
    for length, append in zip(around(edge), [True, False, True], strict=True):
        typical_case(rng, [length], (4, 1), 32, *dtypes, append=append).check(backend)
        census_case(rng, [length], (1, 1), 16, *dtypes).check(backend)


@each_kernel
@pytest.mark.parametrize(
    ("lengths", "heads", "dim", "options"),
    [
        ([40001], (8, 1), 64, {"append": True}),
        ([9000, 17, -1, 0, 4097], (4, 1), 128, {"page_size": 256}),
        ([5, 6143], (8, 2), 256, {"page_size": 48, "append": True}),
        ([1500, 16385, 333], (5, 1), 40, {"append": True, "tokens": 4}),
        ([1024] * 4, (16, 4), 128, {"append": True, "pairs": 64}),
    ],
    ids=lambda value: str(value) if isinstance(value, list) else "",
)
def test_long_rows(backend, rng, dtypes, lengths, heads, dim, options):
    typical_case(rng, lengths, heads, dim, *dtypes, **options).check(backend)


@each_kernel
@pytest.mark.parametrize("window", [None, 1000])
def test_every_key_of_ragged_rows_counts_once(backend, rng, dtypes, window):
    for lengths in ([30011], [16, 16384, 0, 255, 7001, -5, 1], rng.integers(2500, size=40)):
        census_case(rng, lengths, (2, 1), 16, *dtypes, page_size=48, window=window).check(backend)
    census_case(rng, [5000, 2047, 4096], (40, 1), 16, *dtypes, window=window).check(backend)


@pytest.mark.parametrize("dtypes", [(BF16, BF16), (F32, F32), (F16, F8)], ids=name_of)
@pytest.mark.parametrize("batch", [16, *around(32), 67, 133, 300, 1025, 2100])
def test_many_rows(backend, rng, dtypes, batch):
    for kv_heads, options in [(1, {"append": True}), (3, {"page_size": 16, "capacity": 4096})]:
        lengths = rng.integers(-3, 40, batch)
        lengths[rng.integers(batch, size=3)] = [100, 129, 700 if "page_size" in options else 64]
        if batch < 1000 or kv_heads == 1:
            typical_case(rng, lengths, (kv_heads, kv_heads), 16, *dtypes, **options).check(backend)


def crowded_lengths(rng, longest):
    """With four KV heads, 70 rows are more than a GPU runs at once. One row is split even so."""
    lengths = rng.integers(-3, 40, 70)
    lengths[33] = longest
    return lengths


@each_kernel
@pytest.mark.parametrize(("dim", "group"), [(128, 9), (256, 2), (24, 17)])
def test_blocks_that_take_several_rows(backend, rng, dtypes, dim, group):
    options = {"append": True, "pairs": 8, "page_size": 16, "capacity": 2**13}
    lengths = crowded_lengths(rng, 500)
    case = typical_case(rng, lengths, (4 * group, 4), dim, *dtypes, **options)
    case.check(backend, dict.fromkeys(["q", "out"], STEPPED) if dim == 24 else {})


@pytest.mark.parametrize("beams", [False, True])
def test_many_rows_of_a_large_cache(backend, rng, beams):
    lengths = crowded_lengths(rng, 2100)
    typical_case(rng, lengths, (8, 4), 8, append=True, beams=beams).check(backend)
    options = {"smooth": True, "beam_width": 2 if beams else None}
    paddle_case(rng, lengths, (8, 4), 8, BF16, **options).check(backend)


@each_schedule
@pytest.mark.parametrize("batch", [1, 40, 1100])
@pytest.mark.parametrize("append", [False, True])
def test_rows_that_are_all_or_nearly_all_empty(backend, rng, schedule, batch, append):
    schedule = schedule | {"capacity": 2**13 if schedule else 80}
    for fill, last in [(-1, -1), (0, 0), (-1, 70)]:
        lengths = [fill] * (batch - 1) + [last]
        typical_case(rng, lengths, (2, 1), 8, append=append, **schedule).check(backend)


def test_many_kv_heads(backend, rng):
    for kv_heads in (32, 133, 1100):
        typical_case(rng, [50, 3], (kv_heads, kv_heads), 8, append=True).check(backend)


@each_kernel
@pytest.mark.parametrize("page_size", [1, 3, 16, 48, 256])
def test_page_sizes(backend, rng, dtypes, page_size):
    lengths = [0, *around(page_size), 2 * page_size - 2, 600]
    for capacity, tokens, index_dtype in [(None, None, I64), (40000, 5, np.int32)]:
        options = {"capacity": capacity, "tokens": tokens, "index_dtype": index_dtype}
        case = typical_case(
            rng, lengths, (4, 2), 48, *dtypes, page_size=page_size, append=True, **options
        )
        case.check(backend, dict.fromkeys(CACHES, SLOTS_BEFORE_HEADS) if tokens else {})


@each_kernel
@pytest.mark.parametrize("capacity", [None, 40000])
def test_beams(backend, rng, dtypes, capacity):
    for tokens, append in [(None, True), (3, False)]:
        options = {"tokens": tokens, "append": append, "capacity": capacity}
        case = typical_case(rng, [900, 900, 33], (2, 1), 32, *dtypes, beams=True, **options)
        case.check(backend)


@each_kernel
@each_schedule
@pytest.mark.parametrize("dim", [64, 128, 256])
def test_caches_that_are_not_aligned(backend, rng, dtypes, schedule, dim):
    for layout in (OFFSET, PADDED, STEPPED, Layout(offset=4), Layout(order=(0, 1, 3, 2))):
        case = typical_case(rng, [131, 9], (6, 1), dim, *dtypes, append=True, **schedule)
        case.check(backend, {rng.choice(CACHES): layout})


@each_kernel
@pytest.mark.parametrize("dim", range(32, 257, 32))
def test_one_query_for_each_kv_head(backend, rng, dtypes, dim):
    """The CPU then accumulates each tile while it scores the next, of the same head or another."""
    lengths = [700, 0, 31, 64]
    typical_case(rng, lengths, (3, 3), dim, *dtypes, append=True, page_size=24).check(backend)
    mask = data.random_mask(rng, (4, 3, 700))
    mask[..., 96:200], mask[:, 1, 300:400], mask[..., 500:600] = False, False, True
    case = typical_case(rng, lengths, (3, 3), dim, *dtypes, mask=mask)
    if dtypes[1] != I8:
        case["v_cache"][~mask] = np.nan
    for layout in (Layout(), SLOTS_BEFORE_HEADS):
        case.check(backend, dict.fromkeys(CACHES, layout))


@each_kernel
@each_schedule
def test_windows(backend, rng, dtypes, schedule):
    for window, tokens in zip([1, 2, *around(16, 64), 500], itertools.cycle([None, 3, 16])):
        options = {"window": window, "tokens": tokens, "append": window % 2 == 0, **schedule}
        lengths = [window - 1, window, window + 1, 100, 700]
        typical_case(rng, lengths, (2, 1), 16, *dtypes, **options).check(backend)


@each_kernel
def test_windows_wide_enough_to_split(backend, rng, dtypes):
    for lengths, window in [([36001, 5, 33007], 33001), ([2500, 2111, *range(300)], 2100)]:
        options = {"window": window, "tokens": 2, "append": True, "page_size": 32}
        typical_case(rng, lengths, (2, 1), 16, *dtypes, **options).check(backend)
        census_case(rng, lengths[:3], (2, 1), 16, *dtypes, **options).check(backend)


@each_kernel
@pytest.mark.parametrize(
    ("lengths", "heads", "options"),
    [
        ([1300, 0, 700], (96, 48), {}),
        ([20000, 31], (4, 1), {"append": True}),
        ([3000, 1777], (6, 6), {"append": True, "tokens": 3, "window": 2500, **EVEN_SPLIT}),
        ([900, 40], (4, 2), {"softcap": 20.0, "alibi_slopes": np.full(4, 0.002)}),
    ],
    ids=["blocks", "long", "large", "general"],
)
def test_terms_that_all_queries_of_a_kv_head_share(backend, rng, dtypes, lengths, heads, options):
    """A GPU loads these for several tiles at once, and passes over tiles where they are all 0."""
    case = typical_case(rng, lengths, heads, 16, *dtypes, **options)
    token_axis = (1,) if "tokens" in options else ()
    shape = (len(lengths), *token_axis, heads[0] if heads[0] == heads[1] else 1)
    slots = options.get("capacity", case["k_cache"].shape[2])
    mask = data.random_mask(rng, (*shape, slots))
    mask[0, ..., :300], mask[0, ..., 300:650] = False, True
    bias = size_one(rng, mask.shape, dtypes[0])
    bias[0, ..., 400:600] = 0
    case.but(bias=bias).check(backend)
    if "page_size" not in options and dtypes[1] != I8:
        for name in CACHES:
            case[name][0, :, :300] = np.nan
    case.but(mask=mask, bias=bias).check(backend)
    case.but(bias=np.where(mask, 0, -np.inf).astype(F32)).check(backend)


@each_kernel
@pytest.mark.parametrize(("capacity", "window"), [(3003, 2900), (40000, None)])
def test_long_rows_with_every_term_of_the_score(backend, rng, dtypes, capacity, window):
    mask = data.random_mask(rng, (2, 1, 6, capacity))
    mask[0, :, :3, :2000] = mask[1, :, 3:, 40:] = False
    typical_case(
        rng,
        [3000, 1777],
        (6, 2),
        32,
        *dtypes,
        tokens=3,
        append=True,
        capacity=capacity,
        mask=mask,
        bias=size_one(rng, (3, 1, capacity), F32),
        alibi_slopes=rng.uniform(0, 0.002, 6),
        sinks=rng.uniform(5, 9, 6),
        softcap=20.0,
        window=window,
    ).check(backend)
