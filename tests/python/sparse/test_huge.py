"""Sizes and offsets past 2^31. On the CPU, no test holds more than 9 GB."""

import gc

import numpy as np
import pytest

import warpfuse as wf
from sparse import oracle, patterns
from sparse.cases import ROUTES, Product, build, route_name, sampled, stored_for
from sparse.conversions import arrays_of, assert_arrays
from sparse.patterns import FORMATS
from support import data
from support.backends import once_on_each_device, only_on
from support.dtypes import F16, F32, I32, I64
from support.errors import raises
from support.tolerances import assert_matches
from warpfuse.compat import jax_sparse

pytestmark = pytest.mark.huge

LIMIT = 2**31
U8 = np.dtype(np.uint8)

each_route = pytest.mark.parametrize("route", ROUTES, ids=route_name)
each_format = pytest.mark.parametrize("format", FORMATS)


@pytest.fixture(autouse=True)
def _collected():
    """A caught exception's traceback would keep one test's arrays through the next."""
    yield
    gc.collect()


def repeated(backend, value, dtype, length):
    """An array of stride 0, which takes no memory."""
    buffer = backend.array(np.array([value], dtype).view(U8))
    return backend.view(buffer, dtype, (length,), (0,), 0)


def times(backend, rng, pattern, route, x, index_dtype=I32):
    """The product of x and a matrix whose values are 2."""
    stored = stored_for(rng, pattern, route)
    case = Product(stored, {"data": np.full(stored.nnz, 2, F16)}, *route, (index_dtype,) * 2)
    inputs = case.place(backend)
    if case.planned:
        return inputs.matrix @ x
    return case.run_without_plan(*case.stored(inputs), x)


def assert_zero(backend, array):
    for extreme in (wf.min, wf.max):
        assert backend.read(extreme(array, axis=None)) == 0


@once_on_each_device
@each_route
def test_one_entry_in_the_last_of_8_600_000_columns_times_256(backend, rng, route):
    columns, last = 8_600_000, data.small_integers(rng, (256,), F16)
    x = backend.full((columns, 256), np.nan, F16)
    x[-1] = backend.array(last)
    found = times(backend, rng, patterns.of_entries([(1, columns - 1)], (2, columns)), route, x)
    assert_matches(backend.read(found), np.stack([0 * last, 2 * last]))


@once_on_each_device
@each_route
def test_the_last_row_of_a_huge_result(backend, rng, route):
    if not backend.on_gpu and route in ROUTES[5:]:
        pytest.skip("float32 sums of so many float16 results would pass 9 GB")
    rows, x = 8_600_000, data.small_integers(rng, (2, 256), F16)
    pattern = patterns.of_entries([(rows - 1, 1)], (rows, 2))
    found = times(backend, rng, pattern, route, backend.array(x))
    assert_matches(backend.read(found[-1]), 2 * x[1])
    assert_zero(backend, found[:-1])


@once_on_each_device
@pytest.mark.parametrize("route", [r for r in ROUTES if r[:2] != ("csr", "A.T")], ids=route_name)
def test_columns_past_2_to_the_31(backend, rng, route):
    if not backend.on_gpu and route == ("coo", "A.T", True):
        pytest.skip("x and the plan of the matrix as it is stored would pass 9 GB")
    x = backend.full((LIMIT + 9,), np.nan, F16)
    x[5], x[LIMIT + 5] = 1, 10
    pattern = patterns.of_entries([(0, LIMIT + 5), (0, 5), (2, LIMIT + 5)], (3, LIMIT + 9))
    assert backend.read(times(backend, rng, pattern, route, x, I64)).tolist() == [22, 0, 20]


@only_on("torch-cuda")
@pytest.mark.parametrize("route", [r for r in ROUTES if r[:2] != ("csr", "A")], ids=route_name)
def test_rows_past_2_to_the_31(backend, rng, route):
    pattern = patterns.of_entries([(LIMIT + 7, 1), (LIMIT + 8, 0)], (LIMIT + 9, 2))
    found = times(backend, rng, pattern, route, backend.array([1, 10], F16), I64)
    assert backend.read(found[-2:]).tolist() == [20, 2]
    assert_zero(backend, found[:-2])


NNZ = LIMIT + 1001
PLACES = [3, LIMIT - 1, LIMIT + 5, LIMIT + 6, LIMIT + 1000]
INDPTR = [0, 10, LIMIT + 6, LIMIT + 6, NNZ]


