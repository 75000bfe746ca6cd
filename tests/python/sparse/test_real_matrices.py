"""Matrices from SuiteSparse, SNAP, Planetoid and Netlib, against SciPy."""

import numpy as np
import pytest

import warpfuse as wf
from sparse.cases import relative_bound
from sparse.conversions import arrays_of, assert_arrays
from support import data
from support.backends import once_on_cpu
from support.dtypes import C64, C128, F32, F64, widen
from support.tolerances import assert_matches
from warpfuse.compat import jax_sparse

scipy_io = pytest.importorskip("scipy.io")
scipy_sparse = pytest.importorskip("scipy.sparse")

pytestmark = once_on_cpu

NAMES = ["bcsstk16", "cora", "email-Enron", "lp_fit2d", "mbeacxc", "mhd1280b", "pubmed"]
NAMES += ["rajat01", "soc-Slashdot0902", "young1c"]


@pytest.fixture(scope="module", params=NAMES)
def entries(request, test_data):
    """In the file's order."""
    matrix = scipy_sparse.coo_array(scipy_io.mmread(test_data / f"matrices/{request.param}.mtx.gz"))
    matrix.data = matrix.data.astype(np.result_type(matrix.dtype, F64))
    return matrix


def assert_product(backend, found, reference, x):
    """`reference` is a CSR matrix of doubles."""
    found = backend.read(found)
    terms = np.diff(reference.indptr).reshape(-1, *[1] * (x.ndim - 1))
    bound = relative_bound(found.dtype, terms) * (abs(reference) @ np.abs(widen(x)))
    assert found.dtype == x.dtype
    assert_matches(found, reference @ widen(x), bound)


@pytest.mark.parametrize(("format", "single"), [("csr", True), ("coo", False)])
def test_products(backend, rng, entries, format, single):
    dtype = {F64: F32, C128: C64}[entries.dtype] if single else entries.dtype
    source = entries.asformat(format, copy=True)
    source.data = source.data.astype(dtype)
    reference = source.tocsr().astype(entries.dtype)
    A = wf.sparse.asmatrix(source, like=backend.array([0], F32))
    assert (A.format, A.shape, A.nnz) == (format, entries.shape, entries.nnz)
    for ours, theirs in [(A, reference), (A.H, reference.conj().T.tocsr())]:
        for columns in [(), (5,), (64,)] if backend.on_gpu else [(), (5,)]:
            x = data.noise(rng, (ours.shape[1], *columns), dtype)
            assert_product(backend, ours @ backend.array(x), theirs, x)
    for transpose, theirs in enumerate([reference, reference.T.tocsr()]):
        x = data.noise(rng, theirs.shape[1:], dtype)
        found = getattr(jax_sparse, f"{format}_spmv")(
            *arrays_of(A), backend.array(x), transpose=bool(transpose), shape=A.shape
        )
        assert_product(backend, found, theirs, x)


def test_conversions_sddmm_and_the_plans_sizes(backend, rng, entries):
    reference = entries.tocsr()
    A = wf.sparse.asmatrix(reference, like=backend.array([0], F32))
    index_bytes = reference.indices.nbytes + reference.indptr.nbytes
    assert A.plan_bytes <= index_bytes
    assert A.T.plan_bytes <= 2 * index_bytes

    flipped, listed = reference.T.tocsr(), reference.tocoo()
    indices = {"indices": flipped.indices, "indptr": flipped.indptr}
    assert_arrays(backend, arrays_of(A.T.tocsr()), flipped.data, indices)
    assert_arrays(
        backend, arrays_of(A.tocoo()), listed.data, {"row": listed.row, "col": listed.col}
    )

    u, v = (data.small_integers(rng, (side, 3), F32) for side in A.shape)
    found = wf.sparse.sddmm(A, backend.array(u), backend.array(v))
    assert_matches(backend.read(found), np.einsum("ek,ek->e", u[listed.row], v[listed.col]))

    if A.shape[0] * A.shape[1] < 2**23:
        dense = A.todense()
        assert_matches(backend.read(dense), reference.toarray())
        assert wf.sparse.fromdense(dense).nnz == np.count_nonzero(reference.data)
