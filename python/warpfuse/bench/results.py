"""What a run found, and its JSON form."""

import dataclasses
import json
import math
import typing
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from warpfuse.bench.case import WARPFUSE, BenchError, Point

FORMAT = "warpfuse-bench"
FORMAT_VERSION = 1

READ = "read"
CACHED_READ = "read in cache"
COPY = "copy"
SMALLEST_KERNEL = "smallest kernel"
ARITHMETIC = "{} arithmetic"  # in a real dtype


@dataclass
class Timing:
    library: str
    spelling: str
    microseconds: float


@dataclass
class Problem:
    """Why a contender was left out."""

    library: str
    spelling: str
    reason: str


@dataclass
class PlanCost:
    name: str
    microseconds: float
    plan_bytes: int
    index_bytes: int

    @property
    def share_of_indices(self) -> float:
        return self.plan_bytes / self.index_bytes


@dataclass
class CaseResult:
    name: str
    least_bytes: int
    floor_microseconds: float | None = None
    scratch_bytes: int | None = None
    baseline: str | None = None  # the name of a case in the same group
    route: str | None = None
    timings: list[Timing] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    plans: list[PlanCost] | None = None
    point: Point | None = None

    @property
    def ours(self) -> Timing | None:
        return _fastest([timing for timing in self.timings if timing.library == WARPFUSE])

    @property
    def best_peer(self) -> Timing | None:
        return _fastest([timing for timing in self.timings if timing.library != WARPFUSE])

    @property
    def ratio(self) -> float | None:
        """How many times faster warpfuse is than the best peer."""
        return self.ratio_to({timing.library for timing in self.timings} - {WARPFUSE})

    def ratio_to(self, libraries: Collection[str]) -> float | None:
        """How many times faster warpfuse is than the best of these."""
        best = _fastest([timing for timing in self.timings if timing.library in libraries])
        if self.ours is None or best is None:
            return None
        return best.microseconds / self.ours.microseconds

    def percent_of_floor_speed(self, timing: Timing | None) -> float | None:
        if timing is None or self.floor_microseconds is None:
            return None
        return 100 * self.floor_microseconds / timing.microseconds


@dataclass
class GroupResult:
    name: str
    cases: list[CaseResult] = field(default_factory=list)
    sweep: bool = False
    by_peer: bool = False

    @property
    def title(self) -> str:
        return self.name[:1].upper() + self.name[1:]

    @property
    def plans(self) -> list[tuple[CaseResult, PlanCost, float]]:
        """Each with its case, and its time as a number of warpfuse's calls of that case."""
        return [
            (case, plan, plan.microseconds / case.ours.microseconds)
            for case in self.cases
            if case.ours is not None
            for plan in case.plans or ()
        ]

    def percent_of_baseline_time(self, case: CaseResult) -> float | None:
        baseline = next((each.ours for each in self.cases if each.name == case.baseline), None)
        if case.ours is None or baseline is None:
            return None
        return 100 * case.ours.microseconds / baseline.microseconds


@dataclass
class Ceiling:
    name: str
    case: str
    least_bytes: int
    best: Timing
    operations: int = 0

    @property
    def operations_per_microsecond(self) -> float:
        return self.operations / self.best.microseconds

    @property
    def bytes_per_microsecond(self) -> float:
        return self.least_bytes / self.best.microseconds


@dataclass
class Gpu:
    name: str
    memory_bytes: int
    multiprocessors: int
    kernels: str
    uuid: str | None = None


@dataclass
class Machine:
    cpu: str
    simd_target: str
    threads: int
    last_cache_bytes: int  # 0 where the system does not say
    gpu: Gpu | None  # None in a run on the CPU


@dataclass
class Build:
    """Which warpfuse was measured."""

    digest: str  # of its compiled and Python code
    revision: str | None = None  # git's, where it runs from a checkout


@dataclass
class Run:
    family: str
    command: str
    date: str
    machine: Machine
    versions: dict[str, str]
    peers: list[str]
    complete: bool = False
    ceilings: list[Ceiling] = field(default_factory=list)
    groups: list[GroupResult] = field(default_factory=list)
    host_time: CaseResult | None = None
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # warpfuse's own wrong results and errors
    build: Build | None = None

    @property
    def stem(self) -> str:
        """The name of this run's files."""
        return f"{self.family}-{'cpu' if self.machine.gpu is None else 'cuda'}"


def _fastest(timings: list[Timing]) -> Timing | None:
    return min(timings, key=lambda timing: timing.microseconds, default=None)


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BenchError(f"cannot make the folder {folder}: {error.strerror}") from error


def write_text(path: Path, text: str) -> None:
    """Replaces the file in one step, so that an interrupted run leaves a whole one."""
    unfinished = path.with_name(path.name + ".part")
    try:
        unfinished.write_text(text, encoding="utf-8")
        unfinished.replace(path)
    except OSError as error:
        raise BenchError(f"cannot write {path}: {error.strerror}") from error


def save(run: Run, path: Path) -> None:
    record = {"format": FORMAT, "format_version": FORMAT_VERSION, **dataclasses.asdict(run)}
    write_text(path, json.dumps(record, indent=1) + "\n")


def load(path: Path) -> Run:
    try:
        record = json.loads(path.read_bytes())
    except OSError as error:
        raise BenchError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise BenchError(f"{path} is not JSON: {error}") from error
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise BenchError(f"{path} was not written by warpfuse bench")
    if (version := record.get("format_version")) != FORMAT_VERSION:
        raise BenchError(f"{path} has format version {version}; this reads {FORMAT_VERSION}")
    run: Run = _decode(Run, record, f"{path} is damaged: run")
    if not run.family.replace("-", "_").isidentifier():  # it names the files that a report writes
        raise BenchError(f"{path} is damaged: {run.family!r} is not a family's name")
    return run


def _decode(kind: Any, value: Any, where: str) -> Any:
    """Builds the annotated type `kind` from JSON, or says which entry does not fit."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if type(None) in arguments:
        return None if value is None else _decode(arguments[0], value, where)
    if origin is list and isinstance(value, list):
        return [_decode(arguments[0], item, f"{where}[{i}]") for i, item in enumerate(value)]
    if origin is dict and isinstance(value, dict):
        return {key: _decode(arguments[1], item, f"{where}.{key}") for key, item in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        hints = typing.get_type_hints(kind).items()
        entries = {key: getattr(kind, key, None) for key, _ in hints} | value  # over the defaults
        return kind(**{key: _decode(hint, entries[key], f"{where}.{key}") for key, hint in hints})
    if kind is float:  # every float is a duration
        if type(value) in (int, float) and 0 < value < math.inf:
            return float(value)
    elif type(value) is kind:
        return value
    raise BenchError(f"{where} is {'missing' if value is None else f'{value!r:.40}'}")
