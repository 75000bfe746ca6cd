"""Memory stays flat over 100,000 calls."""

import gc
import itertools
import weakref
from functools import partial

import numpy as np
import pytest

import warpfuse as wf
from robustness.draws import DRAWS, ONE_OF_EACH_FAMILY, one_of_each
from robustness.footprint import footprint
from robustness.processes import backend_in_this_process, passes_fresh
from robustness.training import training_steps
from support import data
from support.backends import BACKENDS
from support.dtypes import F32, I32
from support.requirements import require
from warpfuse import adapters
from warpfuse.compat import jax_sparse
from warpfuse.sparse import frameworks

CALLS = 100_000
# These run the same kernels as another, and their calls are slow.
FEWER_CALLS = {"torch-cpu": 20_000, "jax-cpu": 1000, "jax-cuda": 4000}
# A leak grows in every stretch of calls. A cache that fills, or a pool, grows only in some.
LEAST_STRETCHES, MOST_STRETCHES = 4, 10
# For each round of all the functions: half of what one of them would leak at the least.
ALLOWED_GROWTH = {"heap bytes": 16, "Python's blocks": 0.5, "resident bytes": 2048}
# What a thread keeps of cuBLASLt's choices fills and empties again.
MOST_BYTES_OF_CHOICES = 2**21


