"""One family's page: every figure of its runs, and its own method."""

from collections.abc import Sequence

from warpfuse.bench import families, tables, wording
from warpfuse.bench.report.layout import FOLDER, OVERVIEW, Entry, page, table
from warpfuse.bench.report.setting import setting_of

INTRODUCTION = f"""\
The benchmark's report writes this page from saved runs. [The overview](../{OVERVIEW}) has the
method that all families share. Every case is listed, except that a sweep of hundreds and the sizes
show a summary and their losses; the saved runs have the rest."""


def family_page(entries: Sequence[Entry]) -> str:
    first = entries[0].run
    blocks = [f"# {wording.family_name(first)}: performance", INTRODUCTION]
    if method := families.find(first.family).method:
        blocks += ["## Method", method]
    for run, charts in entries:
        blocks += [f"## {wording.title(run)}", setting_of(run), *wording.remarks(run)]
        for each in tables.tables(run):
            blocks += [f"### {each.title}", table(each.rows), each.summary]
        blocks += ["### Charts"] if charts else []
        for shown, chart in charts.items():
            blocks.append(f"![{shown}]({chart.file.removeprefix(f'{FOLDER}/')})")
    return page(blocks)
