"""DTensor. Every rank runs all of these; test_devices.py starts two, and torchrun any number."""

import datetime
import importlib
import os
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.experimental import implicit_replication

import warpfuse as wf
from frameworks import catalogue
from sharding.cases import BY_NAME, MERGED, SUMMED, assert_same, every_case, matrix_like
from support.backends import load_backend
from support.dtypes import F8, INEXACT

DEVICE = os.environ.get("WARPFUSE_TEST_DEVICE", "cpu")
RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
BACKEND = load_backend(f"torch-{DEVICE}")

several_ranks = pytest.mark.skipif(RANKS == 1, reason="one rank splits nothing")


@pytest.fixture(scope="module", autouse=True)
def mesh():
    has_own_gpu = DEVICE == "cuda" and torch.cuda.device_count() >= RANKS
    if DEVICE == "cuda":
        torch.cuda.set_device(RANK if has_own_gpu else 0)
    dist.init_process_group(
        "nccl" if has_own_gpu else "gloo",
        init_method=os.environ.get("WARPFUSE_TEST_RENDEZVOUS"),
        rank=RANK,
        world_size=RANKS,
        timeout=datetime.timedelta(seconds=120),
    )
    yield DeviceMesh.from_group(dist.group.WORLD, DEVICE)
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def grid(mesh):
    """With four ranks, two by two."""
    rows = 2 if RANKS % 2 == 0 else 1
    return init_device_mesh(DEVICE, (rows, RANKS // rows))


def on(mesh, values, *axes):
    """Sharded along one axis for each of the mesh's, where that is not None."""
    axes = (*axes, *[None] * mesh.ndim)[: mesh.ndim]
    placements = [Replicate() if axis is None else Shard(axis) for axis in axes]
    tensor = BACKEND.array(values.copy()).clone()
    return distribute_tensor(tensor, mesh, placements, src_data_rank=None)


def whole(tensor):
    tensor = tensor.detach()
    return BACKEND.read(tensor.full_tensor() if isinstance(tensor, DTensor) else tensor)


def trained(run, tensors, place, has_gradient=True):
    """The results, and then the gradients of the first's inner product with fixed weights."""
    moving = [
        x.requires_grad_()
        for x in tensors
        if has_gradient and x.dtype.is_floating_point | x.dtype.is_complex
    ]
    results = run(*tensors)
    if not moving:
        return list(results)
    first = results[0]
    weights = np.cos(np.arange(first.numel())).reshape(first.shape) * (
        1 + 2j if first.is_complex() else 1
    )
    return [*results, *torch.autograd.grad(first, moving, place(np.asarray(weights), first))]


def on_one_device(run, operands, has_gradient=True):
    tensors = [BACKEND.array(x.copy()) for x in operands]
    return trained(run, tensors, lambda weights, _: BACKEND.array(weights), has_gradient)


def like_result(weights, result):
    axes = [p.dim if p.is_shard() else None for p in result.placements]
    return on(result.device_mesh, weights, *axes)


def assert_all_same(found, expected):
    # Every rank must take part in every collective, even if a comparison then fails.
    for pair in list(zip(map(whole, found), map(whole, expected), strict=True)):
        assert_same(*pair)


def collectives(mode):
    return {str(op).split(".")[-1]: count for op, count in mode.get_comm_counts().items()}


def placement(lies):
    return {SUMMED: Partial(), MERGED: Replicate(), None: Replicate()}.get(lies) or Shard(lies)


def sharded(mesh, case, operands):
    return [on(mesh, x, operand.axis) for x, operand in zip(operands, case.operands, strict=True)]


@every_case
def test_a_call_and_its_gradients_need_no_gather(mesh, case, rng):
    """With shards of one element, and of unequal sizes; with four ranks, one of those is empty."""
    for n in (max(RANKS, 2), 2 * RANKS if case.is_grouped else RANKS + 1):
        if MERGED in case.results and n == 5:
            n = 7
        operands = case.draw(rng, n)
        tensors = sharded(mesh, case, operands)
        with CommDebugMode() as mode:
            found = trained(case.run, tensors, like_result, case.has_gradient)
        assert_all_same(found, on_one_device(case.run, operands, case.has_gradient))
        if RANKS == 1:
            continue
        allowed = {
            "max-across": {"all_gather_into_tensor": 1},
            "matmul_backward-into": {"all_reduce": 1},
        }
        assert collectives(mode) == allowed.get(case.name, {})
        gradients = [
            SUMMED if x.axis is None else x.axis
            for x, t in zip(case.operands, tensors, strict=True)
            if t.requires_grad
        ]
        assert [x.placements[0] for x in found] == list(map(placement, (*case.results, *gradients)))


# An empty maximum, and a step without heads, are errors on one device too.
@pytest.mark.parametrize("name", sorted({*BY_NAME} - {"max-across", "decode-one-kv-head"}))
def test_empty_shards_add_nothing(mesh, name, rng):
    case = BY_NAME[name]
    operands = case.draw(rng, 0)
    found = trained(case.run, sharded(mesh, case, operands), like_result, case.has_gradient)
    assert_all_same(found, on_one_device(case.run, operands, case.has_gradient))


def _without_float8(example):
    return all(x.dtype != F8 for x in example.operands(np.random.default_rng(0)))


@pytest.mark.parametrize(
    "example",
    [
        *catalogue.TYPICAL,
        *catalogue.UNUSUAL,
        *catalogue.ACCUMULATING,
        *filter(_without_float8, catalogue.INFERENCE),
    ],
    ids=str,
)
def test_any_axis_of_any_operand_may_be_sharded(mesh, example, rng):
    """The answer is one device's, or else a cache is refused."""
    operands = example.operands(rng)
    has_gradient = example not in (*catalogue.INFERENCE, *catalogue.ACCUMULATING)
    expected = on_one_device(example.run, operands, has_gradient)
    is_sparse = example.name.startswith(("sparse", "csr", "coo"))
    for chosen, x in enumerate(operands):
        for axis in range(x.ndim if x.dtype in INEXACT or not is_sparse else 0):
            tensors = [on(mesh, y, axis if i == chosen else None) for i, y in enumerate(operands)]
            try:
                found = trained(example.run, tensors, like_result, has_gradient)
            except ValueError as error:
                if "is written in place" not in str(error):
                    raise
                assert chosen in (1, 2)
                assert_all_same(tensors, map(BACKEND.array, operands))
            else:
                assert_all_same(found, expected)


@pytest.mark.parametrize("axes", [(0, 1), (1, 0), (1, 1), (None, 1), (2, 0)], ids=str)
def test_a_mesh_of_two_axes(grid, axes, rng):
    """Axis 2 is the queries', and the keys'."""
    case = BY_NAME["attention-heads"]
    operands = case.draw(rng, 3)
    tensors = [
        on(grid, x, *(axes if x is operands[0] else [a if a != 2 else None for a in axes]))
        for x in operands[:3]
    ]
    tensors += [on(grid, x) for x in operands[3:]]
    with CommDebugMode() as mode:
        found = trained(case.run, tensors, like_result)
    assert_all_same(found, on_one_device(case.run, operands))
    assert collectives(mode) == {}


def test_a_mesh_axis_of_one_device_splits_nothing(mesh, rng):
    """So one row may be sharded along it, and even a cache's length."""
    tall = init_device_mesh(DEVICE, (1, RANKS))
    case = BY_NAME["decode-pages-by-heads"]
    operands = case.draw(rng, max(RANKS, 2))
    tensors = [
        on(tall, x, x.ndim // 2, o.axis) for x, o in zip(operands, case.operands, strict=True)
    ]
    assert_all_same(case.run(*tensors), on_one_device(case.run, operands, False))


def test_a_gradient_flattens_an_axis_that_one_device_splits(mesh, rng):
    tall = init_device_mesh(DEVICE, (1, RANKS))
    operands = rng.standard_normal((3, 4)), rng.integers(0, 4, (2, 5))
    run = lambda x, indices: [wf.take(x, indices)]  # noqa: E731
    found = trained(run, [on(tall, operands[0], None, 0), on(tall, operands[1], 1)], like_result)
    assert_all_same(found, on_one_device(run, operands))


def test_partial_inputs_are_reduced_first(mesh, rng):
    x, bias = rng.standard_normal((2, 4, 3))
    terms = DTensor.from_local(BACKEND.array(x * (RANK + 1)), mesh, [Partial()])
    total = x * RANKS * (RANKS + 1) / 2
    assert_same(whole(wf.softmax(terms, bias=on(mesh, bias, 0))), wf.softmax(total, bias=bias))


@pytest.mark.parametrize("peak", [wf.min, wf.max])
def test_a_peak_across_devices_keeps_nan_and_the_first_tie(grid, peak):
    x = np.ones((2, 2 * RANKS, 3))
    x[0, -1, 1] = np.nan
    run = lambda x: [peak(x, (1, 2))]  # noqa: E731
    for axes in ((1, 1), (0, 1), (2, 1)):
        assert_all_same(trained(run, [on(grid, x, *axes)], like_result), on_one_device(run, [x]))
    short = np.arange(2.0)
    assert_same(whole(peak(on(grid, short, 0, 0))), np.asarray(peak(short)))


def test_lazily_conjugated_tensors(mesh, rng):
    x, y = (catalogue.numbers(4, 3)(rng, np.dtype(complex)) for _ in range(2))
    from_shards = DTensor.from_local(
        on(mesh, y, 0).to_local().conj(), mesh, [Shard(0)], shape=y.shape, stride=(3, 1)
    )
    assert_same(whole(wf.dot(on(mesh, x, 1).conj(), from_shards)), wf.dot(x.conj(), y.conj()))


@pytest.mark.parametrize("out_axis", [None, 0, 1])
@pytest.mark.parametrize("a_axis", [0, 1])
def test_out_keeps_its_placement_and_its_memory(mesh, a_axis, out_axis, rng):
    a, b, old = (rng.standard_normal(shape) for shape in ((3, 5), (5, 4), (3, 4)))
    out = on(mesh, old, out_axis)
    before = out.placements, out.to_local().data_ptr(), out._version
    assert wf.matmul(on(mesh, a, a_axis), on(mesh, b), out=out, beta=0.5) is out
    assert_same(whole(out), a @ b + 0.5 * old)
    assert (out.placements, out.to_local().data_ptr()) == before[:2]
    assert out._version > before[2]


def test_a_partial_gradient_accumulates_without_communication(mesh, rng):
    a, b, grad = (rng.standard_normal(shape) for shape in ((4, 3), (3, 2), (4, 2)))
    grad_b = DTensor.from_local(BACKEND.array(np.ones((3, 2))), mesh, [Partial()])
    tensors = on(mesh, a, 0), on(mesh, b), on(mesh, grad, 0)
    with CommDebugMode() as mode:
        wf.matmul_backward(*tensors, grad_b=grad_b, accumulate=True)
    assert collectives(mode) == {}
    assert_same(whole(grad_b), a.T @ grad + RANKS)


@several_ranks
@pytest.mark.parametrize(
    ("name", "n", "axes"),
    [
        ("decode-rows", 4, (2, 2)),
        ("decode-rows", 4, (0, 1)),
        ("decode-pages-by-heads", 4, (0, 0)),
        ("decode-groups", RANKS + 1, (1, 1)),
    ],
    ids=["by-length", "unlike", "by-pages", "parts-of-groups"],
)
def test_a_cache_that_cannot_be_appended_to_in_place_is_refused(mesh, name, n, axes, rng):
    case = BY_NAME[name]
    operands = case.draw(rng, n)
    tensors = sharded(mesh, case, operands)
    tensors[1:3] = (on(mesh, x, axis) for x, axis in zip(operands[1:3], axes, strict=True))
    with pytest.raises(ValueError, match=r"decode_attention: ._cache is written in place, and has"):
        case.run(*tensors)
    assert_all_same(tensors[1:3], map(BACKEND.array, operands[1:3]))


def test_calls_that_differ_only_in_an_option_are_planned_apart(mesh, rng):
    x = rng.standard_normal((4, 4))
    tensor = on(mesh, x, 0)
    for axis in (0, 1, 0):
        assert_same(whole(wf.cumsum(tensor, axis)), wf.cumsum(x, axis))
    for shape in ((4, 1), (1, 4)):
        found = wf.softmax_backward(tensor, tensor, bias_shapes=[shape])
        assert_same(whole(found[1]), wf.softmax_backward(x, x, bias_shapes=[shape])[1])


def test_faults_are_told_in_global_terms(mesh):
    x, plain = on(mesh, np.ones((4, 3)), 0), BACKEND.array(np.ones(3))
    with pytest.raises(ValueError, match=r"softmax: .*\(4, 3\)"):
        wf.softmax(x, bias=on(mesh, np.ones((2, 3))))
    with pytest.raises(ValueError, match=r"sum: out has shape \(3,\); expected \(4,\)"):
        wf.sum(x, out=on(mesh, np.ones(3)))
    with pytest.raises(TypeError, match="dot: y is a plain tensor, beside a DTensor"):
        wf.dot(x, plain)
    with pytest.raises(TypeError, match="dot: x is a plain tensor, beside a DTensor"):
        wf.dot(plain, x)
    with implicit_replication():
        assert whole(wf.dot(x, plain)).tolist() == [3] * 4
        with pytest.raises(TypeError, match="sum: out is a plain tensor"):
            wf.sum(x, 0, out=plain)


@several_ranks
def test_a_mesh_of_some_ranks(mesh):
    first = DeviceMesh(DEVICE, [0])
    x = on(first, np.ones((4, 3)), 0)
    assert wf.sum(x).to_local().tolist() == ([] if RANK else [3] * 4)
    with pytest.raises(ValueError, match=r"dot: y is on DeviceMesh.*; expected one mesh"):
        wf.dot(on(mesh, np.ones(3)), x)


def test_a_matrix_of_plain_values_gets_a_plain_gradient(mesh, rng):
    x, data = rng.standard_normal((4, 5)), BACKEND.array(np.arange(5.0)).requires_grad_()
    gradients = [
        torch.autograd.grad((matrix_like(data, data) @ each).sum(), data)[0]
        for each in (on(mesh, x, 1), BACKEND.array(x))
    ]
    assert type(gradients[0]) is torch.Tensor
    assert_same(*map(whole, gradients))


def test_a_second_derivative_and_a_batch(mesh, rng):
    def run(a, b):
        product = torch.vmap(wf.matmul, (0, None))(a, b)
        loss = wf.dot(product, product, None)
        return torch.autograd.grad(loss, b, create_graph=True)

    a, b = rng.standard_normal((4, 2, 3)), rng.standard_normal((3, 2))
    found = trained(run, [on(mesh, a, 0), on(mesh, b)], like_result)
    assert_all_same(found, on_one_device(run, [a, b]))


def test_inference_mode_and_autocast(mesh, rng):
    case = BY_NAME["decode-rows"]
    operands = case.draw(rng, 3)
    with torch.inference_mode():
        assert_all_same(
            case.run(*sharded(mesh, case, operands)), on_one_device(case.run, operands, False)
        )
    with torch.autocast(DEVICE, torch.bfloat16):
        product = wf.matmul(*(on(mesh, np.ones((2, 2), np.float32), axis) for axis in (0, None)))
    assert (product.dtype, product.float().full_tensor().tolist()) == (torch.bfloat16, [[2, 2]] * 2)


@pytest.mark.parametrize(
    ("name", "dynamic"),
    [
        ("triangle", False),
        ("softmax", True),
        ("max-across", False),
        ("decode-groups", False),
        ("matmul_backward-into", False),
    ],
)
def test_compiled(mesh, name, dynamic, rng):
    case = BY_NAME[name]
    operands = case.draw(rng, 2 * RANKS)
    tensors = sharded(mesh, case, operands)
    compiled = torch.compile(case.run, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    found = trained(compiled, tensors, like_result, case.has_gradient)
    expected = on_one_device(case.run, operands, case.has_gradient)
    assert_all_same(found, expected)
    if RANKS > 1:
        assert [x.placements[0] for x in found[: len(case.results)]] == list(
            map(placement, case.results)
        )
    if name.startswith("decode"):
        assert_all_same(tensors[1:3], expected[-2:])
    if dynamic:
        operands = case.draw(rng, 9 * RANKS)
        found = trained(compiled, sharded(mesh, case, operands), like_result, case.has_gradient)
        assert_all_same(found, on_one_device(case.run, operands, case.has_gradient))


def test_inductor_appends_in_the_callers_shards(mesh, monkeypatch, rng):
    from warpfuse.adapters import torch_eager

    case, written, call = BY_NAME["decode-pages-by-heads"], [], torch_eager.call
    operands = case.draw(rng, 2 * RANKS)
    tensors = sharded(mesh, case, operands)
    expected = on_one_device(case.run, operands, False)

    def recording(op, inputs, options, out=None):
        written.extend(x.data_ptr() for x in op.written(inputs, out))
        return call(op, inputs, options, out)

    monkeypatch.setattr(torch_eager, "call", recording)
    out = torch.compile(lambda *x: case.run(*x)[0], fullgraph=True)(*tensors)
    assert written == [cache.to_local().data_ptr() for cache in tensors[1:3]]
    assert_all_same([out, *tensors[1:3]], expected)


def test_a_compiled_decode_step_has_no_gradient(mesh, rng):
    case = BY_NAME["merge_attention"]
    tensors = [x.requires_grad_() for x in sharded(mesh, case, case.draw(rng, 2 * RANKS))]
    out = torch.compile(lambda *x: case.run(*x)[0], backend="aot_eager", fullgraph=True)(*tensors)
    with pytest.raises(NotImplementedError, match="merge_attention: this operator has no gradient"):
        out.backward(torch.ones_like(out))


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")
    return lambda name: importlib.import_module(f"sharded_{name}")


@pytest.mark.parametrize(
    ("name", "options", "printed"),
    [
        ("triangle_attention", "--residues 9", "1 all_reduce." if RANKS > 1 else "none."),
        ("decode", "--slots 6 --steps 5", f"and sends {2 * 3 * 8 * 65 * 4:,} a step"),
        ("sparse_product", "--side 5 --steps 1", "adds up to 1.0000, and peaks at 0.2000"),
        ("sparse_product", "--side 1", "adds up to 1.0000, and peaks at 1.0000"),
    ],
)
def test_an_example_agrees_with_one_device(example, name, options, printed, capsys):
    assert example(name).main([*options.split(), "--device", DEVICE]) == 0
    assert (printed in capsys.readouterr().out) == (RANK == 0)


def test_an_example_notices_a_fault_on_any_rank(example, monkeypatch):
    script = example("decode")
    attend = script.attend_to_shard

    def appending_nothing_on_the_last_rank(q, k, v, caches, *rest):
        return attend(q, k, v, caches.clone() if RANK == RANKS - 1 else caches, *rest)

    monkeypatch.setattr(script, "attend_to_shard", appending_nothing_on_the_last_rank)
    assert script.main(["--slots", "4", "--steps", "1", "--device", DEVICE]) == 1
