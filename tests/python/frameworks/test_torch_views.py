"""Compiled writes to views land where eager ones do, and make no copy where PyTorch allows."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import permutations

import pytest

import warpfuse as wf
from frameworks.test_torch_compile import Module
from support.backends import on_torch
from support.dtypes import F32

torch = pytest.importorskip("torch")
pytestmark = on_torch


@dataclass(frozen=True)
class Store:
    """How the caches are cut from two tensors [layers, B, G, L, D], before and in the graph."""

    outside: Callable
    inside: Callable
    in_place: bool = True


def _both(view):
    return lambda *tensors: tuple(map(view, tensors))


_WHOLE, _LAYER = _both(lambda x: x), _both(lambda x: x[2])

STORES = {
    "layer-inside": Store(_WHOLE, _LAYER),
    "layer-outside": Store(_LAYER, _WHOLE),
    "layer-then-transposed": Store(
        _both(lambda x: x[2].view(x.shape[1], -1, 2, 16)), _both(lambda x: x.transpose(1, 2))
    ),
    "layer-then-sliced": Store(_LAYER, _both(lambda x: x[:, :, 1:])),
    "split-inside": Store(lambda x, _: (x,), lambda x: (x[0], x[1])),
    "layers-then-split": Store(lambda x, _: (x[1:],), lambda x: (x[0], x[1])),
    "split-outside": Store(lambda x, _: (x[1], x[2]), _WHOLE, in_place=False),
    "layer-then-retyped": Store(
        _both(lambda x: x[2].view(torch.int32)), _both(lambda x: x.view(torch.float32)), False
    ),
}


def draw(backend, rng, *shapes):
    """Tensors that are no views, unlike `backend.array`'s."""
    return [backend.array(rng.standard_normal(shape, F32)).clone() for shape in shapes]


def two_steps(store):
    def run(q, k, v, lengths, *stored):
        for step in range(2):
            q = wf.decode_attention(q, *store.inside(*stored), lengths + step, k=k, v=v)
        return q

    return run


def arguments(backend, rng, batch=3, slots=7):
    """Those of `two_steps`, with the two whole tensors last."""
    token, stack = (batch, 2, 16), (6, batch, 2, slots, 16)
    q, k, v, *stacks = draw(backend, rng, (batch, 4, 16), token, token, stack, stack)
    return q, k, v, torch.arange(batch, device=backend.device), *stacks


def assert_as_in_eager(compiled, store, arrays, written=None):
    *others, keys, values = arrays
    copies = keys.clone(), values.clone()
    expected = two_steps(store)(*others, *store.outside(*copies))
    found = compiled(*others, *store.outside(keys, values))
    torch.testing.assert_close((found, keys, values), (expected, *copies), rtol=0, atol=0)
    if written and store.in_place:
        assert written[-4:] == 2 * [
            x.data_ptr() for x in store.inside(*store.outside(keys, values))
        ]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("store", STORES.values(), ids=STORES)
def test_inductor(backend, rng, written, store, dynamic):
    compiled = torch.compile(two_steps(store), fullgraph=True, dynamic=dynamic)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for sizes in [(3, 7), (7, 11) if dynamic else (3, 7)]:
            assert_as_in_eager(compiled, store, arguments(backend, rng, *sizes), written)


@pytest.mark.parametrize("names", [*permutations(["layer-outside", "split-outside"])], ids="-".join)
def test_a_trace_from_disk_is_right_whichever_inputs_share_storage(backend, rng, names):
    from torch._inductor.utils import fresh_cache

    with fresh_cache(), torch._functorch.config.patch(enable_autograd_cache=True):
        for store in map(STORES.get, names):
            torch.compiler.reset()
            compiled = torch.compile(two_steps(store), fullgraph=True)
            assert_as_in_eager(compiled, store, arguments(backend, rng))


@pytest.mark.parametrize("store", STORES.values(), ids=STORES)
def test_inference_mode(backend, rng, written, store):
    with torch.inference_mode():
        compiled = torch.compile(two_steps(store), fullgraph=True)
        assert_as_in_eager(compiled, store, arguments(backend, rng), written)


@pytest.mark.parametrize("name", ["layer-inside", "split-inside"])
def test_while_a_gradient_is_needed(backend, rng, written, name):
    arrays = arguments(backend, rng)
    arrays[0].requires_grad_()
    compiled = torch.compile(two_steps(STORES[name]), fullgraph=True)
    assert_as_in_eager(compiled, STORES[name], arrays, written)


def test_pytorchs_older_functionalisation(backend, rng):
    store = STORES["split-inside"]
    compiled = torch.compile(two_steps(store), backend="aot_eager", fullgraph=True)
    with torch._inductor.config.patch(enable_auto_functionalized_v2=False):
        assert_as_in_eager(compiled, store, arguments(backend, rng))


def test_an_exported_program(backend, rng):
    store = STORES["split-inside"]
    program = torch.export.export(Module(two_steps(store)), arguments(backend, rng)[:-1])
    assert_as_in_eager(program.run_decompositions().module(), store, arguments(backend, rng))


@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_the_other_operators_that_write(backend, rng, compiler, dynamic):
    def write(rows, y):
        wf.multiply_and_add(rows[1], y, 2.0)
        wf.cumsum(y, out=rows[2])
        wf.softmax(y[None], out=rows[:1])

    compiled = torch.compile(write, backend=compiler, fullgraph=True, dynamic=dynamic)
    for first in (0, 2, 1):
        x, y = draw(backend, rng, (6, 8), (8,))
        expected = x.clone()
        write(expected[first : first + 4], y)
        compiled(x[first : first + 4], y)
        torch.testing.assert_close(x, expected, rtol=0, atol=0)
