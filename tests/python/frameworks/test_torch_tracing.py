"""PyTorch's tracers, autograd and bookkeeping must all see an operator for what it is."""

import dataclasses
import subprocess
import sys

import numpy as np
import pytest

import warpfuse as wf
from support.backends import on_torch
from support.dtypes import C64, F32
from vector.cases import OPERATORS, WITH_OUT, as_tuple, typical_case

torch = pytest.importorskip("torch")
pytestmark = on_torch


def as_function(case):
    return lambda *arrays: getattr(wf, case.name)(*arrays, **case.options)


def arrays_of(case, backend):
    return [torch.from_numpy(x.copy()).to(backend.device) for x in case.operands]


@pytest.mark.parametrize("name", OPERATORS)
def test_one_compiled_graph_serves_every_size(backend, rng, name):
    cases = [typical_case(name, rng, shape, C64) for shape in [(3, 50), (7, 31)]]
    compiled = torch.compile(
        as_function(cases[0]), backend="aot_eager", fullgraph=True, dynamic=True
    )
    with torch._dynamo.config.patch(error_on_recompile=True):
        for case in cases:
            case.verify(backend, as_tuple(compiled(*arrays_of(case, backend))))


def test_inductor_writes_complex_tensors_in_place(backend):
    @torch.compile(fullgraph=True)
    def step(z, norms):
        wf.squared_norm(wf.multiply_and_add(z, z, 1j), out=norms)

    z, norms = backend.array([1, 2j], C64), backend.array([np.nan, np.nan], F32)
    step(z, norms)
    assert (z.tolist(), norms.tolist()) == ([1 + 1j, -2 + 2j], [2, 8])


def test_a_compiled_factor_may_change(backend):
    scale = torch.compile(
        lambda x, f: wf.multiply_and_add(x, x, f), backend="aot_eager", fullgraph=True
    )
    assert [scale(backend.array([2], F32), f).item() for f in (1.0, 2.0, 3.5)] == [4, 6, 9]


def test_inductor_compiles_around_the_operators(backend):
    @torch.compile(fullgraph=True)
    def step(x, y, norms):
        wf.multiply_and_add(x, y + 1, 2.0)
        wf.squared_norm(y, out=norms)
        return wf.sum(x.T * 2, dtype=torch.float64) + wf.max_loc(x, axis=0)[1]

    x, y, norms = (backend.array(np.arange(12).reshape(3, 4), F32) for _ in range(3))
    result = step(x, y, norms)
    expected_x = 3 * np.arange(12.0).reshape(3, 4) + 2
    np.testing.assert_array_equal(backend.read(x), expected_x)
    np.testing.assert_array_equal(backend.read(norms), np.arange(12.0).reshape(3, 4) ** 2)
    np.testing.assert_array_equal(backend.read(result), 2 * expected_x.sum(0) + 2)


def test_the_first_call_of_a_process_may_be_compiled(backend):
    script = f"""
import torch, warpfuse as wf
total = torch.compile(lambda x: wf.sum(x + 1), backend="eager", fullgraph=True)
print(total(torch.ones(3, device="{backend.device}")).item())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["6.0"]


@pytest.mark.parametrize("mode", ["real", "symbolic"])
def test_make_fx_keeps_the_kernel(backend, mode):
    from torch.fx.experimental.proxy_tensor import make_fx

    graph = make_fx(lambda x: wf.cumsum(x), tracing_mode=mode)(backend.array([1, 1, 1], F32))
    assert backend.read(graph(backend.array([1, 2, 4], F32))).tolist() == [1, 3, 7]


@pytest.mark.parametrize("axis", [-1, 0, None])
@pytest.mark.parametrize("name", OPERATORS)
def test_meta_tensors_get_the_real_shapes_and_dtypes(backend, rng, name, axis):
    case = typical_case(name, rng, (3, 11), C64, axis)
    arrays = arrays_of(case, backend)
    described = as_tuple(as_function(case)(*(x.to("meta") for x in arrays)))
    real = as_tuple(as_function(case)(*arrays))
    assert [(x.shape, x.dtype) for x in described] == [(x.shape, x.dtype) for x in real]


@pytest.mark.parametrize("name", WITH_OUT)
def test_out_works_through_the_dispatcher(backend, rng, name):
    with torch.device(backend.device):  # a mode, so the direct route is closed
        case = typical_case(name, rng, (3, 11), F32)
        inputs, out = case.place(backend), case.place_output(backend)
        assert case.call(backend, inputs, out=out.array)[0] is out.array
    case.verify(backend, [out.array])


def test_forward_mode_raises_rather_than_dropping_the_tangent(backend):
    x = backend.array([1, 2], F32)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="sum: "):
        wf.sum(torch.autograd.forward_ad.make_dual(x, x.clone()))


@pytest.mark.parametrize(
    "write", [lambda x: wf.multiply_and_add(x, x, 1), lambda x: wf.cumsum(x, out=x)]
)
def test_autograd_notices_a_saved_tensor_being_overwritten(backend, write):
    saved = backend.array([1, 2], F32)
    loss = (saved * backend.array([1, 1], F32).requires_grad_()).sum()
    write(saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_mode(backend):
    with torch.inference_mode():
        x = backend.array([1, 2], F32) + 0
        assert wf.multiply_and_add(x, x, 1).tolist() == [2, 4]


def test_a_sparse_tensor_is_refused(backend):
    with pytest.raises(TypeError, match="sum: x has no strided memory"):
        wf.sum(backend.array([1, 0], F32).to_sparse())


def test_pytorch_without_the_dlpack_exchange_api(backend, rng, monkeypatch):
    from warpfuse.adapters import torch_eager

    older = dataclasses.replace(torch_eager.ADAPTER, dlpack_exchange=None)
    monkeypatch.setattr(torch_eager, "ADAPTER", older)
    case = typical_case("inner", rng, (3, 50), C64, axis=0)
    x, y = arrays_of(case, backend)
    case.verify(backend, [wf.dot(x.T.conj(), y.T)])
