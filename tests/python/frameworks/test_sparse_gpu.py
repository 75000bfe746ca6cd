"""A sparse matrix beside a GPU's streams, graphs and CuPy's own sparse library."""

import contextlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import warpfuse as wf
from frameworks.sparse_cases import expected_gradients, integers, sample
from support.backends import on_gpu, only_on


@contextlib.contextmanager
def capturing(backend):
    """Gives a list, to which leaving the context adds a function that replays the graph."""
    replay = []
    backend.synchronize()
    if hasattr(backend, "torch"):
        graph = backend.torch.cuda.CUDAGraph()
        with backend.torch.cuda.graph(graph):
            yield replay
        replay.append(graph.replay)
        return
    with backend.side_stream() as stream:
        stream.begin_capture()
        try:
            yield replay
        finally:
            graph = stream.end_capture()
    replay.append(graph.launch)


@on_gpu
def test_a_capture_that_would_plan_says_what_to_do(backend, rng):
    (A, oracle), x = sample(backend.array, rng), integers(rng, 5)
    array, dense = backend.array(x), A.todense()
    planning = (
        lambda: A.T @ array,
        lambda: wf.sparse.coo(A.data, A.row, A.col, A.shape),
        lambda: wf.sparse.fromdense(dense),
    )
    with capturing(backend):
        A.todense(out=dense)
        for work in planning:
            with pytest.raises(RuntimeError, match=r"capture.*prepare\(transpose=True\)"):
                work()
    found = A.prepare(transpose=True).T @ backend.array(0 * x)
    with capturing(backend) as replay:
        wf.sparse.matmul(A.T, array, out=found)
    replay[0]()
    backend.synchronize()
    assert_array_equal(backend.read(found), oracle.T @ x)


@only_on("torch-cuda")
def test_a_compiled_graph_keeps_no_plan_in_its_own_pool(backend, rng):
    torch = backend.torch
    A, oracle = sample(backend.array, rng)
    step = torch.compile(lambda x: ((A @ x) ** 2).sum(), mode="reduce-overhead", fullgraph=True)
    for _ in range(4):
        x = integers(rng, 7, 2)
        leaf = backend.array(x).requires_grad_()
        torch.compiler.cudagraph_mark_step_begin()
        step(leaf).backward()
        assert_array_equal(backend.read(leaf.grad), expected_gradients(oracle, x)[1])


@on_gpu
def test_a_plan_is_finished_before_another_stream_can_use_it(backend, rng):
    (A, oracle), x = sample(backend.array, rng), integers(rng, 5)
    array = backend.array(x)
    backend.synchronize()
    with backend.side_stream():
        backend.stall()
        A.prepare(transpose=True)
    with backend.side_stream():
        assert_array_equal(backend.read(A.T @ array), oracle.T @ x)


@only_on("cupy")
@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
def test_cupys_own_matrices_are_taken(backend, rng, format):
    host = pytest.importorskip("scipy.sparse").coo_matrix(integers(rng, 5, 7)).asformat(format)
    m = getattr(pytest.importorskip("cupyx.scipy.sparse"), f"{format}_matrix")(host)
    x = integers(rng, 2, 5)
    for A in (wf.sparse.asmatrix(m), wf.sparse.asmatrix(host, like=m.data)):
        assert_array_equal(backend.read(backend.array(x) @ A), x @ host)
    assert_array_equal(wf.sparse.asmatrix(m, like=x).todense(), host.toarray())


@only_on("cupy")
def test_cupys_solvers_take_a_matrix(backend, rng):
    linalg = pytest.importorskip("cupyx.scipy.sparse.linalg")
    dense = 4 * np.eye(30) - np.eye(30, k=1) - np.eye(30, k=-1)
    A, b = wf.sparse.fromdense(backend.array(dense)), rng.normal(size=30)
    for solver in (linalg.cg, linalg.gmres, linalg.lsmr):
        found = solver(A, backend.array(b))[0]
        assert_allclose(backend.read(found), np.linalg.solve(dense, b), atol=1e-4)
    assert_allclose(backend.read(linalg.aslinearoperator(A).H @ backend.array(b)), dense @ b)
    largest = linalg.eigsh(A, k=1, return_eigenvectors=False)
    assert_allclose(backend.read(largest), np.linalg.eigvalsh(dense)[-1:], rtol=1e-6)
