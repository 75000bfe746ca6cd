"""The Softmax benchmark: its cases, its peers, and the check of probabilities."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest

import warpfuse as wf
from bench.helpers import libraries_timed
from support.requirements import gpu_is_missing, import_for_gpu
from warpfuse.bench import jax_timer, peers, storage
from warpfuse.bench.case import COMPILE, JAX, NUMPY, TORCH, WARPFUSE
from warpfuse.bench.check import WrongResultError, check
from warpfuse.bench.contender import Contender
from warpfuse.bench.families import softmax
from warpfuse.bench.frameworks import NumPy, Torch

SCORES = (3, 2, 17, 17)
SMALL_CASES = [
    softmax.mask_bias(SCORES, "f16"),
    softmax.mask_bias(SCORES, "bf16", backward=True),
    softmax.mask_bias(SCORES, "f32", backward=True),
    softmax.causal(SCORES, "f32"),
    softmax.fastfold((1, *SCORES), "bf16"),
    softmax.permuted_bias(SCORES, "f32"),
    softmax.full_bias(SCORES, "f32"),
    softmax.two_biases(SCORES, "f32"),
    softmax.full_mask(SCORES, "f32"),
    softmax.plain((5, 7, 3), "f64", axis=1),
    softmax.plain((4, 301), "f32", backward=True),
]
each_small_case = pytest.mark.parametrize("case", SMALL_CASES, ids=lambda case: case.name)


def operands_and_reference(framework, case):
    framework.reseed()
    operands = case.make_operands(framework)
    wide = (np.asarray(framework.copy(operand, widen=True)) for operand in operands)
    (by_hand,) = case.spellings[NUMPY].values()
    return operands, by_hand(np, *wide)


@each_small_case
@pytest.mark.parametrize("name", [WARPFUSE, TORCH, JAX])
def test_every_spelling_computes_the_same_thing(case, name):
    pytest.importorskip(TORCH)
    if name == JAX:
        pytest.importorskip(JAX)
    torch = Torch("cpu")
    library = peers.Jax("cpu") if name == JAX else torch
    operands, reference = operands_and_reference(torch, case)
    with library.configured():
        adopted = tuple(map(library.adopt, operands))
        if name == WARPFUSE:
            outputs = [spelling(wf, *adopted) for spelling in case.spellings[name].values()]
        else:
            outputs = [call(*adopted) for call in library.bind(case.spellings[name]).values()]
        for output in outputs:
            check(torch, case, output, reference, peer=name != WARPFUSE)


def test_warpfuse_has_a_backward_pass_without_autograd():
    case, numpy = softmax.mask_bias(SCORES, "f32", backward=True), NumPy("cpu")
    operands, reference = operands_and_reference(numpy, case)
    check(numpy, case, case.spellings[WARPFUSE]["softmax"](wf, *operands), reference, peer=False)


@pytest.mark.parametrize("peer", [False, True], ids=["warpfuse", "peer"])
@pytest.mark.parametrize(
    "mistake",
    [
        lambda x, bias, mask: (x, bias, np.ones_like(mask)),
        lambda x, bias, mask: (x, bias, mask[::-1]),
        lambda x, bias, mask: (x, bias.swapaxes(-1, -2), mask),
        lambda x, bias, mask: (x, bias * softmax.cases.SCALE, mask),
        lambda x, bias, mask: (0 * x, bias, mask),
        lambda x, bias, mask: (x * np.nan, bias, mask),
    ],
    ids=["no mask", "another row's mask", "transposed bias", "scaled bias", "no x", "NaN"],
)
def test_the_loosest_check_catches_mistakes(mistake, peer):
    case, numpy = softmax.mask_bias((2, 1, 301, 301), "f64"), NumPy("cpu")
    operands, reference = operands_and_reference(numpy, case)
    (by_hand,) = case.spellings[NUMPY].values()
    in_bf16 = dataclasses.replace(case, dtype="bf16")
    with pytest.raises(WrongResultError, match="relative error"):
        check(numpy, in_bf16, by_hand(np, *mistake(*operands)), reference, peer=peer)


def test_zeros_do_not_pass_for_a_long_row():
    case, numpy = softmax.plain((1, 100_000), "f16"), NumPy("cpu")
    _, reference = operands_and_reference(numpy, case)
    with pytest.raises(WrongResultError, match=r"relative error 1\.0e\+00"):
        check(numpy, case, np.zeros_like(reference), reference, peer=True)


@pytest.mark.parametrize(
    ("case", "entries"),
    [
        (softmax.mask_bias((2, 1, 4, 4), "f32"), 2 * 32),
        (softmax.mask_bias((2, 1, 4, 4), "f32", backward=True), 5 * 32),
        (softmax.full_bias((2, 1, 4, 4), "f32"), 3 * 32),
        (softmax.causal((2, 1, 4, 4), "f32"), 2 * 10 + 32),
        (softmax.full_mask((2, 1, 4, 4), "f32"), 2 * 32 + 32 / 4),
    ],
)
def test_least_bytes_count_the_passes_over_the_scores(case, entries):
    assert case.least_bytes == 4 * entries


def test_a_run_on_the_cpu(run_bench, offer, tmp_path):
    pytest.importorskip(TORCH)
    jax = pytest.importorskip(JAX)
    settings = dict(jax.config.values)
    offer(*SMALL_CASES[1:3], family="softmax")
    assert run_bench("--device", "cpu") == 0
    everyone = {WARPFUSE, TORCH, JAX}
    assert libraries_timed(tmp_path, "cpu") == [everyone, everyone | {NUMPY}]
    assert not any("Left" in note for note in storage.load(tmp_path / "softmax-cpu.json").notes)
    assert settings.items() <= jax.config.values.items()


def test_only_the_forward_pass_is_handed_to_the_compiler(
    run_bench, offer, tmp_path, compiled_graphs
):
    offer(SMALL_CASES[2], family="softmax", compiled=True)
    assert run_bench("--device", "cpu", "--peers", COMPILE) == 0
    assert libraries_timed(tmp_path, "cpu") == [{WARPFUSE, COMPILE}]
    assert len(compiled_graphs) == 1


def test_a_broken_peer_is_mentioned(run_bench, offer, monkeypatch, capsys):
    def fail(self, device):
        raise OSError("no such library")

    monkeypatch.setattr(peers.Jax, "__init__", fail)
    offer(softmax.plain((2, 3), "f32"), family="softmax")
    assert run_bench("--device", "cpu") == 0
    assert "Left jax out: OSError: no such library" in capsys.readouterr().out
    assert run_bench("--device", "cpu", "--peers", JAX) == 2
    assert "no such library" in capsys.readouterr().err


def test_a_quick_run_needs_only_numpy(run_quickly_without_frameworks, tmp_path):
    run_quickly_without_frameworks("softmax")
    assert libraries_timed(tmp_path, "cpu") == [{WARPFUSE, NUMPY}] * 2


@pytest.mark.parametrize(("sets", "program_calls"), [(1, 1), (2, 1), (19, 8)])
def test_jax_is_charged_for_its_calls_alone(monkeypatch, sets, program_calls):
    """On a made-up clock, by which a queued stall takes 1 s and a call 0.1 ms."""
    jax = pytest.importorskip(JAX)
    monkeypatch.setattr(jax_timer, "STALL_FLOATS", 4)
    clock, seen, jit = SimpleNamespace(now=0.0, queue_ends=0.0), set(), jax.jit
    monkeypatch.setattr(jax_timer, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    class Queued:
        def __init__(self, seconds):
            self.ends = clock.queue_ends = max(clock.queue_ends, clock.now) + seconds

        def is_ready(self):
            was_ready, clock.now = clock.now >= self.ends, max(clock.now, self.ends)
            return was_ready

    def metered_jit(function):
        def run(*arguments):
            result = jitted(*arguments)
            leaves = jax.tree.leaves(result)
            if isinstance(leaves[0], jax.core.Tracer):
                return result
            if leaves[0].ndim:
                return Queued(1)
            seen.update(map(float, leaves))
            return Queued(1e-4 * len(leaves))

        jitted = jit(function)
        return run

    monkeypatch.setattr(jax, "jit", metered_jit)
    library = peers.Jax("cpu")
    operands = [(np.full(1, i, np.float32),) for i in range(sets)]
    contender = Contender(JAX, "first", library, jax.jit(lambda x: x[0]), operands)
    assert jax_timer.JaxTimer(library).time(contender) == pytest.approx(1e-4)
    assert seen == set(range(sets - sets % program_calls))


def test_a_run_on_cuda(run_bench, offer, tmp_path):
    if not import_for_gpu(TORCH).cuda.is_available():
        gpu_is_missing("this PyTorch cannot use CUDA")
    case = softmax.plain((4096, 1024), "bf16", backward=True)
    offer(case, device="cuda", family="softmax", compiled=True)
    assert run_bench("--device", "cuda") == 0
    installed = storage.load(tmp_path / "softmax-cuda.json").peers
    assert {TORCH, COMPILE} <= set(installed)
    assert libraries_timed(tmp_path, "cuda") == [{WARPFUSE, *installed}]
