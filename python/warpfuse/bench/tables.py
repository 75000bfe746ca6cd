"""A run in words and table cells, the same for the terminal, the chart and the report."""

import statistics
from operator import attrgetter
from typing import NamedTuple

from warpfuse.bench.case import COMPILE, PEERS, SIZES, TORCH
from warpfuse.bench.results import SMALLEST_KERNEL, CaseResult, GroupResult, Run, Timing
from warpfuse.bench.series import Series, Step, series_of

ABSENT = "-"
TIMES = "\N{MULTIPLICATION SIGN}"
WORD_COLUMNS = frozenset(
    {"Case", "Which", "Ceiling", "Measured on", "Route", "Cases", "Plan", "Series", "Sizes"}
)  # the others hold numbers
SWEEP_BAR = 0.9  # a ratio under this is a loss beyond a brief timing's noise
SLOWEST_SHOWN = 5


class Table(NamedTuple):
    title: str
    rows: list[dict[str, str]]  # each maps column headings to cells
    summary: str = ""


def title(run: Run) -> str:
    gpu = run.machine.gpu
    threads = f"{run.machine.threads} thread{'s' * (run.machine.threads != 1)}"
    family = run.family.replace("-", " ").capitalize()
    return f"{family} on {gpu.name if gpu else f'{run.machine.cpu}, {threads}'}"


def tables(run: Run) -> list[Table]:
    found = [_ceiling_table(run)]
    for group in run.groups:
        if group.name == SIZES:
            found.append(Table(group.title, list(map(series_row, series_of(group)))))
        else:
            found += _sweep_tables(group) if group.sweep else [_group_table(group)]
    if run.host_time is not None:
        found.append(_host_table(run.host_time))
    return [table for table in found if table.rows]


def remarks(run: Run) -> list[str]:
    """Everything that qualifies the figures."""
    unfinished = [] if run.complete else ["This run did not finish."]
    return [*unfinished, *run.notes, *(f"FAILED: {failure}" for failure in run.failures)]


def group_summary(group: GroupResult) -> str:
    if group.plans:
        return _cost_of_plans(group)
    return _against_peers(group) + _against_the_floor(group)


def _cost_of_plans(group: GroupResult) -> str:
    def sentence(name: str) -> str:
        plans = [(plan, calls) for _, plan, calls in group.plans if plan.name == name]
        costs = [calls for _, calls in plans]
        return (
            f"Plan for {name}: geometric mean {statistics.geometric_mean(costs):.1f} calls, "
            f"worst {max(costs):.1f}; at most "
            f"{ratio_text(max(plan.share_of_indices for plan, _ in plans))} the index arrays."
        )

    return " ".join(map(sentence, dict.fromkeys(plan.name for _, plan, _ in group.plans)))


def _against_the_floor(group: GroupResult) -> str:
    shares = [share for case in group.cases if (share := case.percent_of_floor_speed(case.ours))]
    if not shares:
        return ""
    return (
        f" Against the floor: geometric mean {statistics.geometric_mean(shares):.0f}% of its "
        f"speed, worst {min(shares):.0f}%."
    )


def _against_peers(group: GroupResult) -> str:
    ratios = {case.name: case.ratio for case in group.cases if case.ratio is not None}
    if not ratios:
        return "No case was compared with a peer."
    worst = min(ratios, key=ratios.__getitem__)
    return (
        f"Geometric mean {ratio_text(statistics.geometric_mean(ratios.values()))} the best peer's "
        f"speed over {len(ratios)} case{'s' * (len(ratios) != 1)}; "
        f"worst {ratio_text(ratios[worst])} ({worst}).{_means_by_peer(group, len(ratios))}"
    )


def _means_by_peer(group: GroupResult, compared: int) -> str:
    """The same mean for someone who has one peer, and for someone who has only PyTorch."""

    def against(*libraries: str) -> str:
        ratios = [ratio for case in group.cases if (ratio := case.ratio_to(libraries)) is not None]
        share = "" if len(ratios) == compared else f" ({len(ratios)} of the cases)"
        worst = f" (worst {ratio_text(min(ratios))})" if group.by_peer else ""
        return ratio_text(statistics.geometric_mean(ratios)) + share + worst

    peers = _peers_compared(group)
    if len(peers) < 2:
        return ""
    text = f" Against each peer alone: {', '.join(f'{peer} {against(peer)}' for peer in peers)}."
    if TORCH in peers and COMPILE in peers and len(peers) > 2:
        text += f" Against the better of {TORCH} and {COMPILE}: {against(TORCH, COMPILE)}."
    return text


def _peers_compared(group: GroupResult) -> list[str]:
    timed = {timing.library for case in group.cases if case.ours for timing in case.timings}
    return [peer for peer in PEERS if peer in timed]


