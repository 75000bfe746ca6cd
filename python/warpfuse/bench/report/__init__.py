"""Turns saved runs into Markdown: an overview, a page for each family, and their charts."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from warpfuse.bench.charts import NO_MATPLOTLIB, Chart, can_draw, charts_of, write_png
from warpfuse.bench.charts.speed import draw_speed
from warpfuse.bench.report.family_page import family_page
from warpfuse.bench.report.layout import FOLDER, OVERVIEW, SPEED_CHART, Entry, page_of
from warpfuse.bench.report.overview import overview
from warpfuse.bench.report.readme import renewed_readme
from warpfuse.bench.results import Run
from warpfuse.bench.storage import load, make_folder, write_text


class Report(NamedTuple):
    """Files are named from the report's folder."""

    pages: dict[str, str]
    charts: list[Chart]


def write_report(sources: Sequence[Path], folder: Path, readme: Path | None = None) -> None:
    runs = [load(source) for source in sources]
    report = compose(runs, with_charts=can_draw())
    texts = {folder / name: text for name, text in report.pages.items()}
    if readme is not None:
        texts[readme] = renewed_readme(readme, runs)
    make_folder(folder / FOLDER)
    for chart in report.charts:
        write_png(chart.draw(), folder / chart.file)
    for path, text in texts.items():
        write_text(path, text)
    print(f"Wrote {folder / OVERVIEW} and {folder / FOLDER}/")
    if not can_draw():
        print(NO_MATPLOTLIB)


def compose(runs: Sequence[Run], *, with_charts: bool) -> Report:
    entries = []
    seen: Counter[str] = Counter()
    for run in sorted(runs, key=lambda run: (run.machine.gpu is None, run.family)):
        seen[run.stem] += 1
        stem = run.stem if seen[run.stem] == 1 else f"{run.stem}-{seen[run.stem]}"
        entries.append(Entry(run, charts_of(run, f"{FOLDER}/{stem}") if with_charts else {}))
    charts = [chart for entry in entries for chart in entry.charts.values()]
    compared = [entry.run for entry in entries if entry.run.ratios and with_charts]
    if compared:
        on_best_device = [run for run in compared if run.device == compared[0].device]
        charts.append(Chart(SPEED_CHART, partial(draw_speed, on_best_device)))
    pages = {OVERVIEW: overview(entries, with_speed_chart=bool(compared))}
    for page in dict.fromkeys(page_of(entry.run) for entry in entries):
        pages[page] = family_page([entry for entry in entries if page_of(entry.run) == page])
    return Report(pages, charts)
