"""The benchmark's bookkeeping: what it runs, checks and saves. No test asserts a speed."""

import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest

import warpfuse as wf
from warpfuse.bench import charts, families, family_run, lineup, storage
from warpfuse.bench.case import CUPY, NUMPY, TORCH, WARPFUSE
from warpfuse.bench.families import vector

ON_CPU = ("--device", "cpu", "--peers", "numpy")


def with_spellings(case, library, **spellings):
    return dataclasses.replace(case, spellings={**case.spellings, library: spellings})


def saved_run(tmp_path, device="cpu"):
    return storage.load(tmp_path / f"vector-{device}.json")


def test_declaring_the_options_loads_no_framework():
    code = (
        "import argparse, sys, warpfuse.bench\n"
        "warpfuse.bench.add_arguments(argparse.ArgumentParser())\n"
        "print(sorted({'torch', 'cupy', 'jax', 'matplotlib', 'rich'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize("name", families.names())
def test_cases_have_distinct_names_within_a_group(name):
    for group in families.load(name).groups:
        assert len({(case.name, case.point) for case in group.cases}) == len(group.cases)


def test_a_run_saves_and_prints_its_figures(run_bench, offer, tmp_path, capsys):
    offer(vector.total((64,)), vector.multiply_and_add(64))
    threads = wf.get_num_threads()
    assert run_bench(*ON_CPU, "--threads", 1) == 0
    assert wf.get_num_threads() == threads

    record = json.loads((tmp_path / "vector-cpu.json").read_text())
    assert (record["format"], record["format_version"]) == ("warpfuse-bench", 1)
    run = saved_run(tmp_path)
    assert run.complete
    assert run.command == "warpfuse bench vector --device cpu --threads 1 --peers numpy"
    assert run.machine.threads == 1
    assert run.versions["numpy"] == np.__version__
    rates = {ceiling.name: ceiling.bytes_per_microsecond for ceiling in run.ceilings}
    assert list(rates) == ["read", "copy", "read in cache"]
    printed = capsys.readouterr().out
    assert len(run.groups[0].cases) == 2
    for case in run.groups[0].cases:
        assert {timing.library for timing in case.timings} == {WARPFUSE, NUMPY}
        assert case.floor_microseconds == pytest.approx(case.least_bytes / rates["read in cache"])
        assert f"tiny: {case.name}" in printed
    assert "Geometric mean" in printed


@pytest.mark.parametrize("framework", [TORCH, CUPY])
def test_a_run_on_the_gpu(run_bench, offer, tmp_path, monkeypatch, framework):
    pytest.importorskip(framework)
    alone = tuple(kind for kind in lineup.BY_DEVICE["cuda"] if kind.name == framework)
    monkeypatch.setitem(lineup.BY_DEVICE, "cuda", alone)
    if lineup.choose_primary(None, None)[0].device != "cuda":
        pytest.skip(f"needs a GPU that warpfuse and {framework} can use")
    case = vector.total((4096,))
    spellings = {"waits": lambda xp, x: x.sum() + 0 * float(x[0]), **case.spellings[framework]}
    offer(with_spellings(case, framework, **spellings), vector.cumsum((4096,)), device="cuda")
    assert run_bench("--device", "cuda", "--peers", framework) == 0

    run = saved_run(tmp_path, "cuda")
    assert [ceiling.name for ceiling in run.ceilings] == ["read", "copy", "smallest kernel"]
    first, second = run.groups[0].cases
    assert [problem.spelling for problem in first.problems] == ["waits"]
    assert None not in (first.ratio, second.ratio)
    assert (first.scratch_bytes is not None) == (run.host_time is not None) == (framework == TORCH)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        (["--quick"], ["sum f32 [8]"]),
        (["--filter", "max"], ["max f32 [8]"]),
        (["--filter", "max", "--filter", "sum", "--group", "tiny"], ["sum f32 [8]", "max f32 [8]"]),
    ],
)
def test_choosing_cases_without_peers(run_bench, offer, tmp_path, options, names):
    offer(vector.total((8,)), vector.extreme((8,)))
    assert run_bench("--device", "cpu", "--peers", "none", *options) == 0
    cases = saved_run(tmp_path).groups[0].cases
    assert [(case.name, case.best_peer) for case in cases] == [(name, None) for name in names]


@pytest.mark.parametrize(
    ("spelling", "reason"),
    [(lambda wf, x: wf.sum(x[1:]), "wrong result"), (lambda wf, x: 1 / 0, "ZeroDivisionError")],
)
def test_a_fault_of_warpfuse_fails_the_run(run_bench, offer, tmp_path, capsys, spelling, reason):
    offer(with_spellings(vector.total((64,)), WARPFUSE, broken=spelling))
    assert run_bench(*ON_CPU, "--quick") == 1
    assert f"FAILED: sum f32 [64]: {reason}" in capsys.readouterr().out
    assert saved_run(tmp_path).groups[0].cases[0].ours is None


