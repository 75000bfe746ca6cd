"""A sparse matrix as an object that outlives the transforms of both frameworks."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import warpfuse as wf
from frameworks import dense_matrices
from frameworks.catalogue import assert_close, numbers
from frameworks.sparse_cases import SHAPE, expected_gradients, integers, sample
from support.dtypes import BF16, C64, C128, F16, F32, F64, I32
from warpfuse.compat import jax_sparse


def loss(A, data, x):
    return ((A.with_data(data) @ x) ** 2).sum()


def test_a_backward_pass_plans_once_for_every_view(driver, rng, planned):
    (A, oracle), x = sample(driver.array, rng), integers(rng, 7, 2)
    assert planned == [False]
    for _ in range(2):
        gradients = driver.staged(driver.grad(lambda *arrays: loss(A, *arrays), (0, 1)))
        found = gradients(A.data, driver.array(x))
        for pair in zip(map(driver.read, found), expected_gradients(oracle, x), strict=True):
            assert_array_equal(*pair)
    y = integers(rng, 5)
    for view in (A.T, A.H, A.with_data(A.data).T):
        assert_array_equal(driver.read(view @ driver.array(y)), oracle.T @ y)
    assert planned == [False, True]


def test_the_values_gradient_needs_no_transposed_plan(driver, rng, planned):
    (A, oracle), x = sample(driver.array, rng), integers(rng, 7, 2)
    constant = driver.array(x)
    found = driver.grad(lambda data: loss(A, data, constant))(A.data)
    assert_array_equal(driver.read(found), expected_gradients(oracle, x)[0])
    assert planned == [False]


def test_an_array_on_the_left_reaches_the_matrix(driver, rng):
    (A, oracle), x = sample(driver.array, rng), integers(rng, 2, 5)
    for product in (lambda x: x @ A, driver.staged(lambda x: x @ A), driver.vmap(lambda x: x @ A)):
        assert_array_equal(driver.read(product(driver.array(x))), x @ oracle)


def test_a_matrix_goes_into_vmap_and_comes_out(driver, rng):
    (A, oracle), x = sample(driver.array, rng), integers(rng, 3, 7)
    found = driver.vmap(lambda A, x: A @ x, (None, 0))(A, driver.array(x))
    assert_array_equal(driver.read(found), x @ oracle.T)

    dense = integers(rng, 3, *SHAPE)
    each = driver.vmap(lambda m: wf.sparse.fromdense(m, nnz=35))(driver.array(dense))
    found = driver.vmap(lambda A, x: A @ x)(each, driver.array(x))
    assert_array_equal(driver.read(found), np.einsum("bij,bj->bi", dense, x))


def test_an_empty_batch_of_patterns(driver):
    indices, data = driver.array(np.zeros((0, 4), I32)), driver.array(np.ones(4))
    found = driver.vmap(lambda i: wf.sparse.coo(data, i, i, (2, 4)) @ data)(indices)
    assert tuple(found.shape) == (0, 2)


def test_indices_are_checked_under_a_gradient(driver):
    indices = driver.array(np.array([0, 2], I32))
    gradient = driver.grad(lambda x: (wf.sparse.coo(x, indices, indices, (3, 2)) @ x).sum())
    with pytest.raises(IndexError, match=r"sparse.coo: col\[1\] is 2"):
        driver.staged(gradient)(driver.array(np.ones(2)))


@pytest.mark.parametrize("nnz", [None, 5])
@pytest.mark.parametrize("format", ["csr", "coo"])
def test_only_kept_elements_get_a_gradient_from_fromdense(driver, format, nnz):
    x = driver.array(np.array([[2.0, 0], [0, 3]]))
    found = driver.grad(lambda x: wf.sparse.fromdense(x, format, nnz).data.sum())(x)
    assert found.tolist() == [[1, 0], [0, 1]]


def test_a_traced_fromdense_needs_nnz(driver):
    with pytest.raises(ValueError, match=r"sparse\.fromdense: nnz is None, but x is traced"):
        driver.vmap(wf.sparse.fromdense)(driver.array(np.ones((2, 2, 2))))


def test_values_in_padding_stay_out_of_a_conversion(driver):
    A = wf.sparse.fromdense(driver.array(np.array([[0.0, 0], [0, 3]])), nnz=3)
    ones = A.with_data(driver.array(np.ones(3)))
    for converted in (ones.tocoo(), ones.T.tocsr(), ones.T.tocsr().tocoo()):
        assert converted.todense().tolist() == [[0, 0], [0, 1]]


@pytest.mark.parametrize(("own", "other"), [(F16, F32), (F32, BF16), (C64, F64), (F32, I32)])
def test_a_gradient_has_its_operands_dtype(driver, rng, own, other):
    (A, oracle), x = sample(driver.array, rng, own), integers(rng, 7, 2, dtype=other)
    array = driver.array(x)
    found = driver.grad(lambda data: (A.with_data(data) @ array).real.sum())(A.data)
    assert found.dtype == A.dtype
    assert_array_equal(driver.read(found), dense_matrices.sddmm(oracle, np.ones((5, 2)), x))


@pytest.mark.parametrize("modes", ["fff", "rrr", "frf", "rfr"])
def test_third_derivatives_in_any_mix_of_modes(driver, rng, modes):
    A, oracle = sample(driver.array, rng, format="csr")
    places = driver.array(np.eye(35)[oracle.row * 7 + oracle.col].astype(C128))
    data, x = (driver.array(numbers(*shape)(rng, C128)) for shape in [(2, 12), (7, 2)])
    one = driver.array(1, F64)

    def ours(data, x):
        B = A.with_data(data)
        return B.H @ (B.with_data(wf.sparse.sddmm(B, B @ x, x)) @ x.conj())

    def plain(data, x):
        B = (data @ places).reshape(2, *SHAPE)
        sampled = ((B @ x) @ x.T).reshape(2, 35) @ places.T
        return B.mT.conj() @ ((sampled @ places).reshape(2, *SHAPE) @ x.conj())

    def derivative(function, mode):
        if mode == "r":
            return driver.grad(function)
        return lambda t: driver.jvp(function, (t,), (one,))[1]

    def third(layer):
        def function(t):
            return layer(data * (t + 1j), x + (2 - 1j) * t).sum().real

        for mode in modes:
            function = derivative(function, mode)
        return driver.read(driver.staged(function)(one * 0.7))

    assert_close(third(ours), third(plain))


@pytest.mark.parametrize("inner", [(0, None, None), (None, 0, None), (None, None, 0)])
@pytest.mark.parametrize("outer", [(0, None, None), (None, 0, None), (None, None, 0)])
def test_gradients_of_nested_batches_that_share_operands(driver, rng, outer, inner):
    row = rng.integers(0, 5, 6, I32)
    sizes = [[n for n, axes in ((2, outer), (3, inner)) if axes[i] == 0] for i in range(3)]
    data, x = integers(rng, *sizes[0], 6), integers(rng, *sizes[2], 7)
    col = rng.integers(0, 7, (*sizes[1], 6), I32)

    def ours(data, col, x):
        return jax_sparse.coo_spmv(data, driver.array(row), col, x, shape=SHAPE)

    def plain(data, col, x):
        in_column = driver.xp.where(col[:, None] == driver.array(np.arange(7)), x, 0).sum(-1)
        return (data * in_column) @ driver.array(np.eye(5)[row])

    def gradients(product):
        batched = driver.vmap(driver.vmap(product, inner), outer)
        of_loss = driver.grad(lambda *arrays: (batched(*arrays) ** 2).sum(), (0, 2))
        return map(driver.read, driver.staged(of_loss)(*map(driver.array, (data, col, x))))

    for pair in zip(gradients(ours), gradients(plain), strict=True):
        assert_array_equal(*pair)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_holds_arrays_and_plans_again(driver, rng, planned, duplicate):
    (A, oracle), x = sample(driver.array, rng), integers(rng, 5)
    B, turned = duplicate((A.prepare(transpose=True), A.T))
    assert planned == [False, True, False]
    assert B.row is turned.col
    assert_array_equal(driver.read(turned @ driver.array(x)), oracle.T @ x)


def test_a_bad_indptr_is_named_with_the_function_that_was_called(driver):
    data, indices = driver.array(np.ones(2)), driver.array(np.array([0, 1], I32))
    indptr = driver.array(np.array([0, 2, 1], I32))
    with pytest.raises(ValueError, match=r"^csr_spmv: x has shape \(2,\); expected 3"):
        jax_sparse.csr_spmv(data, indices, indptr, data, shape=(2, 3))
    if "cuda" not in str(driver.device):
        with pytest.raises(ValueError, match=r"^csr_spmv: indptr\[2\] is 1"):
            jax_sparse.csr_spmv(data, indices, indptr, data, shape=(2, 2))
