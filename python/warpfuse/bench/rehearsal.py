"""Runs each case once on the peers that compile, in other processes, before anything is timed.

That fills their caches on disk from many cores. And a peer that kills its process, hangs or leaves
the GPU unusable is found where it cannot end the run.
"""

import contextlib
import multiprocessing
import os
import sys
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import NamedTuple

from warpfuse.bench.case import Family, Operands, Spellings
from warpfuse.bench.frameworks import Framework, Library, Torch
from warpfuse.bench.lineup import describe_error
from warpfuse.bench.results import Machine

MOST_PROCESSES = 16
GPU_BYTES_PER_PROCESS = 5 * 2**30
PATIENCE_SECONDS = 120
EXIT_SECONDS = 5


Disasters = dict[tuple[str, str], str]  # what went wrong, by peer's and case's name


class Trial(NamedTuple):
    """Only what the peer needs of a case, so that the rest of it need not pickle."""

    peer: type[Torch]
    case: str
    make_operands: Callable[[Framework], Operands]
    spellings: Spellings


def trials_for(family: Family, peers: Sequence[type[Library]], device: str) -> list[Trial]:
    return [
        Trial(peer, case.name, case.make_operands, case.spellings[peer.name])
        for peer in peers
        if family.rehearsed and peer is not Torch and issubclass(peer, Torch)
        if peer.may_run_on(device)
        for case in family.cases_of(peer.name)
    ]


def rehearse(trials: Sequence[Trial], machine: Machine) -> Disasters:
    """Finds the trials that must not be repeated."""
    # The longest first, so that the processes end together.
    waiting = deque(sorted(trials, key=lambda trial: -len(trial.spellings)))
    disasters = {}

    def take_trials() -> None:
        while waiting:
            with contextlib.closing(_Process(machine)) as process:
                if process.trouble():
                    return  # no peer is to blame, and the run can do without
                trouble = None
                with contextlib.suppress(IndexError):  # none is left
                    while trouble is None:
                        trial = waiting.popleft()
                        trouble = process.attempt(trial)
                    disasters[trial.peer.name, trial.case] = trouble

    count = min(len(trials), len(os.sched_getaffinity(0)), MOST_PROCESSES)
    if machine.gpu is not None:
        count = min(count, machine.gpu.memory_bytes // GPU_BYTES_PER_PROCESS)
    count = max(count, 1)
    with ThreadPoolExecutor(count) as pool:
        try:
            for taker in [pool.submit(take_trials) for _ in range(count)]:
                taker.result()
        finally:
            waiting.clear()  # so that an interrupt does not wait for the rest
    return disasters


class _Process:
    def __init__(self, machine: Machine) -> None:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        self._connection, other_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(other_end, machine), daemon=True)
        self._process.start()
        other_end.close()

    def attempt(self, trial: Trial) -> str | None:
        with contextlib.suppress(OSError):  # it has ended, as the wait will tell
            self._connection.send(trial)
        return self.trouble()

    def trouble(self) -> str | None:
        """Waits until the process is ready for a trial, or says why it will never be."""
        if not self._connection.poll(PATIENCE_SECONDS):
            self._process.kill()
            return f"no result in {PATIENCE_SECONDS} s"
        try:
            answer: str | None = self._connection.recv()
        except (EOFError, OSError):
            self._process.join()
            return f"it ended its process, with status {self._process.exitcode}"
        return answer

    def close(self) -> None:
        self._connection.close()  # which ends it
        self._process.join(EXIT_SECONDS)
        self._process.kill()
        self._process.join()


def _serve(connection: Connection, machine: Machine) -> None:
    with open(os.devnull, "w") as nowhere:  # the run itself repeats any warning
        for stream in (sys.stdout, sys.stderr):
            os.dup2(nowhere.fileno(), stream.fileno())
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # the other cores are taken
    torch = Torch("cpu" if machine.gpu is None else "cuda")
    torch.module.set_num_threads(machine.threads)  # compiled code depends on it
    while True:
        try:
            torch.synchronize()
            torch.release_memory()
        except RuntimeError as error:
            connection.send(describe_error(error))
            return
        connection.send(None)
        try:
            trial = connection.recv()
        except EOFError:
            return
        with contextlib.suppress(Exception):  # the run meets it again, and reports it
            _run_once(trial, torch.device)


def _run_once(trial: Trial, device: str) -> None:
    peer = trial.peer(device)
    peer.reseed()
    operands = trial.make_operands(peer)
    for call in peer.bind(trial.spellings).values():
        with contextlib.suppress(Exception):  # the other spellings can still compile
            call(*operands)
