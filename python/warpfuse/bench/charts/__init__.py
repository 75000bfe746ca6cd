"""Pictures of runs. Only drawing one imports matplotlib."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from warpfuse.bench.charts.canvas import can_draw, write_png
from warpfuse.bench.charts.cases import draw_cases
from warpfuse.bench.charts.sizes import draw_sizes
from warpfuse.bench.results import Run
from warpfuse.bench.series import series_in

__all__ = ["NO_MATPLOTLIB", "OF_CASES", "OF_SIZES", "Chart", "can_draw", "charts_of", "write_png"]

NO_MATPLOTLIB = "No chart was drawn: matplotlib is not installed."

# What a run's charts show.
OF_CASES = "Each case's speed as a share of the floor's"
OF_SIZES = "The time of a call at each size"


class Chart(NamedTuple):
    file: str
    draw: Callable[[], Any]  # gives a matplotlib figure


def charts_of(run: Run, stem: str) -> dict[str, Chart]:
    """By what they show."""
    charts = {}
    if run.listed_groups:
        charts[OF_CASES] = Chart(f"{stem}.png", partial(draw_cases, run))
    if series_in(run):
        charts[OF_SIZES] = Chart(f"{stem}-sizes.png", partial(draw_sizes, run))
    return charts
