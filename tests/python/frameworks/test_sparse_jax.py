"""A sparse matrix under `jit`: closed over, passed in, or built there."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import warpfuse as wf
from frameworks import dense_matrices
from frameworks.drivers import load_driver, on_jax
from frameworks.sparse_cases import SHAPE, expected_gradients, integers, sample
from support.dtypes import F32, I32

jax = pytest.importorskip("jax")


def loss(A, x):
    return ((A @ x) ** 2).sum()


@on_jax
def test_no_tracer_stays_in_a_matrix(driver, rng, planned):
    (A, oracle), x = sample(driver.array, rng), integers(rng, 5)

    def steps(x):
        return jax.lax.scan(lambda x, _: (A @ (A.T @ x), None), x, length=2)[0]

    with jax.checking_leaks():
        found = jax.jit(steps)(driver.array(x))
    assert_array_equal(found, oracle @ (oracle.T @ (oracle @ (oracle.T @ x))))
    assert_array_equal(A.T @ driver.array(x), oracle.T @ x)
    assert planned == [False, True]


@on_jax
def test_one_trace_serves_similar_matrices_and_plans_nothing(driver, rng):
    traces = []

    @jax.jit
    def gradients(A, x):
        traces.append(A.shape)
        return jax.grad(loss, (0, 1), allow_int=True)(A, x)

    _, first = sample(driver.array, rng)
    for order in (rng.permutation(12), rng.permutation(12)):
        entries = first.data, first.row[order], first.col[order]
        A = wf.sparse.coo(*map(driver.array, entries), SHAPE)
        oracle = dense_matrices.coo(*entries, SHAPE)
        x = integers(rng, 7, 2)
        of_matrix, of_x = gradients(A, driver.array(x))
        for pair in zip((of_matrix.data, of_x), expected_gradients(oracle, x), strict=True):
            assert_array_equal(*pair)
    assert traces == [SHAPE]
    text = str(jax.make_jaxpr(gradients)(A, driver.array(x)))
    assert "sparse_plan" not in text
    assert len(jax.tree.leaves(A)) == 5


@on_jax
def test_a_matrix_built_in_a_trace_leaves_it(driver, rng):
    dense, x = integers(rng, *SHAPE), integers(rng, 5)
    A = jax.jit(lambda m: wf.sparse.fromdense(m, "coo", 35))(driver.array(dense))
    assert_array_equal(A.T @ driver.array(x), x @ dense)
    assert_array_equal(A.prepare(transpose=True).T @ driver.array(x), x @ dense)
    assert A.plan_bytes > 0


@on_jax
def test_preparing_a_traced_matrix_leaves_the_original_alone(driver, rng):
    dense, x = integers(rng, *SHAPE), integers(rng, 5)

    def twice(dense, x):
        A = wf.sparse.fromdense(dense, nnz=35)
        return jax.jit(lambda x: A.prepare(transpose=True).T @ x)(x) + A.T @ x

    with jax.checking_leaks():
        assert_array_equal(jax.jit(twice)(*map(driver.array, (dense, x))), 2 * x @ dense)


@on_jax
def test_a_matrix_is_carried_through_a_loop(driver, rng):
    A, oracle = sample(driver.array, rng)
    doubled = jax.lax.fori_loop(0, 3, lambda _, A: A.with_data(2 * A.data), A.T)
    assert_array_equal(doubled.todense(), 8 * oracle.T.todense())


@on_jax
def test_each_shard_multiplies_by_the_whole_matrix(driver, rng):
    (A, oracle), x = sample(driver.array, rng), integers(rng, 2, 5)
    mesh, split = jax.sharding.Mesh([driver.device], "i"), jax.sharding.PartitionSpec("i")
    sharded = jax.shard_map(lambda x: x @ A, mesh=mesh, in_specs=split, out_specs=split)
    assert_array_equal(jax.jit(sharded)(driver.array(x)), x @ oracle)
    assert_array_equal(driver.array(x) @ A, x @ oracle)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_results_have_32_bits_without_x64(device, rng):
    driver = load_driver(f"jax-{device}")
    dense, x = integers(rng, *SHAPE, dtype=F32), integers(rng, 7, dtype=I32)
    A = wf.sparse.fromdense(driver.array(dense), index_dtype="int64")
    found = A @ driver.array(x)
    assert (A.indices.dtype, found.dtype) == (I32, F32)
    assert_array_equal(found, dense @ x)


@on_jax
@pytest.mark.parametrize("kind", ["BCOO", "BCSR", "CSR", "CSC", "COO"])
def test_jaxs_own_matrices_keep_their_padding_and_gradients(driver, rng, kind):
    sparse = pytest.importorskip("jax.experimental.sparse")
    dense, x = integers(rng, *SHAPE), integers(rng, 7)
    with jax.default_device(jax.devices("cpu")[0]):  # on a GPU, JAX does not write its padding
        m = getattr(sparse, kind).fromdense(jax.numpy.asarray(dense), nse=40)
    m = jax.tree.map(lambda leaf: driver.array(np.array(leaf)), m)

    def total(m):
        return (wf.sparse.asmatrix(m) @ driver.array(x)).sum()

    assert_array_equal(wf.sparse.asmatrix(m).todense(), dense)
    assert jax.jit(total)(m) == (dense @ x).sum()
    gradient = jax.grad(total, allow_int=True)(m).data
    assert_array_equal(gradient @ m.data, (dense @ x).sum())
