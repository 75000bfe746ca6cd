"""The same inputs give the same bits: run after run, on any stream, and at any CPU thread count."""

from functools import partial

import pytest

from softmax.cases import typical_case
from support import data
from support.backends import on_gpu, once_on_cpu, only_on
from support.dtypes import BF16, F32, F64
from support.layouts import overwrite
from support.streams import late_inputs
from support.threads import cpu_threads, run_together
from support.tolerances import assert_same_bits

# Shape, mask, biases, axis. Each is large enough to be shared among threads or blocks.
PROBLEMS = [
    ((300007,), None, [], -1),
    ((3, 70001), (70001,), [(70001,)], -1),
    ((150, 1, 37, 37), (150, 1, 1, 37), [(1, 1, 37, 37)], -1),
    ((3, 100003), (100003,), [], -1),
    ((3001, 33), None, [], 0),
    ((5000, 32), None, [(32,)], -1),
    ((3001, 40), (3001, 1), [(3001, 1)], 0),
]

each_problem = pytest.mark.parametrize("problem", PROBLEMS, ids=lambda problem: str(problem[0]))


def both_directions(rng, problem, dtype=F32):
    shape, mask, biases, axis = problem
    forward = typical_case(rng, shape, dtype, mask, biases, F32, axis=axis)
    return forward, forward.backward(data.noise(rng, shape, dtype))


def assert_repeated(backend, results, first, label):
    for result, expected in zip(results, first, strict=True):
        assert_same_bits(backend.read(result), expected, label)


@once_on_cpu
@each_problem
@pytest.mark.parametrize("dtype", [BF16, F32], ids=str)
def test_many_runs(backend, rng, problem, dtype):
    for case in both_directions(rng, problem, dtype):
        inputs = case.place(backend)
        first = case.verify(backend, case.call(inputs))
        for run in range(1, 30):
            assert_repeated(backend, case.call(inputs), first, f"run {run} of {case}")


@only_on("numpy")
@each_problem
@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_every_thread_count(backend, rng, problem, dtype):
    for case in both_directions(rng, problem, dtype):
        inputs = case.place(backend)
        with cpu_threads(1):
            alone = case.verify(backend, case.call(inputs))
        for count in range(2, 6):
            with cpu_threads(count):
                assert_repeated(backend, case.call(inputs), alone, f"{case} on {count} threads")


def test_several_callers_at_once(backend, rng):
    cases = [case for problem in PROBLEMS[1:3] for case in both_directions(rng, problem)]
    jobs = [(case, case.place(backend)) for case in cases]
    alone = [case.verify(backend, case.call(inputs)) for case, inputs in jobs]
    together = run_together(backend, lambda job: [job[0].call(job[1]) for _ in range(5)], jobs)
    for case, runs, first in zip(cases, together, alone, strict=True):
        for results in runs:
            assert_repeated(backend, results, first, f"{case} among others")


@on_gpu
@each_problem
def test_a_side_stream(backend, rng, problem):
    for old, new in zip(*(both_directions(rng, problem) for _ in range(2)), strict=True):
        with late_inputs(backend, old, new) as inputs:
            new.verify(backend, new.call(inputs))


@only_on("torch-cuda")
@each_problem
def test_capture_then_new_values_then_replay(backend, rng, problem):
    for captured, *later in zip(*(both_directions(rng, problem) for _ in range(3)), strict=True):
        inputs = captured.place(backend)
        graph, results = backend.capture(partial(captured.call, inputs))
        # Twice, because the second replay meets the scratch that the first one left.
        for case in later:
            overwrite(inputs, case.place(backend))
            graph.replay()
            case.verify(backend, results)
