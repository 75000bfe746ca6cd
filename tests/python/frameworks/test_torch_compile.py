"""Gradients and batches under PyTorch's compilers, against the same calls made eagerly."""

import contextlib
import io
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

import numpy as np
import pytest

import warpfuse as wf
from frameworks.catalogue import (
    ACCUMULATING,
    INFERENCE,
    TYPICAL,
    assert_close,
    inference_examples,
    numbers,
    typical_examples,
)
from frameworks.drivers import dispatched_calls, leaves
from support.backends import on_torch, only_on
from support.dtypes import F32, F64, I64
from warpfuse.declaration import DECLARED, run

torch = pytest.importorskip("torch")


def with_gradients(function, arrays):
    """The results, and then the gradients of the first's squared magnitudes."""
    results = function(*arrays)
    loss = (results[0] * results[0].conj()).real.sum()
    return [*results, *torch.autograd.grad(loss, [x for x in arrays if x.requires_grad])]


def assert_all_close(backend, found, expected):
    for pair in zip(found, expected, strict=True):
        assert pair[0].dtype == pair[1].dtype
        assert_close(*(backend.read(x.detach()) for x in pair))


def layer(x, mask, bias, picks):
    """Most operators in one graph."""
    y = wf.softmax(x * 2, mask=mask, bias=bias, scale=0.3)
    z = wf.multiply_and_add(wf.cumsum(y), wf.correlate(x, bias), 0.5)
    peaks = wf.threshold_and_cluster(z, 0.1, 2)[0]
    spread = wf.abs_max_loc(z)[0] + wf.min(z) + wf.sum(wf.squared_norm(peaks))
    return (wf.weighted_inner(z, x, bias) + spread + wf.max(wf.take(z, picks)),)


def layer_operands(backend, rng, rows=3, length=7):
    x, bias = numbers(rows, length)(rng, F64), numbers(length)(rng, F64)
    picks = rng.integers(length, size=length + 2, dtype=I64)
    return leaves(backend, [x, rng.random((rows, length)) < 0.8, bias, picks])


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arrays):
        return self.function(*arrays)


def calls_of(example, backend, rng):
    """Forwards and backwards."""
    operands = example.operands(rng, F64)
    return dispatched_calls(lambda: with_gradients(example.run, leaves(backend, operands)))


def fresh(argument, requires_grad):
    if not isinstance(argument, torch.Tensor):
        return argument
    return argument.detach().clone().requires_grad_(requires_grad and argument.is_floating_point())


@on_torch
@typical_examples
def test_opcheck(backend, example, rng):
    for overload, arguments in calls_of(example, backend, rng).items():
        name = overload.name().removeprefix("warpfuse::")
        gradient = DECLARED[name.removesuffix("_copy")].gradient
        trained = gradient.inputs if gradient else ()
        names = [parameter.name for parameter in overload._schema.arguments]
        inputs = tuple(fresh(x, key in trained) for key, x in zip(names, arguments, strict=True))
        assert set(torch.library.opcheck(overload, inputs).values()) == {"SUCCESS"}


def forward_calls_of(example, backend, rng):
    return dispatched_calls(lambda: example.run(*map(backend.array, example.operands(rng))))


@on_torch
@inference_examples
def test_opcheck_of_operators_without_a_gradient(backend, example, rng):
    ((overload, arguments),) = forward_calls_of(example, backend, rng).items()
    # opcheck cannot compare float8 tensors.
    inputs = tuple(
        x.view(torch.int8) if getattr(x, "dtype", None) == torch.float8_e4m3fn else x
        for x in (fresh(argument, False) for argument in arguments)
    )
    assert set(torch.library.opcheck(overload, inputs).values()) == {"SUCCESS"}


def planning_calls(backend):
    """A matrix hides these from modes, since it keeps their results."""
    pattern = backend.array([1, 0], I64), backend.array([0, 2], I64)

    def plan():
        run("sparse_survey", *pattern, format="coo", shape=(2, 3))
        run("sparse_plan", *pattern, format="coo", shape=(2, 3), survey=())

    return dispatched_calls(plan)


@on_torch
def test_opcheck_of_planning(backend):
    for overload, arguments in planning_calls(backend).items():
        checks = torch.library.opcheck(overload, arguments)
        assert set(checks.values()) == {"SUCCESS"}


@only_on("torch-cpu")
def test_the_examples_reach_every_operator(backend, rng):
    reached = {op.name() for example in TYPICAL for op in calls_of(example, backend, rng)}
    reached |= {
        op.name()
        for each in INFERENCE + ACCUMULATING
        for op in forward_calls_of(each, backend, rng)
    }
    reached |= {op.name() for op in planning_calls(backend)}
    assert {name.removesuffix("_copy") for name in reached} == {f"warpfuse::{n}" for n in DECLARED}


@on_torch
def test_opcheck_of_operators_that_write(backend):
    x, y = backend.array([1, 2], F32), backend.array([3, 4], F32)
    calls = dispatched_calls(lambda: wf.softmax(wf.multiply_and_add(x, y, 2), out=y))
    assert len(calls) == 2
    for overload, arguments in calls.items():
        assert set(torch.library.opcheck(overload, arguments).values()) == {"SUCCESS"}


