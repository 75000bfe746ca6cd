"""The benchmark's bookkeeping: what it checks, saves and reports. No test asserts a speed."""

import argparse
import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest

import warpfuse as wf
from warpfuse import bench
from warpfuse.bench import ceilings, families, host_timer, lineup, measure, results
from warpfuse.bench.case import COMPILE, CUPY, NUMPY, TORCH, WARPFUSE, Family, Group
from warpfuse.bench.check import WrongResultError, check
from warpfuse.bench.families import vector
from warpfuse.bench.frameworks import NumPy, Torch
from warpfuse.bench.results import CaseResult, Timing

ON_CPU = ("--device", "cpu", "--peers", "numpy")
LENGTH = 32 * vector.WINDOW
SMALL_CASES = [
    *vector.headline((1000,), (7, 33)),
    *vector.remaining_operators(LENGTH),
    *(operator((9, 5), axis=0) for operator in (vector.total, vector.extreme, vector.cumsum)),
    vector.weighted_inner((100,), "c128"),
    vector.inner_widened((100,)),
    vector.inner_with_template((7, 33)),
]


@pytest.fixture
def run_bench(tmp_path):
    def run(*options):
        parser = argparse.ArgumentParser()
        bench.add_arguments(parser)
        return bench.run(parser.parse_args(["--output", str(tmp_path), *map(str, options)]))

    return run


@pytest.fixture
def offer(monkeypatch):
    """Replaces the family's cases, and shrinks every measurement."""
    monkeypatch.setattr(ceilings, "CPU_BUFFER_BYTES", 2**16)
    monkeypatch.setattr(ceilings, "GPU_BUFFER_BYTES", 2**24)
    monkeypatch.setattr(measure, "CPU_ROTATION_BYTES", (2**17, 2**17))
    monkeypatch.setattr(host_timer, "CPU_ROUNDS", 1)
    monkeypatch.setattr(host_timer, "SETTLE_MOST_STEPS", 1)

    def install(*cases, device="cpu"):
        group = Group("tiny", device, cases, cases[:1], cached=device == "cpu")
        monkeypatch.setattr(vector, "FAMILY", Family([group], vector.FAMILY.host_case))

    return install


def with_spellings(case, library, **spellings):
    return dataclasses.replace(case, spellings={**case.spellings, library: spellings})


def saved_run(tmp_path, device="cpu"):
    return results.load(tmp_path / f"vector-{device}.json")


def test_declaring_the_options_loads_no_framework():
    code = (
        "import argparse, sys, warpfuse.bench\n"
        "warpfuse.bench.add_arguments(argparse.ArgumentParser())\n"
        "print(sorted({'torch', 'cupy', 'jax', 'matplotlib', 'rich'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize(
    ("case", "library"),
    [(case, library) for case in SMALL_CASES for library in case.spellings],
    ids=lambda value: getattr(value, "name", value),
)
def test_every_spelling_computes_the_same_thing(case, library):
    """CuPy's spellings run on NumPy here, and torch.compile's uncompiled."""
    numpy = framework = NumPy("cpu")
    if library in (TORCH, COMPILE):
        pytest.importorskip("torch")
        framework = Torch("cpu")
    numpy.reseed()
    operands = case.make_operands(numpy)
    plainest = next(iter(case.spellings[NUMPY].values()))
    reference = plainest(np, *(numpy.copy(x, widen=True) for x in operands))
    module = wf if library == WARPFUSE else framework.module
    for spelling in case.spellings[library].values():
        result = spelling(module, *(framework.adopt(x.copy()) for x in operands))
        check(numpy, case, result, reference, peer=False)


@pytest.mark.parametrize("name", families.names())
def test_cases_have_distinct_names_within_a_group(name):
    for group in families.load(name).groups:
        assert len({case.name for case in group.cases}) == len(group.cases)


@pytest.mark.parametrize(
    ("case", "least_bytes"),
    [
        (vector.inner((10,)), 160 + 8),
        (vector.weighted_inner((10,)), 200 + 8),
        (vector.abs_max_loc((2, 5)), 80 + 2 * (4 + 8)),
        (vector.total((2, 5), axis=0), 40 + 20),
        (vector.cumsum((10,), "f64"), 160),
        (vector.multiply_and_add(10), 240),
        (vector.inner_with_template((2, 5)), 80 + 40 + 16),
    ],
)
def test_least_bytes_count_each_operand_and_result_once(case, least_bytes):
    assert case.least_bytes == least_bytes


