"""A matrix serves as a linear operator in SciPy's and CuPy's solvers."""

import numpy as np
import pytest

from sparse import oracle, patterns
from sparse.cases import build
from support import data
from support.backends import only_on
from support.dtypes import C128, F64

pytestmark = only_on("numpy", "cupy")

SIDE = 60
each_dtype = pytest.mark.parametrize("dtype", [F64, C128], ids=str)


@pytest.fixture
def linalg(backend):
    return pytest.importorskip(f"{'cupyx.' if backend.on_gpu else ''}scipy.sparse.linalg")


def well_conditioned(backend, rng, dtype, *, hermitian=False, rows=SIDE):
    """Ours, in COO with duplicates, and the same matrix dense."""
    pattern = patterns.uniform(rng, (rows, SIDE), 2)
    row, col, values = pattern.row, pattern.col, data.noise(rng, (pattern.nnz,), dtype)
    if hermitian:
        row, col, values = np.r_[row, col], np.r_[col, row], np.r_[values, values.conj()]
    diagonal = np.arange(SIDE)
    pattern = patterns.Pattern(np.r_[row, diagonal], np.r_[col, diagonal], pattern.shape)
    values = np.r_[values, 40 + diagonal]
    return build(backend, pattern, values, "coo"), oracle.todense(pattern, values)


@each_dtype
@pytest.mark.parametrize("name", ["cg", "gmres", "cgs", "bicg", "bicgstab", "qmr"])
def test_linear_systems(backend, rng, linalg, name, dtype):
    if not hasattr(linalg, name):
        pytest.skip(f"{linalg.__name__} has no {name}")
    A, dense = well_conditioned(backend, rng, dtype, hermitian=name == "cg")
    b = data.noise(rng, (SIDE,), dtype)
    x, info = getattr(linalg, name)(A, backend.array(b), rtol=1e-10)
    assert info == 0
    np.testing.assert_allclose(backend.read(x), np.linalg.solve(dense, b), atol=1e-8)


def test_least_squares(backend, rng, linalg):
    A, dense = well_conditioned(backend, rng, F64, rows=2 * SIDE)
    b = data.noise(rng, (2 * SIDE,), F64)
    x = linalg.lsmr(A, backend.array(b), atol=1e-12, btol=1e-12)[0]
    np.testing.assert_allclose(backend.read(x), np.linalg.lstsq(dense, b, rcond=None)[0], atol=1e-8)


@each_dtype
def test_eigenvalues(backend, rng, linalg, dtype):
    A, dense = well_conditioned(backend, rng, dtype, hermitian=True)
    start = backend.array(data.noise(rng, (SIDE,), dtype))
    found = linalg.eigsh(linalg.aslinearoperator(A), k=3, v0=start, return_eigenvectors=False)
    np.testing.assert_allclose(np.sort(backend.read(found)), np.linalg.eigvalsh(dense)[-3:])


@each_dtype
def test_the_adjoint_of_the_wrapped_operator(backend, rng, linalg, dtype):
    A, dense = well_conditioned(backend, rng, dtype, rows=2 * SIDE)
    operator, x = linalg.aslinearoperator(A), data.noise(rng, (2 * SIDE, 3), dtype)
    assert (operator.shape, operator.dtype) == (dense.shape, dtype)
    found = backend.read(operator.H.matmat(backend.array(x)))
    np.testing.assert_allclose(found, dense.conj().T @ x, atol=1e-10)
