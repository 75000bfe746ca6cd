"""Draws all families in one picture: a dot for each case's ratio, and a bar for their mean."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

from warpfuse.bench import wording
from warpfuse.bench.charts.canvas import (
    GRID_COLOUR,
    LOSS_COLOUR,
    MEAN_COLOUR,
    OUR_COLOUR,
    new_figure,
)
from warpfuse.bench.results import Run

WIDTH_INCHES, ROW_INCHES, DPI = 9.5, 0.42, 150
FAINT_TEXT = "#606060"
BAR_HEIGHT = 0.66
GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples spread dots evenly, the same each time


def draw_speed(runs: Sequence[Run]) -> Any:
    """Of runs that have ratios."""
    figure = new_figure(WIDTH_INCHES, ROW_INCHES * len(runs) + 0.9, DPI)
    panel = figure.subplots()
    for row, run in enumerate(runs):
        _draw_row(panel, row, run)
    panel.axvline(1, color="black", linewidth=0.9, zorder=1.5)
    panel.set_ylim(len(runs) - 0.5, -0.5)
    _scale(panel, [ratio for run in runs for ratio in run.ratios])
    where = " and ".join(dict.fromkeys(map(wording.processor, runs)))
    heading = f"warpfuse's speed against the fastest peer in each case, on {where}"
    figure.suptitle(heading, fontsize=11, fontweight="bold")
    key = "A dot is a case, red where a peer is faster. A bar is the geometric mean."
    panel.set_xlabel(key, fontsize=8.5, color=FAINT_TEXT)
    return figure


def _draw_row(panel: Any, row: int, run: Run) -> None:
    ratios = sorted(run.ratios)
    mean = statistics.geometric_mean(ratios)
    panel.barh(row, mean - 1, BAR_HEIGHT, left=1, color=OUR_COLOUR, alpha=0.25)
    panel.vlines(
        mean, row - BAR_HEIGHT / 2, row + BAR_HEIGHT / 2, MEAN_COLOUR, linewidth=2, zorder=3
    )
    heights = [row + 0.8 * BAR_HEIGHT * (i * GOLDEN_RATIO % 1 - 0.5) for i in range(len(ratios))]
    colours = [LOSS_COLOUR if ratio < 1 else OUR_COLOUR for ratio in ratios]
    area = min(max(100 / math.sqrt(len(ratios)), 5), 14)
    panel.scatter(ratios, heights, area, colours, linewidths=0, zorder=2)

    def write(x: float, y: float, text: str, **style: Any) -> None:
        panel.text(x, y, text, transform=panel.get_yaxis_transform(), va="center", **style)

    write(-0.01, row - 0.17, wording.family_name(run), ha="right", fontsize=10, fontweight="bold")
    peers = f"vs {wording.peers_met(run)}"
    write(-0.01, row + 0.23, peers, ha="right", fontsize=7.5, color=FAINT_TEXT)
    write(1.01, row - 0.17, wording.ratio_text(mean), fontsize=10, fontweight="bold")
    write(1.01, row + 0.23, wording.count(len(ratios), "case"), fontsize=7.5, color=FAINT_TEXT)


def _scale(panel: Any, ratios: list[float]) -> None:
    low, high = min(*ratios, 0.5) / 1.1, max(*ratios, 2) * 1.1
    exponents = range(math.ceil(math.log2(low)), math.floor(math.log2(high)) + 1)
    ticks = [2.0**exponent for exponent in exponents]
    panel.set_xscale("log", base=2)
    panel.set_xlim(low, high)
    panel.set_xticks(ticks, [f"{tick:g}{wording.TIMES}" for tick in ticks], fontsize=9)
    panel.set_yticks([])
    panel.minorticks_off()
    panel.grid(axis="x", color=GRID_COLOUR, linewidth=0.6)
    panel.set_axisbelow(True)
    panel.spines[["top", "right", "left"]].set_visible(False)
