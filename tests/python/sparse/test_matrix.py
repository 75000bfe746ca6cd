"""What a matrix holds and shares, and how it comes from other libraries' matrices."""

import gc

import numpy as np
import pytest

import warpfuse as wf
from frameworks.drivers import on_jax
from sparse import oracle, patterns
from sparse.cases import build
from sparse.conversions import arrays_of
from sparse.patterns import FORMATS
from support import data
from support.backends import on_torch, only_on
from support.dtypes import C64, F32, F64
from support.errors import raises
from support.layouts import poison_free_memory
from support.tolerances import assert_matches

each_format = pytest.mark.parametrize("format", FORMATS)
PATTERN = patterns.uniform(np.random.default_rng(0), (13, 9), 3)


def values_for(rng, dtype=F32):
    return data.small_integers(rng, (PATTERN.nnz,), dtype)


def assert_acts_as(backend, A, dense):
    """`backend` may be a driver."""
    assert A.shape == dense.shape
    x, y = (np.arange(1, side + 1, dtype=F32) for side in dense.shape[::-1])
    assert_matches(backend.read(A @ backend.array(x)), dense @ x)
    assert_matches(backend.read(A.T @ backend.array(y)), dense.T @ y)
    assert_matches(backend.read(A.todense()), dense)


@each_format
def test_a_matrix_holds_the_caller_s_arrays(backend, rng, format):
    arrays = [backend.array(x) for x in (values_for(rng, C64), *PATTERN.indices(format).values())]
    A = getattr(wf.sparse, format)(*arrays, PATTERN.shape)
    assert isinstance(A, wf.sparse.Matrix)
    assert (A.format, A.shape, A.ndim, A.nnz) == (format, (13, 9), 2, PATTERN.nnz)
    assert A.dtype == backend.dtype(C64)
    assert all(held is given for held, given in zip(arrays_of(A), arrays, strict=True))
    assert (A.T.shape, A.H.shape, A.T.T.shape, A.T.nnz) == ((9, 13), (9, 13), (13, 9), A.nnz)


@each_format
def test_views_of_views(backend, rng, format):
    values = values_for(rng, C64)
    A, dense = build(backend, PATTERN, values, format), oracle.todense(PATTERN, values)
    assert_acts_as(backend, A.T.T, dense)
    assert_acts_as(backend, A.H.H, dense)
    assert_acts_as(backend, A.T.H, dense.conj())
    assert_acts_as(backend, A.conj().T, dense.conj().T)
    assert_acts_as(backend, A.H.tocoo().T.tocsr(), dense.conj())


@each_format
def test_views_see_an_update_in_place_and_a_transposed_copy_does_not(backend, rng, format):
    old, new = values_for(rng, C64), values_for(rng, C64)
    A = build(backend, PATTERN, old, format)
    transposed, adjoint, copy = A.T, A.H, A.T.tocsr()
    assert_acts_as(backend, adjoint, oracle.todense(PATTERN.T, old.conj()))
    A.data[...] = backend.array(new)
    assert_acts_as(backend, A, oracle.todense(PATTERN, new))
    assert_acts_as(backend, transposed, oracle.todense(PATTERN.T, new))
    assert_acts_as(backend, adjoint, oracle.todense(PATTERN.T, new.conj()))
    assert_acts_as(backend, copy, oracle.todense(PATTERN.T, old))


@each_format
def test_with_data_may_change_the_dtype_and_leaves_the_original(backend, rng, format):
    stored, old, new = PATTERN.stored_as(format, rng), values_for(rng), values_for(rng, C64)
    A = build(backend, stored, old, format)
    assert A.prepare(transpose=True) is A
    assert_acts_as(backend, A.with_data(backend.array(new)), oracle.todense(stored, new))
    assert_acts_as(backend, A.H.with_data(backend.array(new)), oracle.todense(stored.T, new))
    assert_acts_as(backend, A, oracle.todense(stored, old))


@each_format
def test_a_view_outlives_its_matrix(backend, rng, format):
    values = values_for(rng)
    view = build(backend, PATTERN, values, format).T
    gc.collect(0)
    poison_free_memory(backend, [values.nbytes] * 8)
    assert_acts_as(backend, view, oracle.todense(PATTERN.T, values))


def test_the_methods_of_a_linear_operator(backend, rng):
    values = values_for(rng, C64)
    A, dense = build(backend, PATTERN, values), oracle.todense(PATTERN, values)
    for name, matrix, columns in [
        ("dot", dense, ()),
        ("matvec", dense, ()),
        ("matvec", dense, (1,)),
        ("matmat", dense, (3,)),
        ("rmatvec", dense.conj().T, ()),
        ("rmatmat", dense.conj().T, (3,)),
    ]:
        x = data.small_integers(rng, (matrix.shape[1], *columns), C64)
        assert_matches(backend.read(getattr(A, name)(backend.array(x))), matrix @ x, label=name)
    assert_matches(backend.read(A.toarray()), dense)


