"""Sizes round the places where kernels change. Sums are exact, so one lost entry shows."""

import numpy as np
import pytest

from sparse import patterns
from sparse.cases import (
    ROUTES,
    Case,
    Product,
    densified,
    product,
    route_name,
    sampled,
    stored_for,
)
from sparse.conversions import check_conversion, check_fromdense
from sparse.patterns import EDGE_LENGTHS, FORMATS
from support import data
from support.backends import once_on_each_device
from support.dtypes import BF16, C64, C128, F16, F32, F64, I32, I64, INEXACT
from support.layouts import OFFSET, PACKED, PADDED, TRANSPOSED

pytestmark = once_on_each_device

each_route = pytest.mark.parametrize("route", ROUTES, ids=route_name)
each_planned_route = pytest.mark.parametrize("route", ROUTES[:4], ids=route_name)
each_format = pytest.mark.parametrize("format", FORMATS)
each_dtype = pytest.mark.parametrize("dtype", INEXACT, ids=str)

WIDTHS = [*range(1, 10), 12, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 96, 127, 128, 129]
WIDTHS += [192, 255, 256, 257, 384, 511, 512, 513, 600]


def few_rows(rng):
    return patterns.with_lengths(rng, [0, 3, 1, 0, 0, 33, 2, 270, 8, 0], 19)


@each_dtype
@pytest.mark.parametrize("route", [ROUTES[i] for i in (0, 1, 4, 5, 6)], ids=route_name)
def test_widths(backend, rng, route, dtype):
    stored = stored_for(rng, few_rows(rng), route)
    for width in WIDTHS:
        product(rng, stored, route, width, dtype).check(backend)


@pytest.mark.parametrize("dtype", [F16, F32, C128], ids=str)
@pytest.mark.parametrize("layout", [OFFSET, PADDED, TRANSPOSED], ids=["offset", "padded", "T"])
@pytest.mark.parametrize("name", ["data", "indices", "x", "out"])
def test_one_array_that_vector_loads_cannot_take(backend, rng, name, layout, dtype):
    pattern, layouts = few_rows(rng), {"out": PACKED, name: layout}
    for width in (None, 4, 16, 128):
        product(rng, pattern, width=width, dtype=dtype, layouts=layouts).check(backend)


@each_dtype
@each_route
def test_rows_of_every_length_beside_empty_ones(backend, rng, route, dtype):
    pattern = patterns.among_empty_rows(rng, [*EDGE_LENGTHS, 10_000], 301)
    stored = stored_for(rng, pattern, route)
    for width in (None, 3, 16):
        product(rng, stored, route, width, dtype).check(backend)


