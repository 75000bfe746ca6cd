"""`warpfuse bench --report`: the pages and charts that it writes from saved runs."""

import copy
import re

import pytest

from warpfuse.bench import results, storage
from warpfuse.bench.case import COMPILE, JAX, LIGER, SIZES, TORCH, WARPFUSE, Point
from warpfuse.bench.report.readme import END, START
from warpfuse.bench.results import Build, CaseResult, GroupResult, Timing


def case(name, ours, *peers, **more):
    timings = [Timing(WARPFUSE, "op", ours), *(Timing(TORCH, "x*y", time) for time in peers)]
    return CaseResult(name, 10**6, 5.0, scratch_bytes=2048, timings=timings, **more)


def sizes(*times):
    """A series of equal work, in which the peer always takes 10 µs."""
    cases = [
        case(f"sum [{size}]", time, 10.0, point=Point("sums", "length", size))
        for size, time in enumerate(times, 1)
    ]
    return GroupResult(SIZES, cases)


@pytest.fixture
def run():
    """A made-up one, with one win and one loss."""
    gpu = results.Gpu("Card", 2**33, 8, "portable", "GPU-1")
    return results.Run(
        family="vector",
        command="warpfuse bench vector",
        date="2000-01-01",
        machine=results.Machine("Some CPU", "AVX2", 4, 0, gpu),
        versions={"torch": "2.11"},
        peers=[TORCH],
        ceilings=[results.Ceiling("read", "sum", 10**9, Timing(TORCH, "sum", 5000.0))],
        groups=[GroupResult("main", [case("win", 10.0, 90.0, 80.0), case("loss", 20.0, 10.0)])],
        host_time=case("tiny", 6.0, 5.0, 4.0),
        build=Build("abc", "123"),
    )


def test_a_saved_run_loads_as_it_was(run, tmp_path):
    run.groups.append(sizes(1.0, 2.0))
    storage.save(run, tmp_path / "saved.json")
    assert storage.load(tmp_path / "saved.json") == run


def test_a_family_page_has_every_figure(report, run):
    _, page = report(run)
    for expected in (
        "## Vector on Card",
        "`warpfuse bench vector`",
        "- Card: GPU-1",
        "This run did not finish.",
        "| read | 200.0 GB/s |",
        r"| win | 10.0 | 5.0 | 50% | 80.0 | torch: x\*y | 8.00x | 2,048 |",
        r"| loss | 20.0 | 5.0 | 25% | 10.0 | torch: x\*y | 0.50x | 2,048 |",
        "Geometric mean 2.00x the best peer's speed over 2 cases; worst 0.50x (loss).",
        "Against the floor: geometric mean 35% of its speed, worst 25%.",
        "warpfuse takes 1.50x the time",
    ):
        assert expected in page


def test_the_overview_has_each_group_and_every_loss(report, run):
    ties = GroupResult(
        "level", [case("a", 100.0, 98.0), case("b", 100.0, 99.9), case("c", 1.0, 1.0)]
    )
    run.groups += [ties, sizes(20.0, 16.0, 10.2, 4.0, 5.0, 11.0)]
    run.failures = ["wrong sum"]
    overview, page = report(run)
    for expected in (
        "**Vector on Card.** This run did not finish.",
        "**Vector on Card.** FAILED: wrong sum",
        "| GPU | Vector | Main | 2 | 2.00x | 0.50x | 35% |",
        r"| GPU | Vector | Main | loss | 20.0 | 10.0 | torch: x\*y | 0.500x |",
        r"| GPU | Vector | Host time | tiny | 6.0 | 4.0 | torch: x\*y | 0.667x |",
        "| GPU | Vector | Level | 2 of 3 | 0.980x |",
        "| GPU | Vector | sums | length 1 to 3, 6 | 3 | 0.50x at 1 |",
        "| sums | length 1 to 6 | 0.50x at 1 | 2.55x at 3 to 4 | - | 1.00x at 1 to 2 |",
        "**A step**",
    ):
        assert expected in overview
    assert "| win |" not in overview
    assert re.findall(r"\| sum \[(\d)\]", page) == ["1", "2", "3", "6"]