def test_a_wrong_or_crashing_peer_is_left_out(run_bench, offer, tmp_path, capsys):
    peers = {
        "right": lambda np, x: x.sum(),
        "wrong": lambda np, x: x.sum() + 1,
        "crashing": lambda np, x: x.no_such_method(),
    }
    offer(with_spellings(vector.total((64,)), NUMPY, **peers))
    assert run_bench(*ON_CPU, "--quick") == 0
    case = saved_run(tmp_path).groups[0].cases[0]
    assert [timing.spelling for timing in case.timings] == ["sum", "right"]
    printed = capsys.readouterr().out
    assert "Left numpy (wrong) out of sum f32 [64]: wrong result" in printed
    assert "Left numpy (crashing) out of sum f32 [64]: AttributeError" in printed


def test_a_case_that_cannot_run_here_is_skipped(run_bench, offer, tmp_path):
    offer(vector.total((2**55,)), vector.total((8,), "bf16"))
    assert run_bench(*ON_CPU) == 0
    notes = saved_run(tmp_path).notes
    assert f"Skipped sum f32 [{2**55}]: not enough memory." in notes
    assert "Skipped sum bf16 [8]: numpy has no bf16." in notes


def test_an_interrupted_run_keeps_what_it_measured(run_bench, offer, tmp_path):
    def interrupt(wf, x):
        raise KeyboardInterrupt

    offer(vector.total((8,)), with_spellings(vector.extreme((8,)), WARPFUSE, max=interrupt))
    with pytest.raises(KeyboardInterrupt):
        run_bench(*ON_CPU)
    run = saved_run(tmp_path)
    assert not run.complete
    assert [case.name for case in run.groups[0].cases] == ["sum f32 [8]"]


def test_a_run_draws_its_charts(run_bench, offer, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.setattr(family_run, "charts_of", charts.charts_of)
    offer(vector.total((8,)))
    assert run_bench(*ON_CPU, "--quick") == 0
    assert (tmp_path / "vector-cpu.png").read_bytes().startswith(b"\x89PNG")


def test_a_missing_matplotlib_is_mentioned(run_bench, offer, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    offer(vector.total((8,)))
    assert run_bench(*ON_CPU, "--quick") == 0
    assert "matplotlib is not installed" in capsys.readouterr().out
    assert [path.name for path in tmp_path.iterdir()] == ["vector-cpu.json"]


def test_cuda_is_refused_when_it_is_off(run_bench, monkeypatch, capsys):
    monkeypatch.setattr(wf, "cuda_available", lambda: False)
    assert run_bench("--device", "cuda") == 2
    assert "CUDA is off" in capsys.readouterr().err


def test_a_gpu_without_a_framework_is_mentioned(run_bench, offer, monkeypatch, capsys):
    monkeypatch.setattr(wf, "cuda_available", lambda: True)
    monkeypatch.setitem(sys.modules, TORCH, None)
    monkeypatch.setitem(sys.modules, CUPY, None)
    offer(vector.total((8,)))
    assert run_bench("--device", "cuda") == 2
    assert "neither CuPy nor" in capsys.readouterr().err
    assert run_bench("--quick") == 0
    assert "Measured on the CPU: there is a GPU, but neither CuPy" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["no_such_family"], "invalid choice"),
        (["vector,sorting"], "invalid choice: 'sorting'"),
        (["--peers", "numpy,fortran"], "unknown peer 'fortran'"),
        (["--threads", "0"], "positive whole number"),
    ],
)
def test_malformed_options(run_bench, capsys, options, complaint):
    with pytest.raises(SystemExit):
        run_bench(*options)
    assert complaint in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--group", "headline"], "'mask+bias in cache', 'plain in cache'"),
        (["vector", "--group", "headline"], "choose from 'in cache', 'out of cache'"),
        (["vector", "--peers", "jax"], "jax is not installed, or takes no part"),
        (["--filter", "no such case"], "no case on cpu matches"),
        (["--peers", "cupy"], "cupy is not installed, or takes no part"),
        (["--readme", "README.md"], "--readme needs --report"),
        (["--output", __file__], "cannot make the folder"),
    ],
)
def test_requests_that_cannot_be_met(run_bench, capsys, options, complaint):
    assert run_bench(*ON_CPU, *options) == 2
    assert complaint in capsys.readouterr().err
