"""NaN and infinity stay where they belong, and 16-bit floats add up in float32."""

import numpy as np
import pytest

import warpfuse as wf
from sparse import oracle, patterns
from sparse.cases import ROUTES, build, densified, product, route_name, sampled, stored_for
from sparse.conversions import check_fromdense
from sparse.patterns import FORMATS
from support.backends import once_on_cpu
from support.dtypes import BF16, C64, F16, F32, F64, HALVES, INEXACT, limits
from support.tolerances import assert_matches

pytestmark = once_on_cpu

each_route = pytest.mark.parametrize("route", ROUTES, ids=route_name)
each_format = pytest.mark.parametrize("format", FORMATS)
each_width = pytest.mark.parametrize("width", [None, 3, 32])
SPECIALS = [np.nan, np.inf, -np.inf]


@each_route
@each_width
def test_special_values_stay_in_their_own_rows(backend, rng, route, width):
    """They sit at the ends of rows, where a kernel that masks by multiplying would spread them."""
    pattern = patterns.ragged(rng)
    stored = stored_for(rng, pattern, route)
    case = product(rng, stored, route, width, F32 if width else F16)
    rows = case.viewed()[0].row
    chosen = np.unique(rows)[::2]
    for number, row in enumerate(chosen):
        case.arrays["data"][np.flatnonzero(rows == row)[-(number % 2)]] = SPECIALS[number % 3]
    finite = np.isfinite(case.check(backend)).reshape(pattern.shape[0], -1).all(1)
    assert np.flatnonzero(~finite).tolist() == chosen.tolist()


@each_route
@each_width
def test_rows_of_x_that_no_entry_names_are_not_used(backend, rng, route, width):
    """Idle lanes tend to read the first or the last."""
    pattern = patterns.ragged(rng)
    pattern.col[np.isin(pattern.col, [0, 150, 300])] = 7
    case = product(rng, stored_for(rng, pattern, route), route, width)
    case.arrays["x"][[0, 150, 300]] = np.nan
    assert np.isfinite(case.check(backend)).all()


@each_route
def test_a_special_value_of_x_reaches_only_its_column_of_the_rows_that_name_it(backend, rng, route):
    case = product(rng, stored_for(rng, patterns.ragged(rng), route), route, 5, F64)
    case.arrays["x"][[3, 4, 5], [0, 2, 2]] = SPECIALS
    assert np.isfinite(case.check(backend)).all(0).tolist() == [False, True, False, True, True]


@each_route
def test_a_stored_zero_times_infinity_is_nan(backend, rng, route):
    stored = stored_for(rng, patterns.of_entries([(0, 0), (1, 1)], (3, 2)), route)
    case = product(rng, stored, route)
    case.arrays["data"][:], case.arrays["x"][0] = 0, np.inf
    assert np.isnan(case.check(backend)).tolist() == [True, False, False]


@each_route
@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("width", [None, 8])
def test_halves_add_up_in_float32(backend, rng, route, dtype, width):
    """A float16 sum of ones stops at 2,048, and a bfloat16 one at 256."""
    stored = stored_for(rng, patterns.with_lengths(rng, [1, 20_480], 9), route)
    case = product(rng, stored, route, width, dtype)
    case.arrays["data"][:] = case.arrays["x"][:] = 1
    assert (case.check(backend)[1] == 20_480).all()


@each_route
def test_float16_terms_may_pass_its_range(backend, rng, route):
    stored = stored_for(rng, patterns.of_entries([(0, 0), (0, 1), (1, 0)], (2, 2)), route)
    case = product(rng, stored, route, dtype=F16)
    case.arrays["data"][:], case.arrays["x"][:] = 1024, [1024, -1023]
    assert case.check(backend).tolist() == [1024, np.inf]


@each_route
@pytest.mark.parametrize("width", [None, 64])
def test_float32_keeps_all_its_bits(backend, rng, route, width):
    case = product(rng, patterns.banded((64, 64), [0]), route, width)
    case.arrays["data"][:], case.arrays["x"][:] = 1 + 2**-22, 1
    assert (case.check(backend) == 1 + 2**-22).all()


