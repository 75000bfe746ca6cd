"""A lack of memory raises the framework's own error, writes nothing, and spoils no later call."""

import itertools
import re
from contextlib import suppress

import numpy as np
import pytest

import warpfuse as wf
from frameworks.conftest import driver  # noqa: F401
from frameworks.drivers import on_jax
from matmul.problems import BY_NAME
from robustness.allocations import Guarded, allocating_with
from robustness.draws import ROUND, one_of_each
from robustness.draws.matmul import call_of
from robustness.limits import lack_of_memory, memory_left
from robustness.processes import passes_fresh
from support.backends import load_backend, once_on_cpu
from support.dtypes import F16, F32, F64, I32
from support.errors import raises
from support.requirements import require
from warpfuse.compat import jax_sparse


class RefusedError(Exception):
    """Stands for whatever an allocator raises."""


def refusing(backend, allowed):
    """An `empty` that serves only so many requests."""
    guarded, requests = Guarded(backend), itertools.count()

    def empty(*arguments):
        if next(requests) == allowed:
            raise RefusedError
        return guarded(*arguments)

    return empty


def changed_arrays(call, placed):
    return [name for name, x in placed.items() if x.read().tobytes() != call.arrays[name].tobytes()]


def faults_when_refused(backend, call):
    """Refuses each allocation in turn. Gives how many there are, and what went wrong."""
    first, placed = call.outcome(backend), call.place(backend)
    for allowed in itertools.count():
        try:
            with allocating_with(backend, refusing(backend, allowed)):
                results = call.run(backend, placed)
        except RefusedError:
            if changed := changed_arrays(call, placed):
                return allowed, [f"refusing allocation {allowed} left {changed} written in {call}"]
        else:
            call.assert_repeated(backend, call.read_back(backend, placed, results), first)
            return allowed, []


@once_on_cpu
@pytest.mark.parametrize("seed", range(4))
def test_refusing_each_allocation_in_turn(backend, seed):
    size = 2 ** ((12, 16, 18, 20) if backend.on_gpu else (8, 12, 15, 17))[seed]
    calls = one_of_each(backend, np.random.default_rng(seed), size, ROUND * (1 + backend.on_gpu))
    counts, faults = zip(*(faults_when_refused(backend, call) for call in calls), strict=True)
    assert not any(faults), "\n\n".join(itertools.chain(*faults))
    assert sum(counts) > len(calls)


@once_on_cpu
def test_one_gradient_is_not_added_to_when_the_other_lacks_scratch(backend, rng):
    refusals = 0
    for name in ("aligned", "odd", "stepped", "few-columns", "shared-b"):
        case = BY_NAME[name].backward(rng, F16, accumulate=True)
        count, faults = faults_when_refused(backend, call_of(case))
        assert not faults, faults[0]
        refusals += count
    assert refusals > 0


@once_on_cpu
@pytest.mark.parametrize("side", [300, 2000])
def test_a_scan_that_lines_x_up_in_out_has_its_scratch_first(backend, side):
    x = backend.array(np.ones((side, side)), F16)[:, 1:]
    count = side * (side - 1)
    out = backend.array(np.zeros(count), F64)
    for allowed in itertools.count():
        with suppress(RefusedError), allocating_with(backend, refusing(backend, allowed)):
            wf.cumsum(x, None, dtype="float64", out=out)
            break
        assert not backend.read(out).any()
    assert allowed == backend.on_gpu
    np.testing.assert_array_equal(backend.read(out), np.arange(count) + 1)


def call_with_ever_more_memory(name):
    backend, failures = load_backend(name), 0
    error, message = lack_of_memory(backend)
    wf.set_num_threads(3)
    for call in one_of_each(backend, np.random.default_rng(0), 2 ** (20 if backend.on_gpu else 18)):
        first, placed = call.outcome(backend), call.place(backend)
        for spare in (2**power for power in itertools.count(17, 3 if backend.on_gpu else 1)):
            try:
                with memory_left(backend, spare):
                    results = call.run(backend, placed)
                break
            except error as caught:
                said = str(caught)
            assert re.search(message, said), f"{said} in {call}"
            assert not changed_arrays(call, placed), f"{said} after writing, in {call}"
            failures += 1
        call.assert_repeated(backend, call.read_back(backend, placed, results), first)
    assert failures >= 10


@pytest.mark.parametrize("name", ["numpy", "torch-cuda", "cupy"])
def test_under_a_limit(name):
    require(name)
    # The heap then has no large free blocks, which a limit would not count.
    passes_fresh(call_with_ever_more_memory, name, MALLOC_MMAP_THRESHOLD_=str(2**16))


