"""Runs of `warpfuse bench` on cases and sizes small enough for a test."""

import argparse
import dataclasses

import pytest

from warpfuse import bench
from warpfuse.bench import ceilings, families, host_timer, measure
from warpfuse.bench.case import Group


@pytest.fixture
def run_bench(tmp_path):
    def run(*options):
        parser = argparse.ArgumentParser()
        bench.add_arguments(parser)
        return bench.run(parser.parse_args(["--output", str(tmp_path), *map(str, options)]))

    return run


@pytest.fixture
def offer(monkeypatch):
    """Offers one family with the given cases, and shrinks every measurement."""
    monkeypatch.setattr(ceilings, "CPU_BUFFER_BYTES", 2**16)
    monkeypatch.setattr(ceilings, "GPU_BUFFER_BYTES", 2**24)
    monkeypatch.setattr(measure, "CPU_ROTATION_BYTES", (2**17, 2**17))
    monkeypatch.setattr(host_timer, "CPU_ROUNDS", 1)
    monkeypatch.setattr(host_timer, "SETTLE_MOST_STEPS", 1)

    def install(*cases, device="cpu", family="vector", compiled=False, rehearsed=False):
        group = Group("tiny", device, cases, cases[:1], compiled, cached=device == "cpu")
        tiny = dataclasses.replace(families.load(family), groups=[group], rehearsed=rehearsed)
        monkeypatch.setattr(families, "names", lambda: [family])
        monkeypatch.setattr(families, "load", lambda name: tiny)

    return install
