"""Every case in which a peer was faster."""

import itertools
from collections.abc import Sequence

from warpfuse.bench import tables, wording
from warpfuse.bench.report.layout import Row, place_of, table
from warpfuse.bench.results import CaseResult, Run
from warpfuse.bench.series import Series, series_in

NEAR_TIE = 0.97
CASE_COLUMNS = ("Case", "warpfuse µs", "Best peer µs", "Which")


def losses(runs: Sequence[Run]) -> list[str]:
    """As blocks of Markdown."""
    clear: list[Row] = []
    near: list[Row] = []
    in_sizes: list[Row] = []
    for run in runs:
        for group in (*run.listed_groups, *run.host_groups):
            place = place_of(run) | {"Group": group.title}
            clear += (place | _case_row(*loss) for loss in group.losses if loss[0] < NEAR_TIE)
            if ties := [ratio for ratio, _ in group.losses if ratio >= NEAR_TIE]:
                count = f"{len(ties)} of {len(group.ratios)}"
                near.append(place | {"Near ties": count, "Lowest": _finely(ties[0])})
        lost = (each for each in series_in(run) if min(each.ratios.values(), default=1) < 1)
        in_sizes += (place_of(run) | _series_row(series) for series in lost)
    bar = wording.ratio_text(NEAR_TIE)
    sections = {
        f"Every case under {bar}:": clear,
        f"The near ties, from {bar} to 1, which each family's page names:": near,
        "Every size under 1. A range stands for all the sizes that were timed in it:": in_sizes,
    }
    blocks = [block for text, rows in sections.items() if rows for block in (text, table(rows))]
    return blocks or ["No peer was faster in any case."]


def _finely(ratio: float) -> str:
    return f"{ratio:.3f}{wording.TIMES}"


def _case_row(ratio: float, case: CaseResult) -> Row:
    row = tables.case_row(case)
    return {column: row[column] for column in CASE_COLUMNS} | {"Ratio": _finely(ratio)}


def _series_row(series: Series) -> Row:
    ratios = series.ratios
    stretches = []
    for lost, stretch in itertools.groupby(ratios, lambda size: ratios[size] < 1):
        first, *rest = stretch
        if lost:
            stretches.append(f"{first} to {rest[-1]}" if rest else str(first))
    return {
        "Series": series.name,
        "Sizes": f"{series.axis} {', '.join(stretches)}",
        f"Under {wording.ratio_text(NEAR_TIE)}": str(sum(r < NEAR_TIE for r in ratios.values())),
        "Worst ratio": tables.series_row(series)["Worst ratio"],
    }
