"""A command from start to end: choose the cases, compile the peers, then measure each family."""

import argparse
import contextlib
import dataclasses
from collections.abc import Sequence

import warpfuse as wf
from warpfuse.bench.family_run import Job, measure_family
from warpfuse.bench.machine import describe_build, describe_machine
from warpfuse.bench.rehearsal import Disasters, rehearse, trials_for
from warpfuse.bench.selection import Selection, select
from warpfuse.bench.storage import make_folder
from warpfuse.bench.terminal import Terminal
from warpfuse.bench.worker import Worker, WorkerError


def run_benchmark(args: argparse.Namespace) -> bool:
    """Returns whether every family finished, and every result of warpfuse was right."""
    selections, terminal = select(args), Terminal()
    make_folder(args.output)
    # In a process of its own, a family leaves the next no memory, threads or broken GPU context.
    apart = len(selections) > 1 and not args.quick
    failed = []
    with contextlib.ExitStack() as at_any_end:
        workers = [at_any_end.enter_context(Worker(each)) for each in selections if apart]
        job = Job(args, describe_build(), _rehearse(selections, args, terminal))
        for index, selection in enumerate(selections):
            try:
                run = workers[index].measure(job) if apart else measure_family(selection, job)
            except WorkerError as error:
                terminal.say(f"FAILED: {error}", "yellow")
                failed.append(selection.name)
                continue
            job = dataclasses.replace(job, ceilings=[*job.ceilings, *run.ceilings])
            if run.failures:
                failed.append(selection.name)
    if failed and len(selections) > 1:
        terminal.say(f"FAILED: {', '.join(failed)}", "bold")
    return not failed


def _rehearse(
    selections: Sequence[Selection], args: argparse.Namespace, terminal: Terminal
) -> Disasters:
    """For all the families at once, which keeps every core busy."""
    trials = [
        trial
        for each in selections
        for trial in trials_for(each.family, each.peers, each.primary.device)
    ]
    if not trials:
        return {}
    machine = describe_machine(selections[0].primary.device)
    machine.threads = args.threads or wf.get_num_threads()
    with terminal.progress(2) as announce:
        announce(f"compiling the peers: {len(trials)} cases")
        disasters = rehearse(trials, machine)
        announce("compiled the peers")
    return disasters
