"""The few figures that a README carries, between two comments that mark their place."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from warpfuse.bench import wording
from warpfuse.bench.case import BenchError
from warpfuse.bench.report.layout import device_name, page, table
from warpfuse.bench.results import Run

START, END = "<!-- warpfuse bench: start -->", "<!-- warpfuse bench: end -->"


def renewed_readme(path: Path, runs: Sequence[Run]) -> str:
    try:
        text = path.read_text(encoding="utf-8")
    except (OSError, UnicodeError) as error:
        raise BenchError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error
    before, _, rest = text.partition(START)
    _, end, after = rest.partition(END)
    if not end:
        raise BenchError(f"{path} has no place for figures: it needs {START} and then {END}")
    return before + page([START, *_headlines(runs)]) + f"\n{END}{after}"


def _headlines(runs: Sequence[Run]) -> list[str]:
    compared = sorted((run for run in runs if run.ratios), key=lambda run: run.family)
    by_processor: dict[str, list[Run]] = {}
    for run in sorted(compared, key=lambda run: run.machine.gpu is None):
        by_processor.setdefault(wording.processor(run), []).append(run)
    rows = []
    for family in dict.fromkeys(map(wording.family_name, compared)):
        cells = {
            processor: "; ".join(_cell(run) for run in on_it if wording.family_name(run) == family)
            for processor, on_it in by_processor.items()
        }
        rows.append(
            {"Family": family} | {key: cell or wording.ABSENT for key, cell in cells.items()}
        )
    return [table(rows), "\n".join(filter(None, map(_worst_loss, by_processor.values())))]


def _cell(run: Run) -> str:
    mean, worst = statistics.geometric_mean(run.ratios), min(run.ratios)
    return f"{wording.ratio_text(mean)} (worst {wording.ratio_text(worst)})"


def _worst_loss(runs: Sequence[Run]) -> str:
    """Here the sizes and the host's time count too."""
    groups = [group for run in runs for group in (*run.groups, *run.host_groups)]
    lost = [(ratio, case.name, each.name) for each in groups for ratio, case in each.losses]
    if not lost:
        return ""
    ratio, case, group = min(lost)
    return (
        f"- On the {device_name(runs[0])} a peer is faster in {len(lost)} of all "
        f"{sum(len(each.ratios) for each in groups)} comparisons that were made. "
        f"The worst is\n  {wording.ratio_text(ratio)}, in `{case}` ({group})."
    )
