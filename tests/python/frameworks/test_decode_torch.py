"""Caches that are written in place, under PyTorch's autograd, autocast and compilers."""

import io
from functools import partial

import numpy as np
import pytest

import warpfuse as wf
from frameworks.catalogue import (
    INFERENCE,
    appending,
    assert_as_in_numpy,
    decode_draws,
    inference_examples,
)
from frameworks.test_torch_compile import Module, captured
from support.backends import on_torch, only_on
from support.dtypes import BF16, F8, F32
from warpfuse.compat import paddle

torch = pytest.importorskip("torch")

NO_GRADIENT = "this operator has no gradient"


def draw(rng, **sizes):
    return [each(rng, F32) for each in decode_draws(**sizes)]


@pytest.fixture
def operands(rng):
    return draw(rng)


@pytest.fixture
def arrays(backend, operands):
    """Tensors that are no views, unlike `backend.array`'s."""
    return [backend.array(x).clone() for x in operands]


def check(backend, found, function, operands):
    assert_as_in_numpy(lambda x: backend.read(x.detach()), found, function, operands)


@on_torch
@inference_examples
def test_compiled(backend, example, rng):
    operands = example.operands(rng)
    compiled = torch.compile(example.run, backend="aot_eager", fullgraph=True, dynamic=True)
    check(backend, compiled(*(backend.array(x).clone() for x in operands)), example.run, operands)


@on_torch
@inference_examples
def test_meta_tensors_get_the_real_shapes_and_dtypes(backend, example, rng):
    arrays = [backend.array(x) for x in example.operands(rng)]
    described, real = example.run(*(x.to("meta") for x in arrays)), example.run(*arrays)
    assert [(x.shape, x.dtype) for x in described] == [(x.shape, x.dtype) for x in real]


@on_torch
@inference_examples
def test_make_fx_keeps_the_kernel(backend, example, rng):
    from torch.fx.experimental.proxy_tensor import make_fx

    traced = make_fx(lambda arrays: example.run(*arrays), tracing_mode="symbolic")
    graph = traced([backend.array(x) for x in example.operands(rng)])
    operands = example.operands(rng)
    check(backend, graph([backend.array(x) for x in operands]), example.run, operands)


@on_torch
def test_inductor_writes_paddles_cache_in_place(backend, rng, written):
    example = INFERENCE[-1]
    operands = example.operands(rng)
    arrays = [backend.array(x).clone() for x in operands]
    found = torch.compile(example.run, fullgraph=True)(*arrays)
    assert written == [arrays[1].data_ptr()]
    check(backend, found, example.run, operands)


@on_torch
def test_out_is_compiled(backend, arrays, operands):
    out = torch.empty_like(arrays[0])
    compiled = torch.compile(appending, backend="aot_eager", fullgraph=True)
    assert compiled(*arrays, out=out)[0] is out
    check(backend, (out, *arrays[1:3]), appending, operands)
    with pytest.raises(RuntimeError, match="decode_attention: out is given, but the call has 2"):
        compiled(*arrays, out=out, return_lse=True)


@on_torch
def test_compiled_numbers_may_change(backend, rng):
    operands = [*draw(rng, cache_dtype=F8), *rng.standard_normal((2, 12, 4), F32)]

    def step(*x, real, integer):
        reals = {"scale": real, "softcap": real, "k_scale": real, "v_scale": real}
        return appending(*x[:6], rotary=x[6:], window=integer, position_offset=integer, **reals)

    compiled = torch.compile(step, backend="aot_eager", fullgraph=True)
    for numbers in [{"real": 2.0**-n, "integer": n} for n in (2, 3, 4)]:
        found = compiled(*(backend.array(x).clone() for x in operands), **numbers)
        check(backend, found, partial(step, **numbers), operands)


@on_torch
def test_sizes_may_depend_on_data(backend, rng):
    def of_live_rows(q, k_cache, v_cache, lengths, k, v, table, cos):
        live = lengths != 2
        tokens = k[live], v[live]
        options = {"page_table": table[live], "rotary": (cos, cos)}
        return appending(q[live], k_cache, v_cache, lengths[live], *tokens, **options)

    operands = [*draw(rng), np.array([[2], [0], [1]]), rng.standard_normal((9, 8), F32)]
    compiled = torch.compile(of_live_rows, backend="aot_eager", fullgraph=True)
    check(backend, compiled(*(backend.array(x).clone() for x in operands)), of_live_rows, operands)


@on_torch
@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_step_is_saved_loaded_and_copies_no_cache(
    backend, rng, arrays, written, strict
):
    free = torch.export.Dim.DYNAMIC
    by_row, cache = {0: free}, {0: free, 2: free}
    shapes = (by_row, cache, cache, by_row, by_row, by_row)
    program = torch.export.export(
        Module(appending), tuple(arrays), dynamic_shapes=(shapes,), strict=strict
    )
    file = io.BytesIO()
    torch.export.save(program, file)
    file.seek(0)
    operands = draw(rng, batch=5, slots=11)
    for module in (program.run_decompositions().module(), torch.export.load(file).module()):
        arrays = [backend.array(x) for x in operands]
        written.clear()
        check(backend, (module(*arrays)[0], *arrays[1:3]), appending, operands)
    assert written == [x.data_ptr() for x in arrays[1:3]]


