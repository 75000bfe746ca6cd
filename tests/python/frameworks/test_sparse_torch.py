"""A sparse matrix under PyTorch's compilers and modes."""

import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import warpfuse as wf
from frameworks.sparse_cases import SHAPE, expected_gradients, integers, sample
from support.backends import on_torch
from support.dtypes import F32

torch = pytest.importorskip("torch")
pytestmark = on_torch


def assert_trains(backend, rng, product, A, oracle):
    x = integers(rng, 7, 2)
    leaves = A.data.requires_grad_(), backend.array(x).requires_grad_()
    found = torch.autograd.grad((product(A, leaves[1]) ** 2).sum(), leaves)
    for pair in zip(map(backend.read, found), expected_gradients(oracle, x), strict=True):
        assert_array_equal(*pair)


@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])
def test_a_closed_over_matrix_is_planned_while_compiling(backend, rng, planned, compiler):
    A, oracle = sample(backend.array, rng, format="csr")
    compiled = torch.compile(lambda x: (x.T @ A.H).T, backend=compiler, fullgraph=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for _ in range(2):
            assert_trains(backend, rng, lambda _, x: compiled(x), A, oracle)
            assert planned == [False, True]
            A.data.detach().mul_(2)
            oracle.data *= 2


def test_a_compiled_product_keeps_its_operands_order(backend):
    A = wf.sparse.fromdense(backend.array([[0, 1], [0, 0]], F32))

    def products(x):
        return torch.stack([A @ x, torch.matmul(A, x), x @ A, torch.matmul(x, A), x.matmul(A)])

    for function in (products, torch.compile(products, backend="eager", fullgraph=True)):
        assert function(backend.array([2, 3], F32)).tolist() == 2 * [[3, 0]] + 3 * [[0, 2]]


def test_one_graph_serves_matrices_of_any_pattern(backend, rng, planned):
    from torch.fx.experimental import _config

    compiled = torch.compile(lambda A, x: A @ x, backend="aot_eager", fullgraph=True, dynamic=True)
    # The two plans may happen to have one length.
    with torch._dynamo.config.patch(error_on_recompile=True), _config.patch(use_duck_shape=False):
        for nnz in (12, 30, 41):
            assert_trains(backend, rng, compiled, *sample(backend.array, rng, nnz=nnz))
    assert planned == 3 * [False, True]


@pytest.mark.parametrize("transform", ["checkpoint", "vmap"])
def test_a_transform_in_a_graph_finds_the_plans(backend, rng, planned, transform):
    from torch.utils.checkpoint import checkpoint

    def product(A, x):
        if transform == "vmap":
            return torch.vmap(lambda column: A @ column, 1, 1)(x)
        return checkpoint(lambda x: A @ x, x, use_reentrant=False)

    compiled = torch.compile(product, backend="aot_eager", fullgraph=True)
    assert_trains(backend, rng, compiled, *sample(backend.array, rng))
    assert planned == [False, True]


def test_one_graph_builds_matrices_of_any_size(backend, rng):
    def product(A, x):
        return wf.sparse.coo(A.data, A.row, A.col, SHAPE) @ x

    compiled = torch.compile(product, backend="aot_eager", fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for nnz in (12, 30):
            assert_trains(backend, rng, compiled, *sample(backend.array, rng, nnz=nnz))


def test_a_matrix_is_prepared_in_a_graph_and_leaves_it(backend, rng):
    dense, x = integers(rng, *SHAPE), integers(rng, 5)

    def build(dense):
        return wf.sparse.fromdense(dense, "coo", 35).prepare(transpose=True).T

    A = torch.compile(build, backend="aot_eager", fullgraph=True)(backend.array(dense))
    assert_array_equal(backend.read(A @ backend.array(x)), x @ dense)


class Product(torch.nn.Module):
    def __init__(self, A):
        super().__init__()
        self.A = A

    def forward(self, A, x):
        return self.A.T @ (A @ x)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_holds_one_matrix_and_takes_another(backend, rng, strict):
    (held, held_oracle), (A, oracle) = (sample(backend.array, rng) for _ in range(2))
    x = integers(rng, 7, 2)
    program = torch.export.export(Product(held), (A, backend.array(x)), strict=strict)
    program.example_inputs = None
    file = io.BytesIO()
    torch.export.save(program, file)
    file.seek(0)
    found = torch.export.load(file).module()(A.with_data(3 * A.data), backend.array(x))
    assert_array_equal(backend.read(found), 3 * (held_oracle.T @ (oracle @ x)))
    assert_array_equal(backend.read(held.T.todense()), held_oracle.T.todense())


def test_make_fx_takes_indices_for_inputs(backend, rng):
    from torch.fx.experimental.proxy_tensor import make_fx

    (A, _), (B, oracle), x = *(sample(backend.array, rng) for _ in range(2)), integers(rng, 7)
    trace = make_fx(lambda x, *arrays: wf.sparse.coo(*arrays, SHAPE) @ x)
    graph = trace(backend.array(x), A.data, A.row, A.col)
    assert_array_equal(backend.read(graph(backend.array(x), B.data, B.row, B.col)), oracle @ x)


def test_a_plan_from_inference_mode_serves_training(backend, rng):
    A, oracle = sample(backend.array, rng)
    with torch.inference_mode():
        A.prepare(transpose=True)
    assert_trains(backend, rng, lambda A, x: A @ x, A, oracle)


def test_autocast_casts_as_for_a_dense_product(backend, rng):
    (A, oracle), x = sample(backend.array, rng, F32), integers(rng, 7, dtype=F32)
    with torch.autocast(backend.device, torch.bfloat16):
        found = A.with_data(A.data.requires_grad_()) @ backend.array(x)
    assert found.dtype == torch.bfloat16
    assert found.tolist() == (oracle @ x).tolist()
    assert torch.autograd.grad(found.sum(), A.data)[0].dtype == torch.float32


each_layout = pytest.mark.parametrize("layout", ["uncoalesced", "coo", "csr", "csc"])


def trainable_tensor(A, layout):
    values = A.data.requires_grad_()
    m = torch.sparse_coo_tensor(torch.stack([A.row, A.col]), values, SHAPE, check_invariants=True)
    if layout == "uncoalesced":
        return m
    return m.coalesce().to_sparse(layout=getattr(torch, f"sparse_{layout}"))


@each_layout
def test_pytorchs_own_matrices_keep_their_gradients(backend, rng, layout):
    A, oracle = sample(backend.array, rng)
    m = trainable_tensor(A, layout)
    assert_trains(backend, rng, lambda _, x: wf.sparse.asmatrix(m) @ x, A, oracle)
    on_host = wf.sparse.asmatrix(m.detach(), like=np.zeros(0))
    assert_array_equal(on_host.todense(), oracle.todense())


@each_layout
def test_pytorchs_own_matrices_train_when_compiled(backend, rng, layout):
    A, oracle = sample(backend.array, rng)
    B = wf.sparse.asmatrix(trainable_tensor(A, layout))
    compiled = torch.compile(lambda x: B @ x, backend="aot_eager", fullgraph=True)
    assert_trains(backend, rng, lambda _, x: compiled(x), A, oracle)


@each_layout
def test_a_compiled_product_follows_the_values_of_pytorchs_own_matrix(backend, rng, layout):
    A, oracle = sample(backend.array, rng)
    m, x = trainable_tensor(A, layout).detach(), integers(rng, 7, 2)
    B = wf.sparse.asmatrix(m)
    compiled = torch.compile(lambda x: B @ x, backend="aot_eager", fullgraph=True)
    for factor in (1, 2):
        (m._values() if m.is_sparse else m.values()).mul_(factor)
        assert_array_equal(backend.read(compiled(backend.array(x))), factor * (oracle @ x))
