"""Makes numbered random calls, in a process that a crash or a lost GPU may end."""

import faulthandler
import json
import traceback

import warpfuse as wf
from robustness.allocations import Guarded, allocating_with
from robustness.draws import numbered_call
from robustness.processes import backend_in_this_process, run_fresh

SECONDS_UNTIL_HUNG = 120
MOST_PROCESSES = 4


def check_guarded(backend, call):
    placed, guarded = call.place(backend), Guarded(backend)
    with allocating_with(backend, guarded):
        results = call.run(backend, placed)
    guarded.assert_intact()
    call.assert_right(backend, call.read_back(backend, placed, results))


def make_calls(framework, seed, numbers):
    """Reports on its output before each call, and after it with what went wrong."""
    backend = backend_in_this_process(framework)
    wf.set_num_threads(3)
    for number in numbers:
        faulthandler.dump_traceback_later(SECONDS_UNTIL_HUNG, exit=True)
        call, fault = numbered_call(backend, seed, number), None
        print(json.dumps({"call": str(call)}), flush=True)
        try:
            check_guarded(backend, call)
        except Exception as error:
            depth = -1 if isinstance(error, AssertionError) else -4
            fault = "".join(traceback.format_exception(error, limit=depth, chain=False))
        print(json.dumps({"fault": fault}), flush=True)
        if fault:
            backend.synchronize()  # raises if a kernel has made the GPU unusable


def faults_of(framework, seed, numbers):
    """By call number: the call, and what went wrong. After a crash, a new process goes on."""
    faults, left = {}, list(numbers)
    for _ in range(MOST_PROCESSES):
        run = run_fresh(make_calls, framework, seed, left, timeout=None)
        death = f"the process ended with status {run.returncode}\n{run.stderr[-1500:]}"
        call = fault = None
        for report in (json.loads(line) for line in run.stdout.splitlines() if line[:2] == '{"'):
            if "call" in report:
                call, fault = report["call"], None
                continue
            number, fault = left.pop(0), report["fault"]
            if fault:
                faults[number] = f"{call}\n{fault}"
            call = None
        if not left:
            assert run.returncode == 0 or fault, death
            return faults
        if not fault:
            faults[left.pop(0)] = f"{call or 'while it was drawn'}\n{death}"
    if left:
        faults[left[0]] = f"after {MOST_PROCESSES} crashes, {len(left)} calls were not made"
    return faults
