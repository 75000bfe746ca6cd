"""Turns saved runs into a Markdown page with charts."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from warpfuse.bench import families, tables
from warpfuse.bench.case import JAX
from warpfuse.bench.charts import NO_MATPLOTLIB, draw_run
from warpfuse.bench.results import Run, load, make_folder, write_text

INTRODUCTION = """\
# Performance

`warpfuse bench --report RUN.json ...` writes this page from saved runs. Each run's command is
given with its figures. Every case that was measured is listed, losses included; a sweep of
hundreds shows its spread and its worst cases.

## Method

- **Checks.** Before a contender is timed, its result is compared with a float64 reference.
- **Peers** use their library's own operations; no kernel was written for them. Where there are
  several natural spellings, all are timed and the fastest counts. `torch` is PyTorch's eager mode,
  and `torch.compile` has its default mode and static shapes. Every contender reads the same random
  data, and allocates its result unless the operator works in place.
- **Ratio** is the best peer's time divided by warpfuse's: above 1, warpfuse is faster.
- **Floor** is the least bytes that a case must read and write, divided by the best read rate that
  any library reached in the same run. **Of floor** is the floor divided by warpfuse's time. The
  floor ignores launch time, random access and, outside Matmul and Pair attention, arithmetic, so
  not every case can reach it; one whose data stays partly in a cache can pass it."""

GPU_METHOD = """\
- **On a GPU**, a time is the median device time of a call in a replayed CUDA graph of many calls,
  rotating over up to 64 input sets (200 MB where that many reach it). On Hopper a warpfuse kernel
  starts, and prefetches, while the previous one ends, so small cases gain from running back to
  back, as they do in a pipeline of warpfuse calls. **Scratch** is the most that a warpfuse call
  asks of PyTorch's allocator beyond its outputs. **Host time** is the median over interleaved
  batches of eager calls, with no waiting for the GPU inside a batch."""

JAX_ON_GPU_METHOD = """\
- **JAX on a GPU** cannot be captured from outside. Its jitted calls, on the same input sets, are
  queued behind a long-running program, so that the GPU does not wait for the host. Their time runs
  from when the host sees one result ready to when it sees a later one, as a median of 7.
  Small calls go eight to a jitted function, each with its own inputs and result."""

CPU_METHOD = """\
- **On a CPU**, a time is the median wall time of a call from Python, over rounds in which the
  contenders take turns with the same number of threads. One library's threads are left to go idle
  before the next is timed. Cases in cache reuse one input set, and their floor uses the read rate
  in cache; the others rotate over four times the last cache (between 128 MiB and 1 GiB)."""


def write_report(sources: Sequence[Path], folder: Path) -> None:
    runs = [load(source) for source in sources]
    blocks = [_method(runs)]
    make_folder(folder)
    seen: Counter[str] = Counter()
    for run in runs:
        seen[run.stem] += 1
        chart = run.stem if seen[run.stem] == 1 else f"{run.stem}-{seen[run.stem]}"
        blocks += [f"## {tables.title(run)}", _setting(run), *tables.remarks(run)]
        if (drawn := draw_run(run, folder / chart)) is not None:
            blocks += [f"![{tables.title(run)}]({path.name})" for path in drawn.values()]
        else:
            print(NO_MATPLOTLIB)
        for table in tables.tables(run):
            blocks += [f"### {table.title}", _markdown(table.rows), table.summary]
    page = folder / "performance.md"
    write_text(page, "\n\n".join(filter(None, blocks)) + "\n")
    print(f"Wrote {page}")


def _method(runs: Sequence[Run]) -> str:
    items = [INTRODUCTION, *(GPU_METHOD if run.machine.gpu else CPU_METHOD for run in runs)]
    items += [JAX_ON_GPU_METHOD for run in runs if run.machine.gpu and JAX in run.peers]
    items += [families.load(run.family).method for run in runs if run.family in families.names()]
    return "\n".join(dict.fromkeys(filter(None, items)))


def _setting(run: Run) -> str:
    machine, gpu = run.machine, run.machine.gpu
    if gpu is None:
        cache = (
            f"{machine.last_cache_bytes / 2**20:g} MiB" if machine.last_cache_bytes else "unknown"
        )
        hardware = f"{machine.cpu}, last cache {cache}, {machine.simd_target} kernels"
    else:
        size = f"{gpu.multiprocessors} multiprocessors, {gpu.memory_bytes / 2**30:.0f} GiB"
        hardware = f"{gpu.name}, {size}, {gpu.kernels} kernels; host {machine.cpu}"
    facts = {
        "Command": f"`{run.command}`, on {run.date}",
        "Hardware": hardware,
        "Software": ", ".join(f"{name} {version}" for name, version in run.versions.items()),
        "Peers": ", ".join(run.peers) or "none",
    }
    return "\n".join(f"- {name}: {fact}" for name, fact in facts.items())


def _markdown(rows: list[dict[str, str]]) -> str:
    rule = ["---" if heading in tables.WORD_COLUMNS else "--:" for heading in rows[0]]
    lines = [list(rows[0]), rule, *(list(row.values()) for row in rows)]
    # An asterisk in a spelling multiplies; it does not emphasise.
    return "\n".join(f"| {' | '.join(cells)} |".replace("*", r"\*") for cells in lines)
