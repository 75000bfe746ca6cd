"""Eight threads, each on its own stream, get the bits that one thread gets."""

import sys
import threading
from types import ModuleType

import numpy as np
import pytest

import warpfuse as wf
from robustness.draws import DRAWS, ONE_OF_EACH_FAMILY, one_of_each
from robustness.processes import backend_in_this_process, passes_fresh
from robustness.training import training_steps
from support.backends import BACKENDS
from support.errors import raises
from support.requirements import require
from support.threads import run_together
from support.tolerances import assert_same_bits

THREADS = 8


def in_step(backend, works):
    """Each thread has a list of functions. All start their next one at the same moment."""
    barrier = threading.Barrier(THREADS, timeout=300)
    if backend.on_gpu:
        backend.stall()  # compiles

    def work(functions):
        results = []
        try:
            for function in functions:
                barrier.wait()
                if backend.on_gpu:
                    # Let the launches queue up, so that the streams' kernels do run side by side.
                    backend.stall()
                results.append(function())
        except threading.BrokenBarrierError:
            pass  # another thread raises the cause
        except BaseException:
            barrier.abort()
            raise
        return results

    return run_together(backend, work, works)


def outcomes_together(backend, lists):
    """Gives (call, outcome) pairs."""
    jobs = [[(call, call.place(backend)) for call in calls] for calls in lists]
    works = [[lambda job=job: job[0].run(backend, job[1]) for job in own] for own in jobs]
    return [
        (call, call.read_back(backend, placed, results))
        for own, returned in zip(jobs, in_step(backend, works), strict=True)
        for (call, placed), results in zip(own, returned, strict=True)
    ]


def race_from_a_cold_start(name):
    backend, rng = backend_in_this_process(name), np.random.default_rng(0)
    wf.set_num_threads(3)
    sys.setswitchinterval(1e-5)
    # JAX compiles each call.
    functions = ONE_OF_EACH_FAMILY if name.startswith("jax") else DRAWS
    size, kinds = (2**18, 4) if backend.on_gpu else (2**16, 2)
    drawn = [one_of_each(backend, rng, size, functions) for _ in range(kinds)]
    lists = [drawn[thread % kinds] for thread in range(THREADS)]

    # All threads meet at each operator's first use. Then each runs another operator.
    outcomes = outcomes_together(backend, lists)
    turned = [[calls[i] for i in rng.permutation(len(calls))] for calls in lists]
    outcomes += outcomes_together(backend, turned)
    steps = [training_steps(backend, rng) for _ in range(THREADS)]
    gradients = in_step(backend, steps)

    alone = {}
    for call, outcome in outcomes:
        if id(call) not in alone:
            alone[id(call)] = call.outcome(backend)
            call.assert_right(backend, alone[id(call)])
        call.assert_repeated(backend, outcome, alone[id(call)])
    for own_steps, own_gradients in zip(steps, gradients, strict=True):
        for step, found in zip(own_steps, own_gradients, strict=True):
            for pair in zip(found, step(), strict=True):
                assert_same_bits(*map(backend.read, pair), f"a gradient of {step.args[0]}")


@pytest.mark.parametrize("name", [*BACKENDS, "jax-cpu", "jax-cuda"])
def test_eight_threads_from_a_cold_start(name):
    require(name)
    passes_fresh(race_from_a_cold_start, name)


def leave_daemon_threads_calling():
    x, started = np.ones((700, 700), np.float32), threading.Semaphore(0)

    def keep_calling(function, *arguments):
        while True:
            function(*arguments)
            started.release()

    small = [(wf.sum, x[:2, :2]), (wf.threshold_and_cluster, x[:2, :9], 0.5, 2)]
    for call in [(wf.matmul, x, x), (wf.softmax, x), *small] * 2:
        threading.Thread(target=keep_calling, args=call, daemon=True).start()
    for _ in range(200):
        assert started.acquire(timeout=300)


def test_the_interpreter_may_end_while_daemon_threads_call():
    passes_fresh(leave_daemon_threads_calling)


@pytest.mark.parametrize(
    "library", ["torch", "cupy", "jax", "scipy.sparse", "jax.experimental.sparse"]
)
def test_while_another_thread_imports_a_library(monkeypatch, library):
    """Until its import ends, a module is known but lacks its contents."""
    monkeypatch.setitem(sys.modules, library, ModuleType(library))
    assert wf.sum(np.float32(2)) == 2
    A = wf.sparse.fromdense(np.eye(2))
    assert (A.T @ np.ones(2)).tolist() == [1, 1]
    with raises(TypeError, "sum", "list"):
        wf.sum([1.0])
    with raises(TypeError, "sparse.asmatrix", "list"):
        wf.sparse.asmatrix([1.0])