@on_torch
@typical_examples
def test_a_compiled_backward(backend, example, rng):
    arrays = leaves(backend, example.operands(rng))
    compiled = torch.compile(example.run, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_all_close(backend, with_gradients(compiled, arrays), with_gradients(example.run, arrays))


@on_torch
@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])
def test_one_training_graph_serves_every_size(backend, rng, compiler):
    compiled = torch.compile(layer, backend=compiler, fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for sizes in [(3, 7), (5, 12)]:
            arrays = layer_operands(backend, rng, *sizes)
            assert_all_close(
                backend, with_gradients(compiled, arrays), with_gradients(layer, arrays)
            )


@on_torch
def test_compiled_autograd_takes_an_eager_forward(backend, rng):
    operands = leaves(backend, [numbers(3, 7)(rng, F64)])
    expected = with_gradients(lambda x: [wf.softmax(x)], operands)
    loss = wf.softmax(*operands).square().sum()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager")):
        loss.backward()
    assert_all_close(backend, [operands[0].grad], expected[1:])


@on_torch
def test_a_compiled_softmax_saves_only_its_output_and_mask(backend, rng):
    x, mask, bias, _ = layer_operands(backend, rng)
    compiled = torch.compile(wf.softmax, backend="aot_eager", fullgraph=True)
    y = compiled(x, mask=mask, bias=bias)
    saved = sorted(t.data_ptr() for t in y.grad_fn.saved_tensors)
    assert saved == sorted([y.data_ptr(), mask.data_ptr()])


@on_torch
def test_a_compiled_scale_may_change(backend, rng):
    (x,) = leaves(backend, [numbers(3, 5)(rng, F64)])
    compiled = torch.compile(wf.softmax, backend="aot_eager", fullgraph=True)
    for scale in (0.3, 2.0, 0.7):
        found = with_gradients(lambda x, s=scale: [compiled(x, scale=s)], [x])
        expected = with_gradients(lambda x, s=scale: [torch.softmax(s * x, -1)], [x])
        assert_all_close(backend, found, expected)


@on_torch
def test_symbolic_shapes_are_checked_while_tracing(backend, rng):
    x, y = leaves(backend, [numbers(3, 5)(rng, F64), numbers(4)(rng, F64)])
    compiled = torch.compile(wf.dot, backend="aot_eager", fullgraph=True, dynamic=True)
    with pytest.raises(RuntimeError, match=r"dot: y has shape .*4.*does not broadcast"):
        compiled(x, y)


@on_torch
def test_sizes_may_depend_on_data(backend, rng):
    def of_positive_rows(x, bias):
        rows = x[x[:, 0] > 0]
        return (wf.sum(wf.cumsum(wf.softmax(rows, bias=bias)), axis=0),)

    arrays = leaves(backend, [numbers(6, 5)(rng, F64), numbers(5)(rng, F64)])
    compiled = torch.compile(of_positive_rows, backend="aot_eager", fullgraph=True)
    expected = with_gradients(of_positive_rows, arrays)
    assert_all_close(backend, with_gradients(compiled, arrays), expected)


@on_torch
def test_compiled_gradients_for_each_sample(backend, rng):
    arrays = [x.detach() for x in layer_operands(backend, rng)]
    each = torch.vmap(torch.func.grad(lambda *a: layer(*a)[0], (0, 2)), (0, 0, None, None))
    compiled = torch.compile(each, backend="aot_eager", fullgraph=True)
    assert_all_close(backend, compiled(*arrays), each(*arrays))


@on_torch
@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_is_saved_loaded_and_trained(backend, rng, strict):
    arrays = layer_operands(backend, rng)
    free = tuple(dict.fromkeys(range(x.ndim), torch.export.Dim.DYNAMIC) for x in arrays)
    program = torch.export.export(
        Module(layer), tuple(arrays), dynamic_shapes=(free,), strict=strict
    )
    file = io.BytesIO()
    torch.export.save(program.run_decompositions(), file)
    file.seek(0)
    loaded = torch.export.load(file).module()
    arrays = layer_operands(backend, rng, 5, 12)
    assert_all_close(backend, with_gradients(loaded, arrays), with_gradients(layer, arrays))


def captured(backend, work):
    """A CUDA graph of `work`, warmed up as PyTorch asks, and the results that it rewrites."""
    backend.synchronize()
    with backend.side_stream():
        work()
    backend.synchronize()
    return backend.capture(work)


@only_on("torch-cuda")
def test_a_cuda_graph_replays_forward_and_backward(backend, rng):
    static = layer_operands(backend, rng)
    graph, results = captured(backend, lambda: with_gradients(layer, static))
    for _ in range(2):
        arrays = layer_operands(backend, rng)
        for target, source in zip(static, arrays, strict=True):
            target.detach().copy_(source.detach())
        graph.replay()
        assert_all_close(backend, results, with_gradients(layer, arrays))


@only_on("torch-cuda")
def test_a_long_scatter_replays_in_a_cuda_graph(backend, rng):
    x = backend.array(np.zeros(1000), F32).requires_grad_()
    picks = backend.array(np.zeros(100_000), I64)
    graph, (counts,) = captured(backend, lambda: torch.autograd.grad(wf.sum(wf.take(x, picks)), x))
    for _ in range(2):
        drawn = rng.integers(1000, size=100_000)
        picks.copy_(backend.array(drawn))
        graph.replay()
        np.testing.assert_array_equal(backend.read(counts), np.bincount(drawn, minlength=1000))


@contextlib.contextmanager
def another_thread_importing():
    done, names = threading.Event(), []

    def keep_importing():
        while not done.wait(0.001):
            names.append(f"imported_meanwhile_{len(names)}")
            sys.modules[names[-1]] = ModuleType(names[-1])

    with ThreadPoolExecutor(1) as pool:
        pool.submit(keep_importing)
        try:
            yield
        finally:
            done.set()
    for name in names:
        del sys.modules[name]


@on_torch
def test_compiling_survives_imports_on_another_thread(backend):
    A = wf.sparse.fromdense(backend.array([[0, 1], [2, 0]], F32))
    compiled = torch.compile(lambda x: wf.cumsum(A @ x), backend="eager", fullgraph=True)
    with another_thread_importing():
        assert compiled(backend.array([3, 4], F32)).tolist() == [4, 10]
