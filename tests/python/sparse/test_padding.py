"""Without a plan, entries out of range are ignored, and no index leads outside an array."""

import numpy as np
import pytest

from sparse import patterns
from sparse.cases import ROUTES, densified, product, route_name
from sparse.patterns import FORMATS
from support.backends import on_gpu, once_on_cpu
from support.dtypes import BF16, C64, F32, I32, I64
from support.errors import raises
from support.layouts import Placed

each_route = pytest.mark.parametrize("route", ROUTES[4:], ids=route_name)
# Cut to 16 or to 32 bits, the last two would be in range.
each_distance = pytest.mark.parametrize(
    ("far", "index_dtype"), [(2**31 - 1, I32), (2**63 - 1, I64), (2**16 + 1, I32), (2**32 + 1, I64)]
)


def poison_padding(case):
    case.arrays["data"][~case.pattern.in_range()] = np.nan
    return case


@once_on_cpu
@each_route
@each_distance
def test_padding_brings_no_nan_into_a_product(backend, rng, route, far, index_dtype):
    pattern = patterns.ragged(rng)
    pattern.col[np.isin(pattern.col, [0, 300])] = 7
    stored = patterns.with_padding(rng, pattern, route[0], far)
    for width, dtype in [(None, F32), (3, C64), (16, BF16)]:
        case = product(rng, stored, route, width, dtype, index_dtypes=(index_dtype,) * 2)
        # Where a clamped index would land.
        case.arrays["x"][[0, -1]] = np.nan
        assert np.isfinite(poison_padding(case).check(backend)).all()


@once_on_cpu
@each_distance
@pytest.mark.parametrize("format", FORMATS)
def test_padding_brings_no_nan_into_a_dense_matrix(backend, rng, format, far, index_dtype):
    stored = patterns.with_padding(rng, patterns.uniform(rng, (9, 7), 3), format, far)
    case = densified(rng, stored, format, planned=False)
    case.index_dtypes = (index_dtype,) * 2
    assert np.isfinite(poison_padding(case).check(backend)).all()


@each_route
def test_negative_indices_do_not_wrap(backend, rng, route):
    entries = [(-1, 0)] * (route[0] == "coo") + [(0, -1), (1, 1), (1, -3)]
    result = product(rng, patterns.of_entries(entries, (3, 3)), route).check(backend)
    assert np.flatnonzero(result).tolist() == [1]


@each_route
@pytest.mark.parametrize("width", [None, 8])
def test_far_more_padding_than_entries(backend, rng, route, width):
    stored = patterns.of_entries([(0, 1), (2, 0)] + [(3, 0)] * 20_000, (3, 2))
    assert np.isfinite(poison_padding(product(rng, stored, route, width)).check(backend)).all()


SPOILT_INDPTRS = {
    "starts-late": lambda indptr, rng: np.maximum(indptr, 1),
    "negative": lambda indptr, rng: indptr - 2**30,
    "falls": lambda indptr, rng: np.append(0, indptr[:0:-1]),
    "ends-past-the-entries": lambda indptr, rng: np.append(indptr[:-1], 2**31 - 1),
    "shuffled": lambda indptr, rng: rng.permutation(indptr),
    "random-bits": lambda indptr, rng: rng.integers(-(2**31), 2**31, len(indptr)),
}
each_spoilt_indptr = pytest.mark.parametrize("fault", SPOILT_INDPTRS)


def calls_with_spoilt_indptr(backend, rng, fault):
    pattern = patterns.ragged(rng)
    indptr = SPOILT_INDPTRS[fault](pattern.indices("csr")["indptr"], rng).astype(I32)
    cases = [product(rng, pattern, route, width) for route in ROUTES[4:6] for width in (None, 16)]
    for case in [*cases, densified(rng, pattern, planned=False)]:
        inputs = case.place(backend)
        inputs["indptr"] = Placed(backend, indptr)
        yield case, inputs


@each_spoilt_indptr
def test_a_bad_indptr_is_refused_where_indices_are_checked(backend, rng, monkeypatch, fault):
    monkeypatch.setenv("WARPFUSE_CHECK", "1" if backend.on_gpu else "0")
    for case, inputs in calls_with_spoilt_indptr(backend, rng, fault):
        with raises(ValueError, r"[\w.]+", "indptr"):
            case.call(inputs)


@on_gpu
@each_spoilt_indptr
def test_a_bad_indptr_does_no_harm_on_a_gpu(backend, rng, fault):
    for case, inputs in calls_with_spoilt_indptr(backend, rng, fault):
        result = case.call(inputs)
        assert tuple(result.shape) == case.shape
        for placed in inputs.values():
            placed.assert_unchanged()


@each_route
def test_padding_is_no_error_where_indices_are_checked(backend, rng, monkeypatch, route):
    monkeypatch.setenv("WARPFUSE_CHECK", "1")
    stored = patterns.with_padding(rng, patterns.uniform(rng, (9, 7), 3), route[0], 1000)
    product(rng, stored, route).check(backend)
