"""`warpfuse bench --report`: the page that it writes from saved runs."""

from pathlib import Path

import pytest

from warpfuse.bench import results
from warpfuse.bench.case import COMPILE, JAX, LIGER, TORCH, WARPFUSE
from warpfuse.bench.results import CaseResult, Timing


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
        "Against the floor: geometric mean 35% of its speed, worst 25%.",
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


def test_report_gives_a_mean_against_each_peer(run_bench, gpu_json, tmp_path):
    def case(name, **peers):
        timings = [Timing(peer, "op", time) for peer, time in {WARPFUSE: 1.0, **peers}.items()]
        return CaseResult(name, 10**6, timings=timings)

    run = results.load(gpu_json)
    run.family, run.peers = "softmax", [TORCH, COMPILE, JAX, LIGER]
    run.groups[0].cases = [
        case("first", **{TORCH: 2.0, COMPILE: 4.0, JAX: 1.0}),
        case("second", **{TORCH: 32.0, COMPILE: 8.0, JAX: 9.0, LIGER: 4.0}),
    ]
    results.save(run, gpu_json)
    assert run_bench("--report", gpu_json) == 0
    page = (tmp_path / "performance.md").read_text().replace("\N{MULTIPLICATION SIGN}", "x")
    assert (
        "Geometric mean 2.00x the best peer's speed over 2 cases; worst 1.00x (first). Against "
        "each peer alone: torch 8.00x, torch.compile 5.66x, jax 3.00x, liger 4.00x (1 of the "
        "cases). Against the better of torch and torch.compile: 4.00x."
    ) in page
    assert page.count("**JAX on a GPU**") == page.count("**Softmax.**") == 1


def test_report_joins_the_runs_of_two_families(run_bench, gpu_json, tmp_path):
    pytest.importorskip("matplotlib")
    other = results.load(gpu_json)
    other.family = "softmax"
    results.save(other, tmp_path / "other.json")
    assert run_bench("--report", gpu_json, tmp_path / "other.json") == 0
    page = (tmp_path / "performance.md").read_text()
    assert page.count("**On a GPU**") == 1
    for family in ("vector", "softmax"):
        assert f"## {family.capitalize()} on Card" in page
        assert f"]({family}-cuda.png)" in page


def test_the_published_runs_still_load():
    paths = sorted((Path(__file__).parents[3] / "benchmarks").glob("*.json"))
    assert paths
    for path in paths:
        assert results.load(path).stem == path.stem
