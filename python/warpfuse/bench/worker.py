"""Measures one family in a process of its own."""

import contextlib
import importlib
import os
import pickle
import subprocess
import sys
from typing import Self

from warpfuse.bench.case import BenchError
from warpfuse.bench.family_run import Job, measure_family
from warpfuse.bench.results import Run
from warpfuse.bench.selection import Selection
from warpfuse.bench.storage import load

PROGRAM = f"import sys, {__name__} as worker; worker.serve(*sys.argv[1:])"
EXIT_SECONDS = 10  # for an interrupted process to save what it has


class WorkerError(Exception):
    """The process ended before its family did."""


class Worker:
    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        # For a GPU, all import their framework at once. On a CPU they would only take its memory.
        self._process = self._start() if selection.primary.device == "cuda" else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process is None or self._process.stdin is None:
            return
        with contextlib.suppress(OSError):
            self._process.stdin.close()  # which ends one that still waits for its job
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_SECONDS)
        self._process.kill()
        self._process.wait()

    def measure(self, job: Job) -> Run:
        self._process = self._process or self._start()
        self._process.communicate(pickle.dumps(job))
        if status := self._process.returncode:
            raise WorkerError(f"{self._selection.name} ended its process, with status {status}")
        return load(job.json(self._selection))

    def _start(self) -> subprocess.Popen[bytes]:
        selection = self._selection
        words = [sys.executable, "-P", "-c", PROGRAM, selection.name, selection.primary.package]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        return subprocess.Popen(words, stdin=subprocess.PIPE, env=environment)


def serve(family: str, framework: str) -> None:
    """The other process: waits for its job on standard input."""
    try:
        importlib.import_module(framework)
        if message := sys.stdin.buffer.read():
            job = pickle.loads(message)
            measure_family(Selection(family, job.args), job)
    except BenchError as error:
        sys.exit(f"warpfuse bench: {error}")
    except KeyboardInterrupt:  # the first process has it too, and shows it
        sys.exit(1)
