"""Where a report's files go, and the pieces of Markdown that its pages share."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from warpfuse.bench import wording
from warpfuse.bench.charts import Chart
from warpfuse.bench.results import Run
from warpfuse.bench.tables import WORD_COLUMNS

OVERVIEW, SPEED_CHART, FOLDER = "performance.md", "speed.png", "performance"

Row = dict[str, str]


class Entry(NamedTuple):
    run: Run
    charts: dict[str, Chart]  # by what they show


def page_of(run: Run) -> str:
    return f"{FOLDER}/{run.family}.md"


def device_name(run: Run) -> str:
    return "CPU" if run.machine.gpu is None else "GPU"


def place_of(run: Run) -> Row:
    """The cells that start a row about one run, among those of all runs."""
    return {"Device": device_name(run), "Family": wording.family_name(run)}


def page(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


def table(rows: Sequence[Row]) -> str:
    if not rows:
        return ""
    rule = ["---" if heading in WORD_COLUMNS else "--:" for heading in rows[0]]
    lines = [list(rows[0]), rule, *(list(row.values()) for row in rows)]
    # An asterisk in a spelling multiplies; it does not emphasise.
    return "\n".join(f"| {' | '.join(cells)} |".replace("*", r"\*") for cells in lines)
