"""One command over several families, and what a run records of the card and the build."""

import ctypes
import dataclasses
import subprocess
from types import SimpleNamespace

import pytest

from warpfuse.bench import machine, results, storage, worker
from warpfuse.bench.families import vector

# Runs in each family's process before the usual program. Matmul's ends at its first case.
PREPARATION = """
import os
from warpfuse.bench import ceilings, family_run, host_timer, measure
ceilings.CPU_BUFFER_BYTES, measure.CPU_ROTATION_BYTES = 2**16, (2**17, 2**17)
host_timer.CPU_ROUNDS = host_timer.SETTLE_MOST_STEPS = 1
family_run.can_draw = lambda: False
from warpfuse.bench.families import matmul
matmul.CEILING_SIZES = {"cpu": 32}
usual = measure.Bench.measure
measure.Bench.measure = lambda self, case, *rest: (
    os._exit(7) if case.name.startswith("square f32 16x") else usual(self, case, *rest)
)
"""


def test_families_run_apart_and_share_their_ceilings(run_bench, tmp_path, monkeypatch, capfd):
    pytest.importorskip("scipy")
    monkeypatch.setattr(worker, "PROGRAM", PREPARATION + worker.PROGRAM)
    matrix = tmp_path / "a.mtx"
    matrix.write_text("%%MatrixMarket matrix coordinate pattern general\n2 3 2\n1 3\n2 1\n")
    cases = ("sum f32 [8192]", "square f32 16x", "spmm x64 f32 a")
    options = ["--device", "cpu", *(word for case in cases for word in ("--filter", case))]
    assert run_bench("vector,matmul,sparse", matrix, *options, "--peers", "none") == 1

    first, ended, last = (
        storage.load(tmp_path / f"{name}-cpu.json") for name in ("vector", "matmul", "sparse")
    )
    assert [run.complete for run in (first, ended, last)] == [True, False, True]
    assert "FAILED: matmul ended its process, with status 7" in capfd.readouterr().out
    assert [case.name for case in last.groups[0].cases] == ["spmm x64 f32 a (2 nnz)"]
    assert first.ceilings == last.ceilings != []
    assert first.build == last.build == machine.describe_build()
    assert last.command.startswith("warpfuse bench vector,matmul,sparse a.mtx --device cpu")


def test_an_error_outside_any_contender_stops_only_its_family(run_bench, offer, tmp_path):
    def fail(make):
        raise RuntimeError("an illegal memory access")

    offer(vector.total((8,)), dataclasses.replace(vector.extreme((8,)), make_operands=fail))
    assert run_bench("--device", "cpu", "--peers", "none") == 1
    run = storage.load(tmp_path / "vector-cpu.json")
    assert (run.complete, len(run.groups[0].cases)) == (False, 1)
    assert run.failures == [
        "the run stopped at tiny: max f32 [8]: RuntimeError: an illegal memory access"
    ]


def test_a_build_is_known_by_its_code_and_any_revision(tmp_path, monkeypatch):
    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output(["git", "-C", tmp_path, *identity, *words], text=True)

    monkeypatch.setattr(machine, "PACKAGE", tmp_path)
    (tmp_path / "bench").mkdir()
    (tmp_path / "__init__.py").write_text("first")
    installed = machine.describe_build()
    git("init", "-q")
    (tmp_path / "bench" / "cases.py").write_text("not measured")
    assert machine.describe_build() == installed == results.Build(installed.digest, None)
    git("add", ".")
    git("commit", "-qm", "Start")
    revision = git("rev-parse", "--short", "HEAD").strip()
    assert machine.describe_build() == results.Build(installed.digest, revision)
    (tmp_path / "__init__.py").write_text("second")
    changed = machine.describe_build()
    assert (changed.digest != installed.digest, changed.revision) == (True, f"{revision}-dirty")


@pytest.mark.parametrize(
    ("status", "expected"), [(0, "GPU-00010203-0405-0607-0809-0a0b0c0d0e0f"), (3, None)]
)
def test_a_card_is_known_by_its_uuid(monkeypatch, status, expected):
    def get_uuid(buffer, card):
        buffer.raw = bytes(range(16))
        return status

    driver = SimpleNamespace(cuDeviceGet=lambda card, index: 0, cuDeviceGetUuid_v2=get_uuid)
    monkeypatch.setattr(ctypes, "CDLL", lambda name: driver)
    assert machine._card_uuid() == expected
