"""Draws each series of a run's sizes: the times of warpfuse, the best peer and the floor."""

import math
from operator import attrgetter
from typing import Any

from warpfuse.bench import wording
from warpfuse.bench.charts.canvas import (
    GRID_COLOUR,
    LOSS_COLOUR,
    OUR_COLOUR,
    PEER_COLOUR,
    new_figure,
)
from warpfuse.bench.results import Run
from warpfuse.bench.series import Series, series_in
from warpfuse.bench.sizes import size_text

WIDTH_INCHES, ROW_INCHES = 11, 2.6
MOST_TICKS = 7
MOST_BELOW, MOST_ABOVE = 4, 12


def draw_sizes(run: Run) -> Any:
    found = series_in(run)
    columns = 2 if len(found) == 4 else min(len(found), 3)
    rows = math.ceil(len(found) / columns)
    figure = new_figure(WIDTH_INCHES, ROW_INCHES * rows + 0.6)
    figure.suptitle(f"{wording.title(run)}: µs a call", fontweight="bold", fontsize=11)
    panels = [figure.add_subplot(rows, columns, place + 1) for place in range(len(found))]
    for panel, series in zip(panels, found, strict=True):
        _draw_series(panel, series)
    legend = panels[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    return figure


def _draw_series(panel: Any, series: Series) -> None:
    def line(times: dict[int, float], label: str, colour: str, **style: Any) -> None:
        panel.plot(list(times), list(times.values()), label=label, color=colour, **style)

    ours = series.times(attrgetter("ours"))
    floors = {
        size: each for size, case in series.cases.items() if (each := case.floor_microseconds)
    }
    line(ours, "warpfuse", OUR_COLOUR, marker=".", markersize=4, linewidth=1.3, zorder=3)
    peers = series.times(attrgetter("best_peer"))
    line(
        peers, "best peer", PEER_COLOUR, marker=".", markersize=6, linewidth=2.2
    )  # shows behind a tie
    line(floors, "floor", "black", linestyle="--", linewidth=0.8)
    step = series.largest_step(attrgetter("ours"))
    ends = {size: ours[size] for size in (step.before, step.after)} if step else {}
    line(ends, "warpfuse's largest step", LOSS_COLOUR, marker=".", linewidth=2, zorder=4)
    panel.set_title(series.name, loc="left", fontsize=9)
    panel.set_xlabel(series.axis, fontsize=9, labelpad=1)
    panel.spines[["top", "right"]].set_visible(False)
    if ours:
        # A floor or a peer far from warpfuse's times would only flatten their steps.
        times = [*ours.values(), *peers.values(), *floors.values()]
        low = max(min(times), min(ours.values()) / MOST_BELOW)
        high = min(max(times), max(ours.values()) * MOST_ABOVE)
        _scale(panel, list(series.cases), low / 1.15, high * 1.15)


def _scale(panel: Any, sizes: list[int], low: float, high: float) -> None:
    from matplotlib.ticker import LogLocator

    panel.set_xscale("log", base=2)
    panel.set_yscale("log")
    panel.set_ylim(low, high)
    exponents = range((min(sizes) - 1).bit_length(), max(sizes).bit_length())
    ticks = [2**exponent for exponent in exponents[:: math.ceil(len(exponents) / MOST_TICKS) or 1]]
    panel.set_xticks(ticks, [size_text(tick) for tick in ticks])
    steps = (1,) if high > 1000 * low else (1, 2, 5) if high > 12 * low else (1, 1.5, 2, 3, 5, 7)
    panel.yaxis.set_major_locator(LogLocator(subs=steps))
    panel.yaxis.set_major_formatter("{x:,g}")
    panel.minorticks_off()
    panel.tick_params(labelsize=8)
    panel.grid(color=GRID_COLOUR, linewidth=0.6)