def test_the_step_among_aligned_sizes_is_shown_apart(report, run):
    run.groups = [sizes(*[9.0] * 7, 2.0, *[8.0] * 7, 3.0)]
    assert "| 4.50x at 7 to 8 | 1.50x at 8 to 16 |" in report(run)[0]


@pytest.mark.parametrize(
    ("uuid", "build", "expected"),
    [
        (
            "GPU-1",
            Build("abc", "123"),
            "used one card, and used one build (`abc`, of revision `123`).",
        ),
        ("GPU-2", Build("abc"), "used 2 cards, and used one build."),
        ("GPU-1", Build("def", "123"), "used one card, and used 2 builds."),
        (None, None, "do not all record their card, and do not all record their build."),
    ],
)
def test_the_overview_says_whether_one_card_and_build_ran(report, run, uuid, build, expected):
    other = copy.deepcopy(run)
    other.family, other.machine.gpu.uuid, other.build = "softmax", uuid, build
    overview, softmax, vector = report(run, other)
    assert f"The GPU's runs {expected}" in overview
    assert overview.count("**On a GPU**") == overview.count("`warpfuse bench vector`") == 1
    assert ["**Softmax.**" in page for page in (overview, softmax, vector)] == [False, True, False]


def test_a_page_gives_a_mean_against_each_peer(report, run):
    def timed(name, **peers):
        timings = [Timing(peer, "op", time) for peer, time in {WARPFUSE: 1.0, **peers}.items()]
        return CaseResult(name, 10**6, timings=timings)

    run.family, run.peers = "softmax", [TORCH, COMPILE, JAX, LIGER]
    run.groups[0].cases = [
        timed("first", **{TORCH: 2.0, COMPILE: 4.0, JAX: 1.0}),
        timed("second", **{TORCH: 32.0, COMPILE: 8.0, JAX: 9.0, LIGER: 4.0}),
    ]
    overview, page = report(run)
    assert (
        "Geometric mean 2.00x the best peer's speed over 2 cases; worst 1.00x (first). Against "
        "each peer alone: torch 8.00x, torch.compile 5.66x, jax 3.00x, liger 4.00x (1 of the "
        "cases). Against the better of torch and torch.compile: 4.00x."
    ) in page
    assert overview.count("**JAX on a GPU**") == 1


def test_the_charts_drawn_are_those_that_the_pages_show(run_bench, run, tmp_path):
    pytest.importorskip("matplotlib")
    storage.save(run, first := tmp_path / "first.json")
    run.groups = [sizes(1.0, 2.0)]
    storage.save(run, second := tmp_path / "second.json")
    assert run_bench("--report", first, second) == 0
    shown = {
        page.parent / file
        for page in tmp_path.rglob("*.md")
        for file in re.findall(r"\]\((\S+\.png)\)", page.read_text())
    }
    assert shown == set(tmp_path.rglob("*.png"))
    assert {path.stem for path in shown} == {"speed", "vector-cuda", "vector-cuda-2-sizes"}
    assert all(path.read_bytes().startswith(b"\x89PNG") for path in shown)


def test_a_readme_is_renewed_between_its_marks(report, run_bench, run, tmp_path, capsys):
    run.groups.append(sizes(40.0, 1.0))
    storage.save(run, saved := tmp_path / "saved.json")
    (readme := tmp_path / "README.md").write_text(f"Above\n{START}stale{END}\nBelow\n")
    assert run_bench("--report", saved, "--readme", readme) == 0
    assert readme.read_text().replace("\N{MULTIPLICATION SIGN}", "x") == (
        f"Above\n{START}\n\n| Family | Card |\n| --- | --: |\n| Vector | 2.00x (worst 0.50x) |\n\n"
        "- On the GPU a peer is faster in 3 of all 5 comparisons that were made. The worst is\n"
        f"  0.25x, in `sum [1]` (sizes).\n\n{END}\nBelow\n"
    )
    readme.write_text(f"{END} {START}")
    assert run_bench("--report", saved, "--readme", readme) == 2
    assert "has no place for figures" in capsys.readouterr().err
    assert readme.read_text() == f"{END} {START}"
