"""The series of growing sizes: how they are chosen and run, and the steps found in their times."""

import dataclasses
import itertools
from operator import attrgetter

import pytest

from warpfuse.bench import families, storage
from warpfuse.bench.case import EAGER_PEERS, SIZES, TORCH, WARPFUSE, Point
from warpfuse.bench.families import matmul
from warpfuse.bench.results import CaseResult, GroupResult, Timing
from warpfuse.bench.series import series_of
from warpfuse.bench.sizes import ladder

FAMILIES = {name: families.load(name) for name in families.names()}


def sizes_of(name, device):
    (group,) = (g for g in FAMILIES[name].groups if (g.name, g.device) == (SIZES, device))
    return group


def by_series(group):
    found = {}
    for case in group.cases:
        found.setdefault(case.point.series, []).append(case)
    return list(found.values())


def test_a_ladder_has_both_sides_of_each_power_and_edge():
    assert ladder(8, 33) == [8, 9, 12, 15, 16, 17, 24, 31, 32, 33]
    assert ladder(16, 31, steps=4, edges=[21]) == [16, 17, 20, 21, 22, 24, 28, 31]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_has_series_in_small_steps_and_no_peer_that_compiles(name, device):
    group = sizes_of(name, device)
    assert len(by_series(group)) >= 2
    for cases in by_series(group):
        sizes = [case.point.size for case in cases]
        assert all(a < b <= max(1.5 * a, a + 1) for a, b in itertools.pairwise(sizes))
    alone = dataclasses.replace(FAMILIES[name], groups=[group])
    assert alone.libraries(device) <= {WARPFUSE, *EAGER_PEERS}
    assert not any("cuDNN" in way for case in group.cases for way in case.spellings.get(TORCH, ()))


@pytest.mark.parametrize("name", FAMILIES)
def test_the_start_of_every_series_runs(run_bench, offer, tmp_path, monkeypatch, capsys, name):
    pytest.importorskip(TORCH)
    monkeypatch.setattr(matmul, "CEILING_SIZES", {"cpu": 32})
    cases = [case for each in by_series(sizes_of(name, "cpu")) for case in each[:2]]
    offer(*cases, family=name, name=SIZES)
    assert run_bench("--device", "cpu", "--group", SIZES) == 0
    (group,) = storage.load(tmp_path / f"{name}-cpu.json").groups
    assert [case.point for case in group.cases] == [case.point for case in cases]
    assert all(case.ratio and case.floor_microseconds and not case.problems for case in group.cases)
    assert "Largest step" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("work", "times", "expected"),
    [
        ((1, 2, 4), (5, 5, 10), (1, 1, 2)),  # level, then in proportion
        ((1, 2, 4), (5, 7, 42), (3, 2, 3)),
        ((1, 2, 4), (5, 6, 3), (2, 2, 3)),  # a larger job that takes less time
        ((4, 4, 4), (8, 2, 3), (4, 1, 2)),
        ((4, 2, 2), (8, 4, 5), (1.25, 2, 3)),
        ((1, 2, 4), (5, None, 60), (3, 1, 3)),
        ((1, 2), (5, None), None),
    ],
)
def test_a_step_is_a_change_that_the_work_does_not_explain(work, times, expected):
    cases = [
        CaseResult(
            "any",
            1,
            floor,
            timings=[Timing(WARPFUSE, "op", time)] if time else [],
            point=Point("series", "n", size),
        )
        for size, (floor, time) in enumerate(zip(work, times, strict=True), 1)
    ]
    (series,) = series_of(GroupResult(SIZES, cases))
    assert series.largest_step(attrgetter("ours")) == expected
