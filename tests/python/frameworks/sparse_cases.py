"""A small sparse matrix, built ahead of any transform."""

import numpy as np

import warpfuse as wf
from frameworks import dense_matrices
from support.dtypes import F64, I32

SHAPE = (5, 7)


def sample(array, rng, dtype=F64, nnz=12, format="coo"):
    """Ours, of what `array` makes of NumPy's arrays, and the oracle's. Entries repeat."""
    row, col = (rng.integers(0, length, nnz, I32) for length in SHAPE)
    data = rng.integers(1, 9, nnz).astype(dtype)
    indices = (row, col)
    if format == "csr":
        indices = col, np.searchsorted(np.sort(row), np.arange(SHAPE[0] + 1)).astype(I32)
    ours = getattr(wf.sparse, format)(*map(array, (data, *indices)), SHAPE)
    return ours, getattr(dense_matrices, format)(data, *indices, SHAPE)


def integers(rng, *shape, dtype=F64):
    """Their sums are exact."""
    return rng.integers(-4, 5, shape).astype(dtype)


def expected_gradients(oracle, x):
    """Of Σ (A @ x)², for A's values and for the matrix x."""
    twice = 2 * (oracle @ x)
    return dense_matrices.sddmm(oracle, twice, x), oracle.T @ twice
