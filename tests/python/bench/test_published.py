"""The published figures are those of the runs in benchmarks/."""

from pathlib import Path

import pytest

from warpfuse.bench import storage
from warpfuse.bench.report import compose
from warpfuse.bench.report.readme import renewed_readme

ROOT = Path(__file__).parents[3]
DOCS, README = ROOT / "docs", ROOT / "README.md"
ADVICE = "run: warpfuse bench --report benchmarks/*.json --output docs --readme README.md"


@pytest.fixture(scope="module")
def runs():
    return [storage.load(path) for path in sorted(ROOT.glob("benchmarks/*.json"))]


def test_the_pages_are_what_the_runs_give(runs):
    for name, text in compose(runs, with_charts=True).pages.items():
        assert (DOCS / name).read_text().splitlines() == text.splitlines(), ADVICE
    assert README.read_text() == renewed_readme(README, runs), ADVICE


def test_no_page_or_chart_is_missing_or_left_over(runs):
    pages, charts = compose(runs, with_charts=True)
    present = [*DOCS.glob("performance/*"), DOCS / "performance.md", DOCS / "speed.png"]
    assert set(present) == {DOCS / name for name in (*pages, *(chart.file for chart in charts))}
    assert all(path.exists() for path in present)


def test_every_published_run_finished_and_was_right(runs):
    assert [(run.complete, run.failures) for run in runs] == [(True, [])] * 12