def multiply_for_the_first_time(name):
    backend = load_backend(name)
    square, out = (backend.array(np.full((1200, 1200), value), F32) for value in (1, 0))
    error = backend.torch.OutOfMemoryError if name == "torch-cpu" else MemoryError
    assert wf.matmul_plan(square, square).route == "blas"
    wf.set_num_threads(4)
    wf.sum(square)  # starts the threads
    with memory_left(backend, 2**22), raises(error, "matmul", "scratch"):
        wf.matmul(square, square, out=out)
    assert not backend.read(out).any()
    # Room for one thread's buffer.
    with memory_left(backend, 200 * 2**20):
        wf.matmul(square, square, out=out)
    assert (backend.read(out) == 1200).all()
    assert (backend.read(wf.matmul(square, square)) == 1200).all()


@pytest.mark.parametrize("name", ["numpy", "torch-cpu"])
def test_no_room_for_openblas_buffers(name):
    require(name)
    passes_fresh(multiply_for_the_first_time, name, timeout=120)


# From `one(*shape, dtype=)`, which takes no memory, each makes a result of about n² elements.
SQUARED = {
    "correlate": lambda one, n: wf.correlate(one(n, 1), one(n)),
    "inner": lambda one, n: wf.inner(one(n, 1, 1), one(n, 1)),
    "take": lambda one, n: wf.take(one(n, 1), one(n, dtype=I32)),
    "matmul": lambda one, n: wf.matmul(one(n, 1), one(1, n)),
    "matmul of batches": lambda one, n: wf.matmul(one(n, 1, 1, 1), one(n, 1, 1)),
    "outer": lambda one, n: wf.outer(one(n), one(n)),
    "attention": lambda one, n: wf.pair_bias_attention(one(n, 1, 1, 1), *[one(n, 1, 1)] * 2),
    "sddmm": lambda one, n: wf.sparse.sddmm(
        wf.sparse.coo(one(1), *[one(1, dtype=I32)] * 2, (1, 1)), one(n, 1, 1, 1), one(n, 1, 1)
    ),
    "todense": lambda one, n: jax_sparse.coo_todense(
        one(1), *[one(1, dtype=I32)] * 2, shape=(n, n)
    ),
    "spmm": lambda one, n: jax_sparse.coo_spmm(
        one(1), *[one(1, dtype=I32)] * 2, one(1, n), shape=(n, 1)
    ),
}
# Of about n elements.
LINEAR = {
    "cumsum": lambda one, n: wf.cumsum(one(n)),
    "threshold_and_cluster": lambda one, n: wf.threshold_and_cluster(one(n), 1, 1),
    "softmax": lambda one, n: wf.softmax(one(n)),
    "softmax_backward": lambda one, n: wf.softmax_backward(one(n), one(n), bias_shapes=[(n,)]),
    "attention": lambda one, n: wf.pair_bias_attention(one(n, 1, 1), *[one(1, 1)] * 2),
    "merge_attention": lambda one, n: wf.merge_attention(one(1, n, 1), one(1, n)),
    "matmul_backward": lambda one, n: wf.matmul_backward(one(n, 1), one(1, 1), one(n, 1)),
    "fromdense": lambda one, n: jax_sparse.coo_fromdense(one(1, 1), nnz=n, index_dtype="int64"),
}


def maker_of_repeats(backend):
    def one(*shape, dtype=F32):
        return backend.view(
            backend.upload(np.zeros(16, np.uint8)), dtype, shape, [0] * len(shape), 0
        )

    return one


def test_a_result_larger_than_any_machine(backend):
    one, (error, message) = maker_of_repeats(backend), lack_of_memory(backend)
    for calls, n in ((SQUARED, 2**25), (LINEAR, 2**50)):
        for call in calls.values():
            with pytest.raises(error, match=message):
                call(one, n)
            call(one, 2)


@pytest.mark.parametrize(
    ("calls", "n"),
    [(SQUARED, 2**31 - 1), (SQUARED, 2**32), (SQUARED, 2**40 + 1), (LINEAR, 2**60)],
    ids=["bytes", "elements wrap to 0", "elements wrap", "padded bytes"],
)
def test_a_size_that_overflows(backend, calls, n):
    for call in calls.values():
        with pytest.raises(ValueError, match="limit"):
            call(maker_of_repeats(backend), n)


@on_jax
def test_a_result_too_large_for_jax(driver):  # noqa: F811
    x = driver.array(np.ones(2**23, F32))
    with pytest.raises((RuntimeError, ValueError), match=r"RESOURCE_EXHAUSTED|Out of memory"):
        wf.outer(x, x).block_until_ready()
    assert driver.read(wf.outer(x[:1], x[:2])).tolist() == [[1, 1]]
