"""The report's first page: all the runs in brief, and every loss."""

import statistics
from collections.abc import Sequence

from warpfuse.bench import tables, wording
from warpfuse.bench.charts import OF_SIZES
from warpfuse.bench.report.layout import (
    SPEED_CHART,
    Entry,
    Row,
    page,
    page_of,
    place_of,
    table,
)
from warpfuse.bench.report.losses import losses
from warpfuse.bench.report.method import common_method
from warpfuse.bench.report.setting import machines, provenance
from warpfuse.bench.results import GroupResult, Run
from warpfuse.bench.series import series_in

INTRODUCTION = """\
`warpfuse bench --report RUN.json ...` writes these pages from saved runs. A ratio is the best
peer's time over warpfuse's: above 1, warpfuse is faster. Each family has a page with its cases and
its own method:"""

SIZES_INTRODUCTION = """\
In each series one size grows in small steps. A cliff between two kernels would show as a large
[step](#method) from one size to the next."""


def overview(entries: Sequence[Entry], *, with_speed_chart: bool) -> str:
    runs = [entry.run for entry in entries]
    links = dict.fromkeys(f"[{wording.family_name(run)}]({page_of(run)})" for run in runs)
    summary = [
        _summary_row(run, each)
        for run in runs
        for each in (*run.listed_groups, *run.host_groups)
        if not each.plans
    ]
    return page(
        [
            "# Performance",
            f"{INTRODUCTION}\n{', '.join(links)}.",
            f"![Each case's speed against its best peer]({SPEED_CHART})" * with_speed_chart,
            *(
                f"**{wording.title(run)}.** {fault}"
                for run in runs
                for fault in wording.faults(run)
            ),
            *("## Machines", machines(runs), provenance(runs)),
            *(("## Summary", table(summary)) if summary else ()),
            *("## Losses", *losses(runs)),
            *_sizes(entries),
            *("## Method", common_method(runs)),
        ]
    )


def _summary_row(run: Run, group: GroupResult) -> Row:
    def mean(figures: list[float]) -> float | None:
        return statistics.geometric_mean(figures) if figures else None

    return place_of(run) | {
        "Group": group.title,
        "Count": str(len(group.cases)),
        "Geometric mean": wording.ratio_text(mean(group.ratios)),
        "Worst": wording.ratio_text(min(group.ratios, default=None)),
        "Of floor": wording.percent_text(mean(group.percents_of_floor_speed)),
    }


def _sizes(entries: Sequence[Entry]) -> list[str]:
    rows = [
        place_of(run) | tables.series_row(each) for run, _ in entries for each in series_in(run)
    ]
    pictures = [
        f"![{wording.title(run)}: the time at each size]({charts[OF_SIZES].file})"
        for run, charts in entries
        if OF_SIZES in charts
    ]
    return ["## Sizes", SIZES_INTRODUCTION, table(rows), *pictures] if rows else []