def marked_values(backend):
    """0, but for 1, 2, 4, 8 and 16 at PLACES."""
    values = backend.full((NNZ,), 0, F16)
    for power, place in enumerate(PLACES):
        values[place] = 2**power
    return values


@once_on_each_device
@pytest.mark.parametrize("planned", [True, False])
def test_the_values_of_more_than_2_to_the_31_entries(backend, planned):
    arrays = marked_values(backend), repeated(backend, 1, I32, NNZ), backend.array(INDPTR, I64)
    x = backend.array([np.nan, 3], F16)
    if planned:
        found = wf.sparse.csr(*arrays, (4, 2)) @ x
    else:
        found = jax_sparse.csr_spmv(*arrays, x, shape=(4, 2))
    assert backend.read(found).tolist() == [3, 18, 0, 72]


@once_on_each_device
def test_the_indices_of_more_than_2_to_the_31_entries(backend):
    indices = backend.full((NNZ,), 0, I32)
    for place in PLACES:
        indices[place] = 1
    values, x = repeated(backend, 2, F32, NNZ), backend.array([0, 3], F32)
    found = jax_sparse.csr_spmv(values, indices, backend.array(INDPTR, I64), x, shape=(4, 2))
    assert backend.read(found).tolist() == [6, 12, 0, 12]
    indices[LIMIT + 7] = 2
    with raises(IndexError, "sparse.csr", "indices", str(LIMIT + 7)):
        wf.sparse.csr(values, indices, backend.array(INDPTR, I64), (4, 2))


@once_on_each_device
@pytest.mark.parametrize("planned", [True, False])
def test_more_than_2_to_the_31_entries_in_coo(backend, planned):
    arrays = marked_values(backend), repeated(backend, 2, I32, NNZ), repeated(backend, 1, I32, NNZ)
    x = backend.array([np.nan, 3], F16)
    if planned:
        found = wf.sparse.coo(*arrays, (4, 2)) @ x
    else:
        found = jax_sparse.coo_spmv(*arrays, x, shape=(4, 2))
    assert backend.read(found).tolist() == [0, 0, 93, 0]


@once_on_each_device
def test_sddmm_at_more_than_2_to_the_31_entries(backend):
    arrays = repeated(backend, 1, F16, NNZ), repeated(backend, 1, I32, NNZ)
    A = wf.sparse.csr(*arrays, backend.array(INDPTR, I64), (4, 2))
    u, v = backend.array([[1], [0], [5], [7]], F16), backend.array([[np.nan], [3]], F16)
    found = wf.sparse.sddmm(A, u, v)
    assert (backend.read(found[:10]) == 3).all()
    assert (backend.read(found[LIMIT + 6 :]) == 21).all()
    assert_zero(backend, found[10 : LIMIT + 6])


@once_on_each_device
@each_format
def test_to_and_from_a_huge_dense_matrix(backend, format):
    rows, columns = 2**16 + 3, 2**15
    entries = [(0, 5), (rows - 2, 0), (rows - 1, 7), (rows - 1, columns - 1)]
    pattern, values = patterns.of_entries(entries, (rows, columns)), np.array([1, 2, 3, 4], F16)
    dense = build(backend, pattern, values, format).todense()
    assert_matches(backend.read(dense[-1, [7, -1]]), values[2:])
    A = wf.sparse.fromdense(dense, format)
    assert_arrays(backend, arrays_of(A), values, pattern.indices(format))


@once_on_each_device
@each_format
def test_small_arrays_whose_rows_lie_far_apart(backend, rng, format):
    # The stride fits in 32 bits; the offset of the last row does not.
    shape, stride = (5, 32), LIMIT // 4 + 64
    buffer = backend.full((F16.itemsize * (4 * stride + 96),), 0, U8)
    u, v, out = (backend.view(buffer, F16, shape, (stride, 1), 32 * i) for i in range(3))
    case = sampled(rng, patterns.banded((5, 5), [-4, 0, 1, 4]), format, 32, F16)
    u[...], v[...] = (backend.array(case.arrays[name]) for name in "uv")
    A = case.place(backend).matrix
    exact = oracle.sddmm(case.pattern, case.arrays["u"], case.arrays["v"])
    assert_matches(backend.read(wf.sparse.sddmm(A, u, v)), exact)
    exact = oracle.matmul(case.pattern, case.arrays["data"], case.arrays["v"])
    assert_matches(backend.read(wf.sparse.matmul(A, v, out=out)), exact)
