"""Peers compile ahead of the run, and cannot bring it down."""

import dataclasses
import os
import pickle
import threading
import time
from functools import partial

import pytest

from warpfuse.bench import families, lineup, peers, rehearsal, storage
from warpfuse.bench.case import JAX, LIGER, TORCH, WARPFUSE
from warpfuse.bench.families import softmax
from warpfuse.bench.frameworks import Torch
from warpfuse.bench.machine import describe_machine

pytest.importorskip(TORCH)


class Guest(Torch):
    name = LIGER


class NeverStarts:
    def __reduce__(self):
        return os._exit, (1,)


def guest_case(length, spelling):
    case = softmax.plain((2, length), "f32")
    return dataclasses.replace(case, spellings={**case.spellings, LIGER: {"guest": spelling}})


def note_the_process(folder, torch, x):
    (folder / str(os.getpid())).touch()
    return torch.softmax(x, -1)


def refuse(torch, x):
    raise ValueError("too short")


def end_the_process(torch, x):
    os._exit(7)


def hang(torch, x):
    time.sleep(600)


def hanging_trial():
    return rehearsal.Trial(Guest, "any", guest_case(3, hang).make_operands, {"guest": hang})


def spoil_the_device(torch, x):
    def fail(self):
        raise RuntimeError("misaligned address")

    Torch.synchronize = fail


@pytest.fixture(autouse=True)
def _one_process(monkeypatch):
    monkeypatch.setattr(rehearsal, "MOST_PROCESSES", 1)


def test_a_run_outlives_its_peer(run_bench, offer, tmp_path, monkeypatch):
    monkeypatch.setattr(lineup, "GUESTS", (Guest,))
    (marks := tmp_path / "marks").mkdir()
    spellings = (refuse, end_the_process, partial(note_the_process, marks), spoil_the_device)
    offer(
        *(guest_case(*each) for each in enumerate(spellings, 1)), family="softmax", rehearsed=True
    )
    assert run_bench("--device", "cpu", "--peers", LIGER) == 0

    run = storage.load(tmp_path / "softmax-cpu.json")
    timed = [{timing.library for timing in case.timings} for case in run.groups[0].cases]
    assert timed == [{WARPFUSE}, {WARPFUSE}, {WARPFUSE, LIGER}, {WARPFUSE}]
    assert run.notes[-3:] == [
        "Left liger (guest) out of plain f32 [2, 1] fwd: ValueError: too short",
        "Left liger out of plain f32 [2, 2] fwd: it ended its process, with status 7",
        "Left liger out of plain f32 [2, 4] fwd: RuntimeError: misaligned address",
    ]
    assert len(list(marks.iterdir())) == 2


def test_a_spelling_that_fails_does_not_stop_the_next(tmp_path):
    spellings = {"first": refuse, "second": partial(note_the_process, tmp_path)}
    rehearsal._run_once(hanging_trial()._replace(spellings=spellings), "cpu")
    assert len(list(tmp_path.iterdir())) == 1


def test_a_peer_that_hangs_is_given_up(monkeypatch):
    attempt = rehearsal._Process.attempt

    def impatiently(process, trial):
        monkeypatch.setattr(rehearsal, "PATIENCE_SECONDS", 0.1)
        return attempt(process, trial)

    monkeypatch.setattr(rehearsal._Process, "attempt", impatiently)
    trial = hanging_trial()
    found = rehearsal.rehearse([trial], describe_machine("cpu"))
    assert found == {(LIGER, trial.case): "no result in 0.1 s"}


def test_no_peer_is_blamed_for_a_process_that_cannot_start():
    machine = dataclasses.replace(describe_machine("cpu"), cpu=NeverStarts())
    assert rehearsal.rehearse([hanging_trial()], machine) == {}


@pytest.mark.parametrize("name", families.names())
def test_every_compiled_case_can_be_sent_to_a_rehearsal(monkeypatch, name):
    monkeypatch.setattr(peers.TorchExtension, "may_run_on", lambda device: True)
    family = families.load(name)
    trials = pickle.loads(pickle.dumps(rehearsal.trials_for(family, peers.GUESTS, "cuda")))
    compiling = [peer.name for peer in peers.GUESTS if issubclass(peer, Torch)]
    assert [(trial.peer.name, trial.case) for trial in trials] == [
        (peer, case.name) for peer in compiling for case in family.cases_of(peer)
    ]


def test_jax_compiles_one_program_at_a_time(run_bench, offer, caplog):
    """XLA times kernels as it compiles, and a second compilation would disturb that."""
    jax = pytest.importorskip(JAX)
    cases = [softmax.mask_bias((2, 1, 3, n), "f32", backward=True) for n in (3, 4)]
    offer(*cases, family="softmax", rehearsed=True)
    jax.config.update("jax_log_compiles", True)  # the context manager reaches only this thread
    try:
        assert run_bench("--device", "cpu", "--peers", JAX) == 0
    finally:
        jax.config.update("jax_log_compiles", False)
    threads = [each.thread for each in caplog.records if "Finished XLA compilation" in each.message]
    assert threads == [threading.get_ident()] * sum(len(case.spellings[JAX]) for case in cases)
