"""A run in table cells, the same for the terminal and the report."""

import statistics
from operator import attrgetter
from typing import NamedTuple

from warpfuse.bench.case import SIZES
from warpfuse.bench.results import SMALLEST_KERNEL, CaseResult, GroupResult, Run
from warpfuse.bench.series import Series, Step, series_of
from warpfuse.bench.wording import (
    ABSENT,
    TIMES,
    group_summary,
    microseconds_text,
    peers_compared,
    percent_text,
    ratio_text,
    who,
)

# The others hold numbers.
WORD_COLUMNS = frozenset(
    {"Case", "Cases", "Ceiling", "Device", "Family", "Group", "Measured on", "Plan", "Route"}
    | {"Series", "Sizes", "Which"}
)
SWEEP_BAR = 0.9  # a ratio under this is a loss beyond a brief timing's noise
ALIGNED = 8  # so many elements of any dtype fill whole 16-byte accesses
SLOWEST_SHOWN = 5  # at least


class Table(NamedTuple):
    title: str
    rows: list[dict[str, str]]  # each maps column headings to cells
    summary: str = ""


def tables(run: Run) -> list[Table]:
    found = [_ceiling_table(run)]
    for group in run.groups:
        if group.name == SIZES:
            found += _sizes_tables(group)
        else:
            found += _sweep_tables(group) if group.sweep else [_group_table(group)]
    if run.host_time is not None:
        found.append(_host_table(run.host_time))
    return [table for table in found if table.rows]


def case_row(case: CaseResult) -> dict[str, str]:
    return {
        "Case": case.name,
        "warpfuse µs": microseconds_text(case.ours) if case.ours else "FAILED",
        "Floor µs": f"{case.floor_microseconds:.1f}" if case.floor_microseconds else ABSENT,
        "Of floor": percent_text(case.percent_of_floor_speed(case.ours)),
        "Best peer µs": microseconds_text(case.best_peer),
        "Which": who(case.best_peer),
        "Ratio": ratio_text(case.ratio),
    }


def _group_table(group: GroupResult) -> Table:
    rows = _plan_rows(group) or _case_rows(group)
    return Table(group.title, rows, group_summary(group))


def _plan_rows(group: GroupResult) -> list[dict[str, str]]:
    return [
        {
            "Case": case.name,
            "Plan": plan.name,
            "Planning µs": f"{plan.microseconds:.1f}",
            "Call µs": microseconds_text(case.ours),
            "In calls": f"{calls:.1f}",
            "Plan B": f"{plan.plan_bytes:,}",
            "Of indices": ratio_text(plan.share_of_indices),
        }
        for case, plan, calls in group.plans
    ]


def _case_rows(group: GroupResult) -> list[dict[str, str]]:
    rows = [case_row(case) for case in group.cases]
    if group.by_peer and len(peers := peers_compared(group)) > 1:
        for row, case in zip(rows, group.cases, strict=True):
            row |= {f"Against {peer}": ratio_text(case.ratio_to([peer])) for peer in peers}
    if any(case.baseline is not None for case in group.cases):
        for row, case in zip(rows, group.cases, strict=True):
            row["Of baseline's time"] = percent_text(group.percent_of_baseline_time(case))
    if any(case.route is not None for case in group.cases):
        for row, case in zip(rows, group.cases, strict=True):
            row["Route"] = case.route or ABSENT
    if any(case.scratch_bytes is not None for case in group.cases):
        for row, case in zip(rows, group.cases, strict=True):
            row["Scratch B"] = ABSENT if case.scratch_bytes is None else f"{case.scratch_bytes:,}"
    return rows


