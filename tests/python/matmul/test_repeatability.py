"""The same inputs give the same bits: run after run, on any stream, and replayed from a graph."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from matmul.problems import BY_NAME
from support.backends import on_gpu, once_on_each_device, only_on
from support.dtypes import BF16, F32
from support.layouts import overwrite
from support.streams import late_inputs
from support.threads import run_together
from support.tolerances import assert_same_bits

NAMES = ["aligned", "odd", "one-row", "dot-stepped", "deep", "deep-heads", "tiny", "shared-b"]
NAMES += ["shallow-odd"]

each_dtype = pytest.mark.parametrize("dtype", [BF16, F32], ids=str)
each_problem = pytest.mark.parametrize("name", NAMES)
# A copy before the product, and another after it, must keep their places in the stream too.
with_packing = pytest.mark.parametrize("name", [*NAMES, "large-stepped"])


def both_directions(rng, name, dtype):
    return BY_NAME[name].forward(rng, dtype), BY_NAME[name].backward(rng, dtype)


def assert_repeated(case, placed, first, label):
    for name, expected in zip(case.outputs, first, strict=True):
        assert_same_bits(placed[name].read(), expected, f"{name} in {label} of {case}")


@once_on_each_device
@each_dtype
@each_problem
def test_many_runs(backend, rng, name, dtype):
    for case in both_directions(rng, name, dtype):
        placed = case.place(backend)
        first = case.verify(backend, placed, case.call(placed))
        for run in range(1, 10):
            case.call(placed)
            assert_repeated(case, placed, first, f"run {run}")


def test_several_callers_at_once(backend, rng):
    names = 2 * ["aligned", "deep", "dot-stepped"]
    cases = [case for name in names for case in both_directions(rng, name, F32)]
    alone = [case.check(backend) for case in cases]
    jobs = [(case, case.place(backend)) for case in cases]
    run_together(backend, lambda job: [job[0].call(job[1]) for _ in range(5)], jobs)
    for (case, placed), first in zip(jobs, alone, strict=True):
        assert_repeated(case, placed, first, "a run among others")


@only_on("torch-cuda")
@pytest.mark.parametrize("name", ["large", "large-shared", "few-rows", "tiny"])
def test_a_new_thread_that_has_not_touched_the_gpu(backend, rng, name):
    # The first call leaves scratch in PyTorch's cache, so that nothing gives the thread a context.
    case = BY_NAME[name].forward(rng, BF16)
    first = case.check(backend)
    placed = case.place(backend)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(case.call, placed).result()
    assert_repeated(case, placed, first, "a new thread")


@on_gpu
@each_dtype
@with_packing
def test_a_side_stream(backend, rng, name, dtype):
    for old, new in zip(*(both_directions(rng, name, dtype) for _ in range(2)), strict=True):
        with late_inputs(backend, old, new) as placed:
            new.verify(backend, placed, new.call(placed))


@only_on("torch-cuda")
@each_dtype
@with_packing
def test_capture_then_new_values_then_replay(backend, rng, name, dtype):
    for captured, *later in zip(
        *(both_directions(rng, name, dtype) for _ in range(3)), strict=True
    ):
        placed = captured.place(backend)
        graph, results = backend.capture(partial(captured.call, placed))
        # Twice, because the second replay meets the scratch that the first one left.
        for case in later:
            overwrite(placed, case.place(backend))
            graph.replay()
            case.verify(backend, placed, results)
