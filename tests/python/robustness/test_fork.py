"""Every family in a child of fork. Each parent is a fresh interpreter, so its state is known."""

import hashlib
import multiprocessing
import os
import signal
import threading
import traceback
from unittest import mock

import numpy as np
import pytest

import warpfuse as wf
from robustness.draws import ONE_OF_EACH_FAMILY, one_of_each
from robustness.processes import passes_fresh
from support.backends import load_backend
from support.dtypes import F32
from support.requirements import require
from warpfuse.sparse.pattern import Pattern

SECONDS_UNTIL_HUNG = 120

on_each_gpu_framework = pytest.mark.parametrize("name", ["torch-cuda", "cupy"])


def in_a_child(work):
    child = os.fork()
    if child == 0:
        signal.alarm(SECONDS_UNTIL_HUNG)
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status == 0, f"the child ended with {status}"


def use_the_threads():
    """Each call is large enough to be spread over them. The product runs OpenBLAS."""
    x, square = np.ones(2**19), np.ones((400, 400), F32)
    assert wf.sum(x) == wf.cumsum(x)[-1] == wf.inner(x, x) == x.size
    assert wf.matmul_plan(square, square).route == "blas"
    assert (wf.matmul(square, square) == 400).all()


def use_every_family(name="numpy", seed=0):
    """Holds the results to the oracles, and returns a digest of their bits."""
    backend, digest = load_backend(name), hashlib.sha256()
    use_the_threads()
    for call in one_of_each(backend, np.random.default_rng(seed), 2**16, ONE_OF_EACH_FAMILY):
        outcome = call.outcome(backend)
        call.assert_right(backend, outcome)
        digest.update(b"".join(result.tobytes() for result in outcome.results))
    return digest.hexdigest()


def in_a_child_and_a_grandchild():
    in_a_child(lambda: (use_every_family(), in_a_child(use_every_family)))


def fork_while_a_thread_plans():
    planning, forked, build = threading.Event(), threading.Event(), Pattern._build

    def build_slowly(*arguments):
        if not planning.is_set():
            planning.set()
            forked.wait()
        return build(*arguments)

    A = wf.sparse.fromdense(np.tri(3))
    with mock.patch.object(Pattern, "_build", build_slowly):
        threading.Thread(target=A.prepare, args=(True,)).start()
        planning.wait()
        try:
            in_a_child(lambda: np.testing.assert_array_equal(A.T @ np.ones(3), [3, 2, 1]))
        finally:
            forked.set()


def fork_before_during_and_after_calls():
    wf.set_num_threads(4)
    in_a_child_and_a_grandchild()
    expected = [use_every_family(seed=seed) for seed in range(2)]
    in_a_child_and_a_grandchild()

    fork_while_a_thread_plans()

    done, rounds = threading.Event(), []

    def keep_calling(work):
        while not done.is_set():
            work()
        rounds.append(work)

    works = use_the_threads, use_every_family
    callers = [threading.Thread(target=keep_calling, args=(work,)) for work in works]
    for caller in callers:
        caller.start()
    try:
        in_a_child_and_a_grandchild()
        for _ in range(10):
            in_a_child(use_the_threads)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            found = pool.starmap_async(use_every_family, [("numpy", 0), ("numpy", 1)])
            assert found.get(SECONDS_UNTIL_HUNG) == expected
    finally:
        done.set()
    for caller in callers:
        caller.join()
    assert len(rounds) == len(works), "a thread that was calling has failed"
    assert use_every_family() == expected[0]


def test_before_during_and_after_calls():
    passes_fresh(fork_before_during_and_after_calls)


def fork_once_pytorch_has_threads():
    import torch

    wf.set_num_threads(4)
    torch.set_num_threads(4)
    torch.ones(2**22).exp().sum()
    in_a_child_and_a_grandchild()

    expected = [use_every_family("torch-cpu", seed) for seed in range(2)]
    loader = torch.utils.data.DataLoader(
        range(2),
        collate_fn=lambda seeds: use_every_family("torch-cpu", *seeds),
        num_workers=2,
        multiprocessing_context="fork",
        timeout=SECONDS_UNTIL_HUNG,
    )
    assert list(loader) == expected


def test_pytorchs_threads_and_data_loader():
    require("torch-cpu")
    passes_fresh(fork_once_pytorch_has_threads)


def fork_before_cuda_starts(name):
    wf.set_num_threads(3)
    use_every_family()
    use_every_family("torch-cpu" if name == "torch-cuda" else "numpy")
    in_a_child(lambda: use_every_family(name))


@on_each_gpu_framework
def test_calls_on_the_cpu_leave_cuda_to_a_child(name):
    require(name)
    passes_fresh(fork_before_cuda_starts, name)


def fork_after_cuda_starts(name):
    backend = load_backend(name)
    before = use_every_family(name)
    x, out = backend.array([1, 2], F32), backend.array([0, 0], F32)

    def child():
        with pytest.raises(RuntimeError, match="fork"):
            wf.cumsum(x, out=out)
        # Here the framework, which must allocate the result, is the first to notice.
        with pytest.raises(RuntimeError, match=r"fork|initialization"):
            wf.cumsum(x)
        use_every_family()

    in_a_child(child)
    assert use_every_family(name) == before


@on_each_gpu_framework
def test_a_child_of_a_user_of_cuda_is_told_and_has_the_cpu(name):
    require(name)
    passes_fresh(fork_after_cuda_starts, name)