def _sweep_tables(group: GroupResult) -> list[Table]:
    """The spread of the ratios, and the cases with the lowest, among them every loss."""
    compared = [(case.ratio, case) for case in group.cases if case.ratio is not None]
    if not compared:  # warpfuse ran alone, so there is only its time to show
        return [_group_table(group)]
    compared.sort(key=lambda pair: pair[0])
    spread = [_spread_row("all", [ratio for ratio, _ in compared])]
    for route in sorted({case.route for _, case in compared if case.route is not None}):
        ratios = [ratio for ratio, case in compared if case.route == route]
        spread.append(_spread_row(f"route {route}", ratios))
    lowest = GroupResult(
        group.name, [case for _, case in compared[: max(SLOWEST_SHOWN, len(group.losses))]]
    )
    rows = [
        {heading: cell for heading, cell in row.items() if heading not in ("Floor µs", "Of floor")}
        for row in _case_rows(lowest)
    ]
    name, missing = group.title, len(group.cases) - len(compared)
    remark = f"{missing} of the cases had no result from one side." if missing else ""
    return [Table(f"{name}: ratios", spread, remark), Table(f"{name}: the lowest", rows)]


def _spread_row(label: str, ratios: list[float]) -> dict[str, str]:
    quartiles = statistics.quantiles(ratios, method="inclusive") if len(ratios) > 1 else ratios * 3
    figures = {
        "Minimum": min(ratios),
        **dict(zip(("Lower quartile", "Median", "Upper quartile"), quartiles, strict=True)),
        "Maximum": max(ratios),
        "Geometric mean": statistics.geometric_mean(ratios),
    }
    return {
        "Cases": label,
        "Count": str(len(ratios)),
        **{heading: ratio_text(figure) for heading, figure in figures.items()},
        f"Under {SWEEP_BAR}{TIMES}": str(sum(ratio < SWEEP_BAR for ratio in ratios)),
    }


def _sizes_tables(group: GroupResult) -> list[Table]:
    lost = GroupResult(group.name, [case for case in group.cases if case.ratio and case.ratio < 1])
    steps = list(map(series_row, series_of(group)))
    return [Table(group.title, steps), Table(f"{group.title}: the losses", _case_rows(lost))]


def series_row(series: Series) -> dict[str, str]:
    def step_text(step: Step | None) -> str:
        return f"{ratio_text(step.factor)} at {step.before} to {step.after}" if step else ABSENT

    sizes, ratios, aligned = list(series.cases), series.ratios, series.only_multiples_of(ALIGNED)
    worst = min(ratios, key=ratios.__getitem__, default=None)
    return {
        "Series": series.name,
        "Sizes": f"{series.axis} {sizes[0]} to {sizes[-1]}",
        "Worst ratio": ABSENT if worst is None else f"{ratio_text(ratios[worst])} at {worst}",
        "Largest step": step_text(series.largest_step(attrgetter("ours"))),
        f"Among multiples of {ALIGNED}": step_text(aligned.largest_step(attrgetter("ours"))),
        "The peers' largest": step_text(series.largest_step(attrgetter("best_peer"))),
    }


def _ceiling_table(run: Run) -> Table:
    rows = []
    for ceiling in run.ceilings:
        value = f"{ceiling.bytes_per_microsecond / 1e3:,.1f} GB/s"
        if ceiling.name == SMALLEST_KERNEL:
            value = f"{ceiling.best.microseconds:.2f} µs"
        if ceiling.operations:
            value = f"{ceiling.operations_per_microsecond / 1e3:,.0f} GFLOP/s"
        cells = {"Value": value, "Measured on": ceiling.case, "Which": who(ceiling.best)}
        rows.append({"Ceiling": ceiling.name, **cells})
    return Table("Ceilings", rows)


def _host_table(case: CaseResult) -> Table:
    rows = [
        {"Case": case.name, "Which": who(timing), "Host µs": f"{timing.microseconds:.2f}"}
        for timing in case.timings
    ]
    summary = ""
    if case.ratio is not None:
        summary = (
            f"warpfuse takes {ratio_text(1 / case.ratio)} the time of PyTorch's faster spelling."
        )
    return Table("Host time of an eager call", rows, summary)