@pytest.mark.parametrize("route", ROUTES[:5], ids=route_name)
@pytest.mark.parametrize("dtype", [F16, BF16, F32, F64], ids=str)
def test_subnormal_sums_survive_where_no_atomics_add_them(backend, rng, route, dtype):
    stored = stored_for(rng, patterns.with_lengths(rng, [3, 0, 100], 5), route)
    case = product(rng, stored, route, dtype=dtype)
    case.arrays["data"][:], case.arrays["x"][:] = limits(dtype).smallest_subnormal, 1
    assert (case.check(backend) != 0).tolist() == [True, False, True]


@each_format
def test_sddmm_reads_only_its_own_rows_and_never_the_values(backend, rng, format):
    case = sampled(rng, patterns.ragged(rng).stored_as(format, rng), format, depth=37)
    case.arrays["data"][:] = case.arrays["u"][[0, 2], -1] = np.nan
    case.arrays["v"][5, 0] = np.inf
    spoilt = (case.pattern.row == 2) | (case.pattern.col == 5)
    np.testing.assert_array_equal(np.isfinite(case.check(backend)), ~spoilt)


@each_format
@pytest.mark.parametrize("planned", [True, False])
def test_todense_keeps_special_values_in_their_places(backend, rng, format, planned):
    pattern = patterns.of_entries([(0, 1), (1, 0), (1, 2), (1, 2), (2, 2)], (3, 3))
    case = densified(rng, pattern, format, F16, planned=planned)
    case.arrays["data"][:] = np.nan, np.inf, np.inf, -np.inf, -np.inf
    assert np.isfinite(case.check(backend)).sum() == 5


@each_format
@pytest.mark.parametrize("dtype", INEXACT, ids=str)
def test_fromdense_keeps_nan_and_subnormals_and_drops_negative_zero(backend, format, dtype):
    tiny = float(limits(dtype).smallest_subnormal)
    dense = np.array([[-0.0, np.nan, 0], [tiny, 0, -np.inf]]).astype(dtype)
    assert check_fromdense(backend, dense, format).nnz == 3


def test_fromdense_keeps_a_value_that_is_only_imaginary(backend):
    dense = np.array([[1j, complex(-0.0, -0.0), complex(0, np.nan)]], C64)
    assert check_fromdense(backend, dense, "csr").nnz == 2


@each_format
@pytest.mark.parametrize("convert", [None, "tocsr", "tocoo"])
def test_room_to_spare_changes_no_product(backend, format, convert):
    dense = np.array([[0, 0, 0], [0, 2, 3], [0, 0, 4]], F32)
    A = wf.sparse.fromdense(backend.array(dense), format, nnz=300)
    A = getattr(A, convert)() if convert else A
    x = np.array([5, 6, 7], F32)
    assert_matches(backend.read(A @ backend.array(x)), dense @ x)
    assert_matches(backend.read(A.T @ backend.array(x)), dense.T @ x)
    assert_matches(backend.read(A.T.tocsr().todense()), dense.T)


def test_the_room_past_a_csr_matrix_s_last_row_brings_in_no_nan(backend):
    A = wf.sparse.fromdense(backend.array([[0, 0], [0, 2]], F32), "csr", nnz=300)
    A = A.with_data(backend.array([2] + [np.nan] * 299, F32))
    x = backend.array([np.inf, 3], F32)
    assert backend.read(A @ x).tolist() == backend.read(A.T @ x).tolist() == [0, 6]
    assert backend.read(A.todense()).tolist() == [[0, 0], [0, 2]]


@each_format
def test_a_plan_does_not_drop_values_that_were_zero(backend, rng, format):
    pattern = patterns.uniform(rng, (9, 7), 3)
    A, x = build(backend, pattern, np.zeros(pattern.nnz, F32), format), np.ones(7, F32)
    assert not backend.read(A @ backend.array(x)).any()
    ones = np.ones(pattern.nnz, F32)
    A.data[...] = backend.array(ones)
    assert_matches(backend.read(A @ backend.array(x)), oracle.matmul(pattern, ones, x))
