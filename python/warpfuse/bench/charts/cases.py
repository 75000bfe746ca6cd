"""Draws a run: for each case, warpfuse's and the best peer's share of the floor's speed."""

import statistics
from typing import Any

from warpfuse.bench import wording
from warpfuse.bench.charts.canvas import LOSS_COLOUR, OUR_COLOUR, PEER_COLOUR, new_figure
from warpfuse.bench.results import CaseResult, GroupResult, Run

BAR_HEIGHT = 0.38
ROW_INCHES = 0.19
HEADING_ROWS = 4  # the room that a panel's title and axis take
SWEEP_ROWS = 11


def draw_cases(run: Run) -> Any:
    groups = run.listed_groups
    rows = [SWEEP_ROWS if group.sweep else len(group.plans or group.cases) for group in groups]
    figure = new_figure(10, ROW_INCHES * (sum(rows) + HEADING_ROWS * len(groups)) + 1)
    figure.suptitle(wording.title(run), fontweight="bold")
    panels = figure.subplots(len(groups), squeeze=False, height_ratios=rows)[:, 0]
    for panel, group in zip(panels, groups, strict=True):
        draw = _draw_sweep if group.sweep else _draw_plans if group.plans else _draw_bars
        draw(panel, group)
        panel.set_title(_heading(group), loc="left", fontsize=10)
        panel.tick_params(labelsize=8)
        panel.spines[["top", "right"]].set_visible(False)
    handles, labels = panels[0].get_legend_handles_labels()
    if handles:
        figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False)
    return figure


def _heading(group: GroupResult) -> str:
    if not group.ratios:
        return group.title
    mean = wording.ratio_text(statistics.geometric_mean(group.ratios))
    return f"{group.title}: geometric mean {mean} the best peer's speed"


def _draw_bars(panel: Any, group: GroupResult) -> None:
    cases = group.cases
    ours = [case.percent_of_floor_speed(case.ours) or 0 for case in cases]
    peers = [case.percent_of_floor_speed(case.best_peer) or 0 for case in cases]
    rows = range(len(cases))
    panel.barh(rows, ours, -BAR_HEIGHT, align="edge", color=OUR_COLOUR, label="warpfuse")
    panel.barh(rows, peers, BAR_HEIGHT, align="edge", color=PEER_COLOUR, label="best peer")
    panel.axvline(100, color="black", linewidth=0.8, linestyle="--", label="floor")
    place = panel.get_yaxis_transform()
    for row, case in enumerate(cases):
        colour = LOSS_COLOUR if case.ratio is not None and case.ratio < 1 else "black"
        label = _comparison(group, case)
        panel.text(1.01, row, label, transform=place, va="center", fontsize=8, color=colour)
    panel.set_yticks(rows, [case.name for case in cases], fontsize=8)
    panel.set_ylim(len(cases) - 0.4, -0.6)
    panel.set_xlim(0, 1.03 * max(100, *ours, *peers))
    panel.set_xlabel("% of the floor's speed (longer is faster)", fontsize=8, labelpad=1)


def _draw_plans(panel: Any, group: GroupResult) -> None:
    plans = group.plans
    rows = range(len(plans))
    panel.barh(rows, [calls for _, _, calls in plans], 2 * BAR_HEIGHT, color=OUR_COLOUR)
    place = panel.get_yaxis_transform()
    for row, (_, plan, _) in enumerate(plans):
        label = f"{wording.ratio_text(plan.share_of_indices)} the indices"
        panel.text(1.01, row, label, transform=place, va="center", fontsize=8)
    panel.set_yticks(rows, [f"{case.name}: {plan.name}" for case, plan, _ in plans], fontsize=8)
    panel.set_ylim(len(plans) - 0.4, -0.6)
    panel.set_xlabel("time to plan, in calls (shorter is faster)", fontsize=8)


def _draw_sweep(panel: Any, group: GroupResult) -> None:
    """A dot for each case: its ratio, against the peer's time."""
    dots = [
        (case.best_peer.microseconds, case.ratio, LOSS_COLOUR if case.ratio < 1 else OUR_COLOUR)
        for case in group.cases
        if case.best_peer is not None and case.ratio is not None
    ]
    if not dots:
        return
    times, ratios, colours = zip(*dots, strict=True)
    panel.scatter(times, ratios, s=12, c=colours)
    panel.axhline(1, color="black", linewidth=0.8)
    panel.set_xscale("log")
    panel.set_yscale("log", base=2)
    panel.xaxis.set_major_formatter("{x:g}")
    panel.yaxis.set_major_formatter("{x:g}" + wording.TIMES)
    panel.set_xlabel("the peer's time, µs", fontsize=8)
    panel.set_ylabel("ratio (higher is faster)", fontsize=8)


def _comparison(group: GroupResult, case: CaseResult) -> str:
    if case.ratio is not None and case.best_peer is not None:
        return f"{wording.ratio_text(case.ratio)} {case.best_peer.library}"
    percent = group.percent_of_baseline_time(case)
    return "" if percent is None else f"{percent:.0f}% of baseline's time"
