"""The series of a run's sizes, and the steps in their times."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from warpfuse.bench.results import CaseResult, GroupResult, Run, Timing


class Step(NamedTuple):
    factor: float
    before: int
    after: int


@dataclass
class Series:
    name: str
    axis: str
    cases: dict[int, CaseResult] = field(default_factory=dict)  # by size, ascending

    @property
    def ratios(self) -> dict[int, float]:
        return {size: case.ratio for size, case in self.cases.items() if case.ratio is not None}

    def only_multiples_of(self, unit: int) -> Self:
        return replace(
            self, cases={size: self.cases[size] for size in self.cases if size % unit == 0}
        )

    def times(self, of: Callable[[CaseResult], Timing | None]) -> dict[int, float]:
        timings = {size: of(case) for size, case in self.cases.items()}
        return {size: timing.microseconds for size, timing in timings.items() if timing}

    def largest_step(self, of: Callable[[CaseResult], Timing | None]) -> Step | None:
        """Time may stay level, or change as the work does; a step is how far it does more."""
        times = self.times(of)

        def step(before: int, after: int) -> Step:
            work = _work(self.cases[after]) / _work(self.cases[before])
            time = times[after] / times[before]
            return Step(max(time / max(work, 1), min(work, 1) / time, 1), before, after)

        steps = itertools.starmap(step, itertools.pairwise(times))
        return max(steps, key=lambda each: each.factor, default=None)


def series_of(group: GroupResult) -> list[Series]:
    found: dict[str, Series] = {}
    for case in group.cases:
        if point := case.point:
            found.setdefault(point.series, Series(point.series, point.axis)).cases[point.size] = (
                case
            )
    return list(found.values())


def series_in(run: Run) -> list[Series]:
    return [series for group in run.groups for series in series_of(group)]


def _work(case: CaseResult) -> float:
    return case.floor_microseconds or case.least_bytes or 1
