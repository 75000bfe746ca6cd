"""What a run found."""

from collections.abc import Collection
from dataclasses import dataclass, field

from warpfuse.bench.case import SIZES, WARPFUSE, Point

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
    def ratios(self) -> list[float]:
        return [case.ratio for case in self.cases if case.ratio is not None]

    @property
    def losses(self) -> list[tuple[float, CaseResult]]:
        """Each with its ratio, the worst first."""
        lost = [(case.ratio, case) for case in self.cases if case.ratio and case.ratio < 1]
        return sorted(lost, key=lambda pair: pair[0])

    @property
    def percents_of_floor_speed(self) -> list[float]:
        return [share for case in self.cases if (share := case.percent_of_floor_speed(case.ours))]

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
    def device(self) -> str:
        return "cpu" if self.machine.gpu is None else "cuda"

    @property
    def stem(self) -> str:
        """The name of this run's files."""
        return f"{self.family}-{self.device}"

    @property
    def listed_groups(self) -> list[GroupResult]:
        """All but the sizes, which are many, and meet only the peers that do not compile."""
        return [group for group in self.groups if group.cases and group.name != SIZES]

    @property
    def host_groups(self) -> list[GroupResult]:
        """The host's time as a group of one case, if it was measured."""
        return [GroupResult("host time", [self.host_time])] if self.host_time else []

    @property
    def ratios(self) -> list[float]:
        return [ratio for group in self.listed_groups for ratio in group.ratios]


def _fastest(timings: list[Timing]) -> Timing | None:
    return min(timings, key=lambda timing: timing.microseconds, default=None)