@each_route
@pytest.mark.parametrize("length", [2, 7, 31, 32, 33, *EDGE_LENGTHS[:-1], 511, 1023, 1024, 1025])
def test_rows_of_one_length(backend, rng, route, length):
    """With 63 or 255 entries, every row ends just where a share does."""
    stored = stored_for(rng, patterns.with_lengths(rng, [length] * (9000 // length), 97), route)
    for width in (None, 8):
        product(rng, stored, route, width, index_dtypes=(I64, I64)).check(backend)


@each_route
@pytest.mark.parametrize(
    "lengths", [[100_000], [0, 5, *[0] * 3000, 100_000, 0, 1]], ids=["alone", "among-others"]
)
def test_a_row_of_100_000(backend, rng, route, lengths):
    stored = stored_for(rng, patterns.with_lengths(rng, lengths, 5003), route)
    for width, dtype in [(None, F32), (None, BF16), (4, F64)]:
        product(rng, stored, route, width, dtype).check(backend)


@each_route
def test_wide_products_of_rows_that_are_split(backend, rng, route):
    stored = stored_for(rng, patterns.with_lengths(rng, [2, 2100, 0, 700, 1], 40), route)
    for width, dtype in [(64, C64), (128, F32), (130, BF16), (600, F32)]:
        product(rng, stored, route, width, dtype).check(backend)


@each_route
def test_a_few_entries_in_very_many_rows(backend, rng, route):
    pattern = patterns.of_entries([(70_000, 1), (70_000, 2), (199_999, 0)], (200_003, 3))
    for width in (None, 4):
        product(rng, stored_for(rng, pattern, route), route, width).check(backend)


def scattered(rng, columns):
    pattern = patterns.uniform(rng, (700, columns), 6)
    pattern.col[[0, 1, -2, -1]] = columns - 1, 0, 0, columns - 1
    return pattern


def band_among_empty_rows():
    """So that one share of the work spans rows whose columns are far apart."""
    pattern = patterns.banded((150_000, 150_000), [-20_000, 0, 30_000])
    return pattern.select(pattern.row % 9001 == 0)


# A plan keeps 16 bits of each column if there are at most 65,536, or if they lie in a narrow band.
MANY_COLUMNS = {
    "scattered-65536": lambda rng: scattered(rng, 65_536),
    "scattered-65537": lambda rng: scattered(rng, 65_537),
    "scattered-300000": lambda rng: scattered(rng, 300_000),
    "narrow-band": lambda _: patterns.banded((70_001, 70_003), [-3, 5]),
    "widest-narrow-band": lambda _: patterns.banded((70_000, 110_000), [-16_384, 40_959]),
    "just-too-wide-a-band": lambda _: patterns.banded((70_000, 110_000), [-16_384, 40_960]),
    "band-of-65536": lambda _: patterns.banded((20_000, 90_000), [0, 65_535, 65_536]),
    "band-far-above": lambda _: patterns.banded((9000, 140_000), [126_000, 131_071]),
    "band-far-below": lambda _: patterns.banded((140_000, 70_000), [-131_073, -100_000]),
    "band-among-empty-rows": lambda _: band_among_empty_rows(),
}


@each_planned_route
@pytest.mark.parametrize("name", MANY_COLUMNS)
def test_more_columns_than_16_bits_can_name(backend, rng, name, route):
    stored = stored_for(rng, MANY_COLUMNS[name](rng), route)
    for width, index_dtype in [(None, I32), (2, I64)]:
        case = product(rng, stored, route, width, index_dtypes=(index_dtype,) * 2)
        # Small integers would too often agree at a wrong column.
        case.arrays["x"] *= rng.integers(1, 1000, case.arrays["x"].shape)
        case.check(backend)


@pytest.fixture(scope="module")
def large():
    """Past 2^21 entries a plan takes larger steps."""
    rng = np.random.default_rng(1)
    lengths = rng.integers(60, size=70_000)
    lengths[[5, 6, 40_000, -1]] = 100_000, 257, 10_000, 2000
    lengths[50_000:52_000] = 0
    pattern = patterns.with_lengths(rng, lengths, 80_000)
    assert pattern.nnz > 2**21
    return pattern


@each_route
def test_more_than_2_to_the_21_entries(backend, rng, large, route):
    stored = large.T.by_rows() if route[:2] == ("csr", "A.T") else large
    for width in (None, 4, 32) if backend.on_gpu else (None,):
        product(rng, stored, route, width).check(backend)


@each_planned_route
@pytest.mark.parametrize(("batch", "width"), [(3, 1), (3, 16), (70_000, 1), (70_000, 2)])
def test_batches_of_values(backend, rng, route, batch, width):
    """A grid's second dimension ends at 65,535."""
    lengths = [0, 2500, 3, 300] if batch == 3 else [2, 0, 1]
    stored = stored_for(rng, patterns.with_lengths(rng, lengths, 4), route)
    shapes = {"data": (batch, stored.nnz), "x": (batch, 4, width)}
    arrays = {name: data.small_integers(rng, shape, F32) for name, shape in shapes.items()}
    Product(stored, arrays, *route, layouts={"out": PACKED}, exact=True).check(backend)


@each_dtype
@each_format
def test_sddmm_depths(backend, rng, format, dtype):
    stored = few_rows(rng).stored_as(format, rng)
    for depth in WIDTHS:
        sampled(rng, stored, format, depth, dtype).check(backend)


@each_format
def test_other_operators_on_rows_of_every_length(backend, rng, format):
    pattern = patterns.among_empty_rows(rng, [*EDGE_LENGTHS, 10_000, 100_000], 301)
    stored = pattern.stored_as(format, rng)
    sampled(rng, stored, format).check(backend)
    for planned in (True, False):
        densified(rng, stored, format, F16, planned=planned).check(backend)
    densified(rng, stored.distinct(), format, C64).check(backend)


@each_format
@pytest.mark.parametrize("view", ["A", "A.T"])
@pytest.mark.parametrize(
    "shape", [(255, 256), (257, 2049), (70_000, 3), (2**20 + 1, 65_537)], ids=str
)
def test_conversions_of_many_entries(backend, rng, shape, view, format):
    """Sorting takes more passes as the indices take more bits."""
    pattern = patterns.Pattern(*(rng.integers(side, size=50_001) for side in shape), shape)
    values = np.arange(pattern.nnz, dtype=F32)
    case = Case(pattern.stored_as(format, rng), {"data": values}, format, view)
    for wanted in FORMATS:
        check_conversion(backend, case, wanted)


@each_format
@pytest.mark.parametrize(
    "shape", [(1, 300_001), (70_001, 1), (70_001, 3), (33, 4097), (513, 1024)], ids=str
)
def test_fromdense_shapes(backend, rng, shape, format):
    dense = data.small_integers(rng, shape, F32) * (rng.random(shape) < 0.2)
    count = np.count_nonzero(dense)
    check_fromdense(backend, dense, format)
    for nnz in (count // 2, count + 3000):
        check_fromdense(backend, dense, format, nnz, I64, planned=False)