def ratio_text(ratio: float | None) -> str:
    return ABSENT if ratio is None else f"{ratio:.2f}{TIMES}"


def case_row(case: CaseResult) -> dict[str, str]:
    return {
        "Case": case.name,
        "warpfuse µs": _microseconds(case.ours) if case.ours else "FAILED",
        "Floor µs": f"{case.floor_microseconds:.1f}" if case.floor_microseconds else ABSENT,
        "Of floor": _percent(case.percent_of_floor_speed(case.ours)),
        "Best peer µs": _microseconds(case.best_peer),
        "Which": _who(case.best_peer),
        "Ratio": ratio_text(case.ratio),
    }


def _percent(percent: float | None) -> str:
    return ABSENT if percent is None else f"{percent:.0f}%"


def _microseconds(timing: Timing | None) -> str:
    return ABSENT if timing is None else f"{timing.microseconds:.1f}"


def _who(timing: Timing | None) -> str:
    return ABSENT if timing is None else f"{timing.library}: {timing.spelling}"


def _group_table(group: GroupResult) -> Table:
    rows = _plan_rows(group) or _case_rows(group)
    return Table(group.title, rows, group_summary(group))


def _plan_rows(group: GroupResult) -> list[dict[str, str]]:
    return [
        {
            "Case": case.name,
            "Plan": plan.name,
            "Planning µs": f"{plan.microseconds:.1f}",
            "Call µs": _microseconds(case.ours),
            "In calls": f"{calls:.1f}",
            "Plan B": f"{plan.plan_bytes:,}",
            "Of indices": ratio_text(plan.share_of_indices),
        }
        for case, plan, calls in group.plans
    ]


def _case_rows(group: GroupResult) -> list[dict[str, str]]:
    rows = [case_row(case) for case in group.cases]
    if group.by_peer and len(peers := _peers_compared(group)) > 1:
        for row, case in zip(rows, group.cases, strict=True):
            row |= {f"Against {peer}": ratio_text(case.ratio_to([peer])) for peer in peers}
    if any(case.baseline is not None for case in group.cases):
        for row, case in zip(rows, group.cases, strict=True):
            row["Of baseline's time"] = _percent(group.percent_of_baseline_time(case))
    if any(case.route is not None for case in group.cases):
        for row, case in zip(rows, group.cases, strict=True):
            row["Route"] = case.route or ABSENT
    if any(case.scratch_bytes is not None for case in group.cases):
        for row, case in zip(rows, group.cases, strict=True):
            row["Scratch B"] = ABSENT if case.scratch_bytes is None else f"{case.scratch_bytes:,}"
    return rows


def _sweep_tables(group: GroupResult) -> list[Table]:
    """The spread of the ratios, and the cases with the lowest."""
    compared = [(case.ratio, case) for case in group.cases if case.ratio is not None]
    if not compared:  # warpfuse ran alone, so there is only its time to show
        return [_group_table(group)]
    compared.sort(key=lambda pair: pair[0])
    spread = [_spread_row("all", [ratio for ratio, _ in compared])]
    for route in sorted({case.route for _, case in compared if case.route is not None}):
        ratios = [ratio for ratio, case in compared if case.route == route]
        spread.append(_spread_row(f"route {route}", ratios))
    lowest = GroupResult(group.name, [case for _, case in compared[:SLOWEST_SHOWN]])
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


def series_row(series: Series) -> dict[str, str]:
    def step_text(step: Step | None) -> str:
        return f"{ratio_text(step.factor)} at {step.before} to {step.after}" if step else ABSENT

    sizes, ratios = list(series.cases), series.ratios
    worst = min(ratios, key=ratios.__getitem__, default=None)
    return {
        "Series": series.name,
        "Sizes": f"{series.axis} {sizes[0]} to {sizes[-1]}",
        "Count": str(len(sizes)),
        "Worst ratio": ABSENT if worst is None else f"{ratio_text(ratios[worst])} at {worst}",
        "Largest step": step_text(series.largest_step(attrgetter("ours"))),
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
        cells = {"Value": value, "Measured on": ceiling.case, "Which": _who(ceiling.best)}
        rows.append({"Ceiling": ceiling.name, **cells})
    return Table("Ceilings", rows)


def _host_table(case: CaseResult) -> Table:
    rows = [
        {"Case": case.name, "Which": _who(timing), "Host µs": f"{timing.microseconds:.2f}"}
        for timing in case.timings
    ]
    summary = ""
    if case.ratio is not None:
        summary = (
            f"warpfuse takes {ratio_text(1 / case.ratio)} the time of PyTorch's faster spelling."
        )
    return Table("Host time of an eager call", rows, summary)
