"""Calls from several Python threads and streams at once, and from a forked process."""

import subprocess
import sys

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


# A fresh interpreter, so that the state of the thread pools at the fork is known.
FORK_SCRIPT = """
import os, signal, threading
import numpy as np
import warpfuse as wf

wf.set_num_threads(4)
x = np.ones(2**21)

def work():
    assert wf.sum(x) == wf.cumsum(x)[-1] == wf.inner(x, x) == x.size

done = threading.Event()

def work_until_done():
    while not done.is_set():
        work()

def work_in_a_child(generations):
    child = os.fork()
    if child == 0:
        signal.alarm(30)  # ends a child that hangs
        work()
        if generations > 1:
            work_in_a_child(generations - 1)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status == 0, f"the child ended with {{status}}"

{before_the_fork}
try:
    work_in_a_child(generations=2)
finally:
    done.set()
work()
"""
BEFORE_THE_FORK = {
    "unused": "",
    "used": "work()",
    "in use": "work(); threading.Thread(target=work_until_done).start()",
    "used by torch": "import torch; torch.set_num_threads(4); torch.ones(2**22).exp().sum()",
}


@pytest.mark.parametrize("threads", BEFORE_THE_FORK)
def test_use_after_fork(threads):
    if "torch" in threads:
        pytest.importorskip("torch")
    script = FORK_SCRIPT.format(before_the_fork=BEFORE_THE_FORK[threads])
    run = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=120
    )
    assert run.returncode == 0, run.stderr
