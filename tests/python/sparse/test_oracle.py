"""The oracle and the patterns themselves, against dense NumPy and a worked example."""

import numpy as np
import pytest

from sparse import oracle, patterns
from support import data
from support.dtypes import C128

WORKED = patterns.of_entries([(0, 2), (0, 0), (0, 2), (2, 1), (2, 3), (3, 0)], (3, 3))


def test_a_worked_example_with_duplicates_and_padding():
    values = np.array([1.0, 2, 3, 4, np.nan, np.nan])
    dense = oracle.todense(WORKED, values)
    assert dense.tolist() == [[2, 0, 4], [0, 0, 0], [0, 4, 0]]
    assert oracle.matmul(WORKED, values, np.array([1.0, 10, 100])).tolist() == [402, 0, 40]
    assert WORKED.indices("csr")["indptr"].tolist() == [0, 3, 3, 5]


@pytest.mark.parametrize(
    ("nnz", "expected"),
    [(2, [[2, 4], [0, 2], [0, 2, 2, 2]]), (4, [[2, 4, 5, 0], [0, 2, 1, 0], [0, 2, 2, 3]])],
)
def test_fromdense_cuts_and_pads(nnz, expected):
    values, indices = oracle.fromdense(np.array([[2.0, 0, 4], [0, 0, 0], [0, 5, 0]]), "csr", nnz)
    assert [array.tolist() for array in (values, *indices.values())] == expected


def test_products_are_those_of_the_dense_matrix(rng):
    pattern = patterns.uniform(rng, (7, 5), 3).shuffled(rng)
    values, u, v = (data.small_integers(rng, s, C128) for s in [(2, pattern.nnz), (7, 4), (5, 4)])
    dense = oracle.todense(pattern, values)
    np.testing.assert_array_equal(oracle.matmul(pattern, values, v), dense @ v)
    np.testing.assert_array_equal(oracle.rmatmul(pattern, values, u.T), u.T @ dense)
    np.testing.assert_array_equal(oracle.sddmm(pattern, u, v), (u @ v.T)[pattern.row, pattern.col])


def test_finite_differences(rng):
    z = data.noise(rng, (2, 3), C128)
    np.testing.assert_allclose(oracle.finite_differences(lambda z: np.vdot(z, z).real, z), 2 * z)