@pytest.mark.parametrize(
    ("result", "complaint"),
    [
        ((np.array([1.0, 2.001]), np.array([3, 4])), "relative error"),
        ((np.array([1.0, np.nan]), np.array([3, 4])), "relative error nan"),
        ((np.array([1.0, 2.0]), np.array([3, 5])), "1 of 2 integers"),
        ((np.array([[1.0, 2.0]]), np.array([3, 4])), "shape"),
        (np.array([1.0, 2.0]), "1 outputs instead of 2"),
    ],
)
def test_check_names_what_is_wrong(result, complaint):
    reference = (np.array([1.0, 2.0]), np.array([3, 4]))
    with pytest.raises(WrongResultError, match=complaint):
        check(NumPy("cpu"), vector.max_loc((2, 5)), result, reference, peer=False)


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
    if lineup.choose_lineup(None, None, quick=True).device != "cuda":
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
    [(["--quick"], ["sum f32 [8]"]), (["--filter", "max"], ["max f32 [8]"])],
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
        (["--group", "headline"], "choose from 'in cache', 'out of cache'"),
        (["--filter", "no such case"], "no case on cpu matches"),
        (["--peers", "cupy"], "cupy is not installed, or takes no part"),
        (["--output", __file__], "cannot make the folder"),
    ],
)
def test_requests_that_cannot_be_met(run_bench, capsys, options, complaint):
    assert run_bench(*ON_CPU, *options) == 2
    assert complaint in capsys.readouterr().err


@pytest.fixture
def gpu_json(tmp_path):
    """A made-up run with one win and one loss."""

    def case(name, ours, *peers):
        timings = [Timing(WARPFUSE, "op", ours), *(Timing(TORCH, "x*y", time) for time in peers)]
        return CaseResult(name, 10**6, floor_microseconds=5.0, scratch_bytes=2048, timings=timings)

    run = results.Run(
        family="vector",
        command="warpfuse bench vector",
        date="2000-01-01",
        machine=results.Machine(
            "Some CPU", "AVX2", 4, 0, results.Gpu("Card", 2**33, 8, "portable")
        ),
        versions={"torch": "2.11"},
        peers=[TORCH],
        ceilings=[results.Ceiling("read", "sum", 10**9, Timing(TORCH, "sum", 5000.0))],
        groups=[
            results.GroupResult("main", [case("win", 10.0, 90.0, 80.0), case("loss", 20.0, 10.0)])
        ],
        host_time=case("tiny", 6.0, 5.0, 4.0),
    )
    results.save(run, tmp_path / "saved.json")
    assert results.load(tmp_path / "saved.json") == run
    return tmp_path / "saved.json"


def test_report_shows_wins_and_losses(run_bench, gpu_json, tmp_path):
    assert run_bench("--report", gpu_json) == 0
    page = (tmp_path / "performance.md").read_text().replace("\N{MULTIPLICATION SIGN}", "x")
    for expected in (
        "## Vector on Card",
        "`warpfuse bench vector`",
        "This run did not finish.",
        "| read | 200.0 GB/s |",
        r"| win | 10.0 | 5.0 | 50% | 80.0 | torch: x\*y | 8.00x | 2,048 |",
        r"| loss | 20.0 | 5.0 | 25% | 10.0 | torch: x\*y | 0.50x | 2,048 |",
        "Geometric mean 2.00x the best peer's speed over 2 cases; worst 0.50x (loss).",
        "warpfuse takes 1.50x the time",
    ):
        assert expected in page


def test_report_links_a_chart_for_each_run(run_bench, gpu_json, tmp_path):
    pytest.importorskip("matplotlib")
    assert run_bench("--report", gpu_json, gpu_json) == 0
    for chart in ("vector-cuda.png", "vector-cuda-2.png"):
        assert f"]({chart})" in (tmp_path / "performance.md").read_text()
        assert (tmp_path / chart).read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda text: text[:100], "is not JSON"),
        (lambda text: "[1, 2]", "not written by warpfuse bench"),
        (lambda text: '{"format": "other"}', "not written by warpfuse bench"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 9'), "version 9"),
        (lambda text: text.replace('"machine"', '"engine"'), "run.machine is missing"),
        (lambda text: text.replace("5000.0", '"fast"'), "microseconds is 'fast'"),
        (lambda text: text.replace("5000.0", "0"), "microseconds is 0"),
        (lambda text: text.replace('"vector"', '"a/b"'), "not a family's name"),
    ],
)
def test_report_refuses_damaged_or_foreign_json(run_bench, gpu_json, capsys, damage, complaint):
    gpu_json.write_text(damage(gpu_json.read_text()))
    assert run_bench("--report", gpu_json) == 2
    assert complaint in capsys.readouterr().err
    assert not gpu_json.with_name("performance.md").exists()


def test_report_names_a_file_that_it_cannot_read(run_bench, tmp_path, capsys):
    assert run_bench("--report", tmp_path / "absent.json") == 2
    assert f"cannot read {tmp_path / 'absent.json'}" in capsys.readouterr().err