@pytest.fixture
def scipy_matrix(rng):
    sparse = pytest.importorskip("scipy.sparse")
    stored = PATTERN.shuffled(rng)
    return sparse.coo_array((values_for(rng, F64), (stored.row, stored.col)), stored.shape)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("format", ["csr", "coo", "csc", "bsr", "dia", "lil", "dok"])
def test_asmatrix_of_scipy_s(backend, scipy_matrix, format, kind):
    source = getattr(pytest.importorskip("scipy.sparse"), f"{format}_{kind}")(scipy_matrix)
    A = wf.sparse.asmatrix(source, like=backend.array([0], F32))
    assert backend.owns(A.data)
    assert A.dtype == backend.dtype(F64)
    assert_acts_as(backend, A, scipy_matrix.toarray())


@only_on("numpy")
def test_scipy_may_sort_its_matrix_in_place_afterwards(backend, rng):
    sparse, values = pytest.importorskip("scipy.sparse"), values_for(rng)
    source = sparse.csr_array((values.copy(), *PATTERN.indices("csr").values()), PATTERN.shape)
    A = wf.sparse.asmatrix(source)
    source.sum_duplicates()
    assert_acts_as(backend, A, oracle.todense(PATTERN, values))


def test_asmatrix_checks_what_scipy_does_not(scipy_matrix):
    source = scipy_matrix.tocsr()
    source.indices[-1] = 9
    with raises(IndexError, r"sparse\.\w+", "indices", "9"):
        wf.sparse.asmatrix(source)
    with raises(TypeError, r"sparse\.\w+", "int64"):
        wf.sparse.asmatrix(scipy_matrix.astype(np.int64))


@each_format
def test_asmatrix_moves_one_of_ours_there_and_back(backend, rng, format):
    values = values_for(rng, C64)
    A, dense = build(backend, PATTERN, values, format), oracle.todense(PATTERN.T, values.conj())
    on_host = wf.sparse.asmatrix(A.H, like=np.empty(0))
    np.testing.assert_array_equal(on_host.todense(), dense)
    assert_acts_as(backend, wf.sparse.asmatrix(on_host, like=A.data), dense)


@on_torch
@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", ["uncoalesced", "coo", "csr", "csc"])
def test_asmatrix_of_pytorch_s(backend, rng, layout):
    values = values_for(rng)
    dense = oracle.todense(PATTERN, values)
    if layout == "uncoalesced":
        places = backend.array([PATTERN.row, PATTERN.col])
        source = backend.torch.sparse_coo_tensor(places, backend.array(values), PATTERN.shape)
    else:
        source = backend.array(dense).to_sparse(layout=getattr(backend.torch, f"sparse_{layout}"))
    assert_acts_as(backend, wf.sparse.asmatrix(source), dense)
    np.testing.assert_array_equal(wf.sparse.asmatrix(source, like=dense).todense(), dense)


@only_on("cupy")
@pytest.mark.parametrize("format", ["csr", "coo", "csc"])
def test_asmatrix_of_cupy_s(backend, scipy_matrix, format):
    sparse = pytest.importorskip("cupyx.scipy.sparse")
    source = getattr(sparse, f"{format}_matrix")(scipy_matrix.asformat(format))
    assert_acts_as(backend, wf.sparse.asmatrix(source), scipy_matrix.toarray())


@on_jax
@pytest.mark.parametrize("spare", [0, 5])
@pytest.mark.parametrize("kind", ["BCOO", "BCSR", "COO", "CSR", "CSC"])
def test_asmatrix_of_jax_s(driver, rng, kind, spare):
    dense = oracle.todense(PATTERN, values_for(rng))
    maker = getattr(pytest.importorskip("jax.experimental.sparse"), kind)
    # On a GPU, JAX would leave the spare room to cuSPARSE.
    with driver.jax.default_device(driver.jax.devices("cpu")[0]):
        source = maker.fromdense(driver.xp.asarray(dense), nse=np.count_nonzero(dense) + spare)
    assert_acts_as(driver, wf.sparse.asmatrix(driver.jax.device_put(source, driver.device)), dense)


def test_asmatrix_like_an_array_of_a_framework_with_gradients(driver, scipy_matrix):
    A = wf.sparse.asmatrix(scipy_matrix, like=driver.array([0], F32))
    assert_acts_as(driver, A, scipy_matrix.toarray())
