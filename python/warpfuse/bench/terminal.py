"""Progress and results on the terminal."""

import contextlib
import time
from collections.abc import Callable, Iterator

from rich import box, progress
from rich.console import Console
from rich.table import Table

from warpfuse.bench import tables, wording
from warpfuse.bench.results import Run

PLAIN_WIDTH = 200  # a log has no edge to wrap at
WIDTH_FOR_SPELLINGS = 130


class Terminal:
    def __init__(self) -> None:
        # Shapes in square brackets would be read as markup.
        self._console = Console(markup=False, highlight=False, emoji=False)
        if not self._console.is_terminal:
            self._console.width = PLAIN_WIDTH

    def say(self, text: str, style: str | None = None) -> None:
        self._console.print(text, style=style, soft_wrap=True)

    @contextlib.contextmanager
    def progress(self, steps: int) -> Iterator[Callable[[str], None]]:
        """Yields the function to call, with its name, as each step starts."""
        columns = (
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False),
        )
        plain = not self._console.is_terminal
        # Drawn only between steps: a refreshing thread would compete with what is being timed.
        bar = progress.Progress(
            *columns, console=self._console, auto_refresh=False, transient=True, disable=plain
        )
        task, started, start_time = bar.add_task("", total=steps), 0, time.monotonic()

        def start_step(name: str) -> None:
            nonlocal started
            bar.update(task, description=name, completed=started, refresh=True)
            started += 1
            if plain:
                self.say(f"[{started}/{steps}, {time.monotonic() - start_time:.0f} s] {name}")

        with bar:
            yield start_step

    def show(self, run: Run) -> None:
        for table in tables.tables(run):
            self.say(f"\n{table.title}", "bold")
            self._console.print(self._draw(table.rows))
            if table.summary:
                self.say(table.summary, "bold")
        self.say("")
        for remark in wording.remarks(run):
            self.say(remark, "yellow")

    def _draw(self, rows: list[dict[str, str]]) -> Table:
        drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        narrow = self._console.width < WIDTH_FOR_SPELLINGS
        for heading in rows[0]:
            drawn.add_column(
                "\n".join(heading.rsplit(" ", 1)) if narrow else heading,
                justify="left" if heading in tables.WORD_COLUMNS else "right",
                overflow="fold",
            )
        for row in rows:
            shorten = narrow and "Which" in row
            library_only = {"Which": row["Which"].partition(":")[0]} if shorten else {}
            drawn.add_row(*(row | library_only).values())
        return drawn
