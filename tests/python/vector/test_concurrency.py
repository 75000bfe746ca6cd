"""Calls from several Python threads and streams at once."""

import pytest

from support.dtypes import C64
from support.threads import cpu_threads, run_together
from vector.cases import OPERATORS, typical_case


@pytest.mark.parametrize("name", OPERATORS)
def test_several_threads_at_once(backend, rng, name):
    # Two of each shape, with different values, so that scratch shared by mistake would show.
    problems = [((150001,), -1), ((20001, 5), 0)] * 2
    cases = [typical_case(name, rng, shape, C64, axis, exact=True) for shape, axis in problems]
    jobs = [(case, [case.place(backend) for _ in range(6)]) for case in cases]

    def work(job):
        case, rounds = job
        if backend.on_gpu:
            # Let the launches queue up, so that the streams' kernels do run side by side.
            backend.stall()
        return [case.call(backend, inputs) for inputs in rounds]

    with cpu_threads(3):
        outcomes = run_together(backend, work, jobs)
    for case, rounds in zip(cases, outcomes, strict=True):
        for results in rounds:
            case.verify(backend, results)
