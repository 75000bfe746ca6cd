"""Pictures of runs. Only drawing one imports matplotlib."""

from pathlib import Path

from warpfuse.bench.charts.canvas import can_draw, write_png
from warpfuse.bench.charts.cases import draw_cases
from warpfuse.bench.charts.sizes import draw_sizes
from warpfuse.bench.results import Run

NO_MATPLOTLIB = "No chart was drawn: matplotlib is not installed."
CASES, SIZES = "", "-sizes"  # the endings of a run's pictures


def draw_run(run: Run, stem: Path) -> dict[str, Path] | None:
    """The files written, by their endings; None if matplotlib is missing."""
    if not can_draw():
        return None
    figures = {CASES: draw_cases(run), SIZES: draw_sizes(run)}
    return {
        ending: write_png(figure, stem.with_name(f"{stem.name}{ending}.png"))
        for ending, figure in figures.items()
        if figure is not None
    }