@on_torch
@pytest.mark.parametrize("compiled", [False, True])
@inference_examples
def test_forward_runs_and_only_backward_raises(backend, example, rng, compiled):
    operands = example.operands(rng)
    arrays = [backend.array(x).clone() for x in operands]
    run = torch.compile(example.run, backend="aot_eager", fullgraph=True, disable=not compiled)
    found = run(arrays[0].requires_grad_(), *arrays[1:])
    check(backend, found, example.run, operands)
    with pytest.raises(NotImplementedError, match=f"{example.name.split('-')[0]}: {NO_GRADIENT}"):
        found[0].sum().backward()


@on_torch
def test_a_cache_joins_the_graph_only_with_what_it_stores(arrays, written):
    q, k_cache, v_cache, lengths, k, v = arrays
    appending(q.requires_grad_(), k_cache, v_cache, lengths, k, v)
    assert not k_cache.requires_grad
    appending(q.detach(), k_cache, v_cache, lengths, k.requires_grad_(), v)
    assert written == 2 * [k_cache.data_ptr(), v_cache.data_ptr()]
    for later in (k_cache, wf.decode_attention(q.detach(), k_cache, v_cache, lengths)):
        with pytest.raises(NotImplementedError, match=f"decode_attention: {NO_GRADIENT}"):
            later.sum().backward(retain_graph=True)


@on_torch
@pytest.mark.parametrize("split", [lambda both: (both[0], both[1]), torch.unbind])
def test_steps_without_no_grad_on_views_of_one_tensor(backend, arrays, operands, split):
    q, _, _, lengths, k, v = arrays
    caches = split(torch.stack(arrays[1:3]))
    for _ in range(2):
        found = appending(q, *caches, lengths, k.requires_grad_(), v.requires_grad_())
        check(backend, found, appending, operands)
    with pytest.raises(NotImplementedError, match=NO_GRADIENT):
        found[0].sum().backward()


@on_torch
def test_a_leaf_that_requires_a_gradient_is_not_written(backend, arrays, operands):
    arrays[2].requires_grad_()
    with pytest.raises(RuntimeError, match="decode_attention: v_cache is written in place"):
        appending(*arrays)
    np.testing.assert_array_equal(backend.read(arrays[1]), operands[1])


@on_torch
def test_only_an_append_gives_new_version_numbers(arrays):
    wf.decode_attention(*arrays[:4])
    assert [x._version for x in arrays] == [0] * 6
    appending(*arrays)
    assert [x._version for x in arrays] == [0, 1, 1, 0, 0, 0]


@on_torch
@pytest.mark.parametrize("through_dispatcher", [False, True])
def test_inference_mode(backend, operands, through_dispatcher):
    with torch.inference_mode():
        arrays = [backend.array(x).clone() for x in operands]
        with torch.device(backend.device) if through_dispatcher else torch.no_grad():
            check(backend, appending(*arrays), appending, operands)


@on_torch
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("cache_dtype", "dtype"), [(F32, F32), (BF16, BF16), (np.int8, BF16)])
def test_autocast_follows_the_caches(backend, rng, cache_dtype, dtype, compiled):
    operands = draw(rng, cache_dtype=cache_dtype)
    q, k_cache, v_cache, lengths, k, v = (backend.array(x).clone() for x in operands)
    v = v.bfloat16()
    cast_q, cast_k, cast_v = (x.to(backend.dtype(dtype)) for x in (q, k, v))
    expected = appending(cast_q, k_cache.clone(), v_cache.clone(), lengths, cast_k, cast_v)
    run = torch.compile(appending, backend="aot_eager", fullgraph=True, disable=not compiled)
    with torch.autocast(backend.device, torch.bfloat16):
        out = run(q, k_cache, v_cache, lengths, k, v)[0]
    torch.testing.assert_close((out, k_cache, v_cache), expected, rtol=0, atol=0)


@on_torch
def test_autocast_follows_paddles_cache(backend, rng):
    x, cache, bias, lengths = map(backend.array, INFERENCE[-1].operands(rng))
    cache = cache.half()
    step = paddle.masked_multihead_attention
    expected = step(x.half(), cache.clone(), bias.half(), sequence_lengths=lengths)
    with torch.autocast(backend.device, torch.bfloat16):
        found = step(x, cache, bias, sequence_lengths=lengths)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@only_on("torch-cuda")
def test_a_cuda_graph_replays_as_rows_grow(backend, arrays, operands):
    graph, found = captured(backend, lambda: appending(*arrays))
    for _ in range(2):
        graph.replay()
        check(backend, found, appending, operands)
        appending(*operands)
        arrays[3] += 1
        operands[3] += 1


@only_on("torch-cuda")
def test_inductors_cuda_graphs_write_static_caches_in_place(backend, arrays, operands, written):
    @torch.compile(fullgraph=True, mode="reduce-overhead")
    def step(q, k_cache, v_cache, lengths, k, v):
        return wf.decode_attention(q, k_cache, v_cache, lengths, k=k, v=v)

    for cache in arrays[1:3]:
        torch._dynamo.mark_static_address(cache)
    for _ in range(4):  # it warms up, records, and then replays
        written.clear()
        check(backend, (step(*arrays), *arrays[1:3]), appending, operands)
        appending(*operands)
        arrays[3] += 1
        operands[3] += 1
    assert not written
