"""Saved runs: old ones open whole, and damaged ones are refused."""

import dataclasses
import json
from pathlib import Path

import pytest

from warpfuse.bench import storage

# Cut from runs that earlier releases wrote. They are never to be renewed.
SAMPLES = sorted(Path(__file__).with_name("samples").glob("*.json"))
PUBLISHED = sorted((Path(__file__).parents[3] / "benchmarks").glob("*.json"))


def only_keys_of(saved, loaded):
    if isinstance(saved, dict):
        return {key: only_keys_of(value, loaded[key]) for key, value in saved.items()}
    if isinstance(saved, list):
        return [only_keys_of(*pair) for pair in zip(saved, loaded, strict=True)]
    return loaded


@pytest.mark.parametrize("path", SAMPLES + PUBLISHED, ids=lambda path: "/".join(path.parts[-2:]))
def test_a_run_of_version_1_opens_whole(path):
    saved, run = json.loads(path.read_text()), storage.load(path)
    assert (saved.pop("format"), saved.pop("format_version")) == ("warpfuse-bench", 1)
    assert only_keys_of(saved, dataclasses.asdict(run)) == saved
    assert run.stem == path.stem


def test_the_oldest_runs_make_a_report(report):
    overview, sparse, vector = report(*map(storage.load, SAMPLES))
    assert "The GPU's runs do not all record their card" in overview
    assert "### Planning" in sparse
    assert "### In cache" in vector


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda text: text[:100], "is not JSON"),
        (lambda text: "[1, 2]", "not written by warpfuse bench"),
        (lambda text: '{"format": "other"}', "not written by warpfuse bench"),
        (lambda text: text.replace('"format_version":1', '"format_version":9'), "version 9"),
        (lambda text: text.replace('"machine"', '"engine"'), "run.machine is missing"),
        (lambda text: text.replace('"microseconds"', '"microseconds":"fast","_"'), "s is 'fast'"),
        (lambda text: text.replace('"microseconds"', '"microseconds":0,"_"'), "microseconds is 0"),
        (lambda text: text.replace('"vector"', '"a/b"'), "not a family's name"),
    ],
)
def test_damaged_or_foreign_json_is_refused(run_bench, tmp_path, capsys, damage, complaint):
    (damaged := tmp_path / "saved.json").write_text(damage(SAMPLES[-1].read_text()))
    assert run_bench("--report", damaged) == 2
    assert complaint in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [damaged]


def test_a_file_that_cannot_be_read_is_named(run_bench, tmp_path, capsys):
    assert run_bench("--report", tmp_path / "absent.json") == 2
    assert f"cannot read {tmp_path / 'absent.json'}" in capsys.readouterr().err
