"""Runs of `warpfuse bench` on cases and sizes small enough for a test."""

import argparse
import dataclasses
import subprocess
import sys

import pytest

from warpfuse import bench
from warpfuse.bench import ceilings, families, family_run, host_timer, measure, storage
from warpfuse.bench.case import Group


@pytest.fixture
def run_bench(tmp_path):
    def run(*options):
        parser = argparse.ArgumentParser()
        bench.add_arguments(parser)
        return bench.run(parser.parse_args(["--output", str(tmp_path), *map(str, options)]))

    return run


@pytest.fixture
def report(run_bench, tmp_path, monkeypatch):
    """The overview and then the families' pages, for the runs given, with x for the times sign."""
    monkeypatch.setattr("warpfuse.bench.report.can_draw", lambda: False)

    def write(*runs):
        saved = [tmp_path / f"saved-{index}.json" for index in range(len(runs))]
        for run, path in zip(runs, saved, strict=True):
            storage.save(run, path)
        assert run_bench("--report", *saved) == 0
        pages = [tmp_path / "performance.md", *sorted(tmp_path.glob("performance/*.md"))]
        return [page.read_text().replace("\N{MULTIPLICATION SIGN}", "x") for page in pages]

    return write


@pytest.fixture
def offer(monkeypatch):
    """Offers one family with the given cases, and shrinks every measurement."""
    monkeypatch.setattr(ceilings, "CPU_BUFFER_BYTES", 2**16)
    monkeypatch.setattr(ceilings, "GPU_BUFFER_BYTES", 2**24)
    monkeypatch.setattr(measure, "CPU_ROTATION_BYTES", (2**17, 2**17))
    monkeypatch.setattr(host_timer, "CPU_ROUNDS", 1)
    monkeypatch.setattr(host_timer, "SETTLE_MOST_STEPS", 1)
    monkeypatch.setattr(family_run, "charts_of", lambda run, stem: {})

    def install(
        *cases,
        device="cpu",
        family="vector",
        compiled=False,
        rehearsed=False,
        cached=True,
        name="tiny",
        **options,
    ):
        group = Group(
            name, device, cases, cases[:1], compiled, cached and device == "cpu", **options
        )
        tiny = dataclasses.replace(families.load(family), groups=[group], rehearsed=rehearsed)
        monkeypatch.setattr(families, "names", lambda: [family])
        monkeypatch.setattr(families, "load", lambda name: tiny)

    return install


@pytest.fixture
def run_quickly_without_frameworks(tmp_path):
    """As `make demo` does, in a process that can import only NumPy."""

    def run(family):
        program = f"""
import sys
sys.modules.update(dict.fromkeys(["cupy", "jax", "matplotlib", "ml_dtypes", "scipy", "torch"]))
from warpfuse import cli
sys.exit(cli.main(["bench", {family!r}, "--quick", "--output", {str(tmp_path)!r}]))
"""
        subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)

    return run


@pytest.fixture
def compiled_graphs(monkeypatch):
    """Collects the graphs that torch.compile traces, and runs them as they are."""
    torch = pytest.importorskip("torch")
    compile_, graphs = torch.compile, []

    def backend(graph, _inputs, options):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda f, **how: compile_(f, backend=backend, **how))
    return graphs