def assert_flat(backend, functions, calls, objects, cache_bytes=0):
    def after(rounds):
        for _ in range(rounds):
            for function in functions:
                function()
        return footprint(backend, objects)

    def allowed(name):
        cached = cache_bytes if name in ("heap bytes", "resident bytes") else 0
        return rounds * ALLOWED_GROWTH.get(name, 0) + cached

    rounds = -(-calls // (LEAST_STRETCHES * len(functions)))
    counts = [after(3)]
    for stretches in range(1, MOST_STRETCHES + 1):
        counts.append(after(rounds))
        growth = {name: np.diff([each[name] for each in counts]) for name in counts[0]}
        growing = {name: steps for name, steps in growth.items() if steps.min() > allowed(name)}
        if stretches >= LEAST_STRETCHES and not growing:
            return
    raise AssertionError(f"in each {rounds} rounds of {len(functions)} calls, growth was {growing}")


def refused(error, function, *arguments, **options):
    def call():
        try:
            function(*arguments, **options)
        except error:
            return
        raise AssertionError(f"{function.__name__} did not raise {error.__name__}")

    return call


def refused_calls(backend, x, indices):
    """From each layer, and with the result already allocated. x is [3, 4]; an index is 7."""
    calls = [
        refused(TypeError, wf.inner, x, [1.0]),
        refused(TypeError, wf.softmax, x, scale="1"),
        refused(TypeError, wf.softmax, indices),
        refused(ValueError, wf.softmax_backward, x, x[:2]),
        refused(wf.AxisError, wf.sum, x, axis=2),
        refused(ValueError, wf.cumsum, x, out=x[:2]),
        refused(ValueError, wf.matmul, x, x),
        refused(ValueError, wf.pair_bias_attention, x, x, x[:2]),
        refused(ValueError, wf.decode_attention, x, x, x, indices),
        refused(IndexError, wf.sparse.coo, x[0], indices, indices, (3, 3)),
        refused(ValueError, jax_sparse.coo_spmv, x[0], indices, indices, x[0], shape=(9, 9)),
    ]
    return calls if backend.on_gpu else [*calls, refused(IndexError, wf.take, x, indices)]


def changing_calls(backend, rng):
    """No two calls of a function have both the same shapes and the same options."""
    # On a GPU, such products are large enough for cuBLASLt.
    least = 256 if backend.on_gpu else 1
    x = backend.array(data.noise(rng, (least + 40, least + 40), F32))
    cache, lengths = (
        backend.array(data.noise(rng, (40, 1, 40, 40), F32)),
        backend.array([1] * 40, I32),
    )
    places = backend.array(np.zeros(40), I32)

    def train(m, n, _k, number):
        scores, bias = (part.detach().requires_grad_() for part in (x[:m, :n], x[0, :n]))
        wf.matmul(wf.softmax(scores, bias=bias, scale=number), bias).sum().backward()

    def multiply(m, n, k, number):
        wf.matmul(x[: least + m, : least + k], x[: least + k, : least + n], alpha=number)

    def decode(m, n, k, number):
        keys = cache[:m, :, :n, :k]
        wf.decode_attention(keys[:, :, 0], keys, keys, lengths[:m], window=number)

    functions = [
        lambda m, n, k, number: wf.threshold_and_cluster(x[:m, :n], number, k),
        lambda m, n, _, number: wf.softmax_backward(
            *[x[:m, :n]] * 2, bias_shapes=[(n,)], scale=number
        ),
        lambda m, n, k, number: wf.pair_bias_attention(x[:m, :k], *[x[:n, :k]] * 2, scale=number),
        lambda m, n, k, _: wf.sparse.coo(x[0, :k], places[:k], places[:k], (m, n)).T @ x[:m, 0],
        decode,
        *[multiply] * (5 if backend.on_gpu else 1),
        *[train] * hasattr(backend, "torch"),
    ]
    numbers = itertools.count(1)

    def call(function):
        number = next(numbers)
        sides = np.unravel_index(number * 7919 % 40**3, (40, 40, 40))
        function(*(int(side) + 1 for side in sides), number)

    return [partial(call, function) for function in functions], [x, cache, lengths, places]


def make_many_calls(name):
    backend, rng = backend_in_this_process(name), np.random.default_rng(0)
    in_jax, count = name.startswith("jax"), FEWER_CALLS.get(name, CALLS)
    calls = one_of_each(backend, rng, 64, ONE_OF_EACH_FAMILY if in_jax else DRAWS)
    # These are large enough to need scratch.
    calls += [] if in_jax else one_of_each(backend, rng, 2**12)
    placed = [call.place(backend) for call in calls]
    functions = [partial(call.run, backend, own) for call, own in zip(calls, placed, strict=True)]
    arrays = [each.array for own in placed for each in own.values()]
    if in_jax:
        # It compiles for every new shape, and keeps the code.
        return assert_flat(backend, functions, count, arrays)

    x, indices = backend.array(np.ones((3, 4)), F32), backend.array([0, 1, 2, 7], I32)
    functions += refused_calls(backend, x, indices) + training_steps(backend, rng)
    arrays += [x, indices]
    assert_flat(backend, functions, count * 3 // 5, arrays + [array.dtype for array in arrays])

    functions, arrays = changing_calls(backend, rng)
    assert_flat(backend, functions, count * 2 // 5, arrays, MOST_BYTES_OF_CHOICES * backend.on_gpu)


@pytest.mark.parametrize("name", [*BACKENDS, "jax-cpu", "jax-cuda"])
def test_memory_stays_flat(name):
    require(name)
    # These caches are bounded too, but would take the whole test to fill.
    settings = {
        "CUBLASLT_HEURISTICS_CACHE_CAPACITY": "0",
        "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0",
    }
    passes_fresh(make_many_calls, name, **settings)


def test_subclasses_without_end_are_not_all_kept(monkeypatch):
    for module, table in ((adapters, "BY_TYPE"), (frameworks, "_BY_TYPE")):
        monkeypatch.setattr(module, table, dict(getattr(module, table)))
    alive, index = weakref.WeakSet(), np.zeros(1, I32)
    for _ in range(1000):
        x = np.ones(1).view(type("Subclass", (np.ndarray,), {}))
        alive.add(type(x))
        assert wf.sum(x) == jax_sparse.coo_spmv(x, index, index, x, shape=(1, 1))[0] == 1
    gc.collect()
    assert len(alive) < 300
