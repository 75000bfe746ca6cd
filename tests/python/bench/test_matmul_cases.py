"""The Matmul benchmark: its cases, its floors, and runs of them."""

import contextlib
import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest

from support.requirements import import_for_gpu
from warpfuse.bench import ceilings, families, graph_timer, lineup, results, storage
from warpfuse.bench.case import CUPY, NUMPY, TORCH, WARPFUSE
from warpfuse.bench.check import WrongResultError, check
from warpfuse.bench.contender import Contender
from warpfuse.bench.families import matmul
from warpfuse.bench.families.matmul.cases import MATMUL, MATMUL_AND_EINSUM, with_backward
from warpfuse.bench.families.matmul.product import Product, permuted, row_major
from warpfuse.bench.families.matmul.sweep import random_product
from warpfuse.bench.frameworks import NumPy, Torch

PEERS = {NUMPY: MATMUL_AND_EINSUM, TORCH: MATMUL_AND_EINSUM, CUPY: MATMUL}
SMALL_CASES = [
    matmul.labelled("transposed", matmul.with_weights(33, 65, 17, "f32"), PEERS),
    matmul.labelled(
        "permuted", Product(permuted((9, 40, 4), (2, 0, 1)), row_major(1, 40, 7), "c64"), PEERS
    ),
]
SMALL_PRODUCTS = {
    index: product
    for index in range(matmul.SWEEP_PRODUCTS)
    if (product := random_product(matmul.SWEEP_SEED, index)).operations < 10**5
}


@pytest.fixture(autouse=True)
def _small_ceilings(monkeypatch):
    monkeypatch.setattr(matmul, "CEILING_SIZES", {"cpu": 48, "cuda": 256})


def test_the_headline_cases_have_the_known_floors():
    """At 3.09 TB/s and 747.4 TFLOP/s."""
    group = matmul.FAMILY.groups[0]
    second = results.Timing(TORCH, "any", 1e6)
    known = [
        results.Ceiling("read", "any", int(3.09e12), second),
        results.Ceiling("bf16 arithmetic", "any", 1, second, int(747.4e12)),
    ]
    floors = [ceilings.floor_microseconds(case, group, known) for case in group.cases]
    expected = [183.9, 2.9, 184, 423, 38.1, 11, 24.5, 65.2, 32.6, 58.8, 21.7, 23.1, 36.7]
    assert floors == pytest.approx(expected, abs=0.15)


def test_the_headline_views_are_laid_out_as_described():
    def strides(stored, *axes):
        return np.empty(stored, np.int8).transpose(axes).strides

    found = {label: (each.a.strides, each.b.strides) for label, each in matmul.headline("bf16")}
    heads, channels = (64, 128, 16, 64), (384, 384, 128)
    assert found["permuted heads"] == (strides(heads, 0, 2, 1, 3), strides(heads, 0, 2, 3, 1))
    assert found["channels-last"] == (strides(channels, 2, 0, 1), strides(channels, 2, 1, 0))
    assert found["deep"] == ((1, 128), (128, 1))
    assert found["skinny"] == ((4096, 1), (1, 4096))


@pytest.mark.parametrize("kind", [NumPy, Torch])
def test_operands_are_made_as_described(kind):
    pytest.importorskip(kind.package)
    make = kind("cpu")
    make.reseed()
    for product in filter(lambda each: each.dtype != "bf16", SMALL_PRODUCTS.values()):
        operands = matmul.labelled("any", product, {}).make_operands(make)
        for array, operand in zip(map(np.asarray, operands), (product.a, product.b), strict=True):
            assert array.shape == operand.shape
            assert array.strides == tuple(array.itemsize * step for step in operand.strides)
            assert array.ctypes.data % 16 == operand.offset * array.itemsize % 16


def test_a_gradients_long_sum_excuses_no_error_in_the_product():
    case = with_backward("any", Product(row_major(10**6, 1), row_major(1, 1), "bf16"))
    assert case.terms == (1, 1, 10**6)
    right = (np.ones(2), np.ones(2), np.ones(2))
    check(NumPy("cpu"), case, (*right[:2], right[2] + 1), right, peer=False)
    with pytest.raises(WrongResultError):
        check(NumPy("cpu"), case, (right[0] + 1, *right[1:]), right, peer=False)


@pytest.mark.parametrize("framework", [NUMPY, TORCH, CUPY])
def test_a_run_has_floors_routes_and_every_spelling(
    run_bench, offer, tmp_path, monkeypatch, framework
):
    device = "cpu" if framework == NUMPY else "cuda"
    if device == "cuda":
        import_for_gpu(framework)
        alone = tuple(kind for kind in lineup.BY_DEVICE[device] if kind.name == framework)
        monkeypatch.setitem(lineup.BY_DEVICE, device, alone)
    offer(*SMALL_CASES, family="matmul", device=device, cached=False)
    assert run_bench("--device", device, "--peers", framework) == 0

    run = storage.load(tmp_path / f"matmul-{device}.json")
    found = {ceiling.name: ceiling for ceiling in run.ceilings}
    for case, result in zip(SMALL_CASES, run.groups[0].cases, strict=True):
        assert [timing.spelling for timing in result.timings] == ["matmul", *PEERS[framework]]
        assert result.route
        reading = case.least_bytes / found["read"].bytes_per_microsecond
        computing = case.operations / found["f32 arithmetic"].operations_per_microsecond
        assert result.floor_microseconds == pytest.approx(max(reading, computing))
    assert (run.host_time is not None) == (framework == TORCH)


@pytest.fixture
def offer_sweep(offer, monkeypatch):
    offer(family="matmul")

    def install(products, device, **changes):
        groups = matmul.sweep_groups(products, device)
        family = dataclasses.replace(matmul.FAMILY, groups=groups, **changes)
        monkeypatch.setattr(families, "load", lambda name: family)

    return install


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_sweep_runs_both_ways(run_bench, offer_sweep, tmp_path, capsys, device):
    (import_for_gpu if device == "cuda" else pytest.importorskip)(TORCH)
    products = dict(list(SMALL_PRODUCTS.items())[:12])
    offer_sweep(products, device, preferred_framework=TORCH)
    assert run_bench("--device", device) == 0

    run = storage.load(tmp_path / f"matmul-{device}.json")
    assert run.ceilings == []
    for group in run.groups:
        assert [case.ratio is not None for case in group.cases] == [True] * len(products)
    printed = capsys.readouterr().out
    assert "Sweep fwd: ratios" in printed
    assert "Sweep fwd+bwd: the lowest" in printed


def test_a_sweep_needs_pytorch(run_bench, offer_sweep, capsys):
    offer_sweep(SMALL_PRODUCTS, "cpu")
    assert run_bench("--device", "cpu") == 2
    assert "no case on cpu matches" in capsys.readouterr().err


def test_a_call_that_cupy_will_not_capture_is_timed_eagerly():
    """On a made-up GPU, where a call takes 2 ms."""
    gpu = SimpleNamespace(capturing=False, milliseconds=0)

    class Stream(contextlib.nullcontext):
        def begin_capture(self):
            gpu.capturing = True

        def end_capture(self):
            gpu.capturing = False

    class Event:
        def record(self):
            self.milliseconds = gpu.milliseconds

    def call():
        if gpu.capturing:
            raise NotImplementedError
        gpu.milliseconds += 2

    cuda = SimpleNamespace(
        Stream=lambda non_blocking: Stream(),
        Event=Event,
        get_elapsed_time=lambda start, end: end.milliseconds - start.milliseconds,
    )
    cupy = SimpleNamespace(module=SimpleNamespace(cuda=cuda), synchronize=lambda: None, adopt=None)
    timer = graph_timer.CuPyGraphTimer(cupy, graph_timer.FULL_BUDGET)
    assert timer.time(Contender(CUPY, "matmul", cupy, call, [()] * 3)) == pytest.approx(0.002)


def test_a_quick_run_needs_only_numpy(run_quickly_without_frameworks, tmp_path):
    run_quickly_without_frameworks("matmul")
    run = storage.load(tmp_path / "matmul-cpu.json")
    timed = [{t.library for t in case.timings} for group in run.groups for case in group.cases]
    assert timed == [{WARPFUSE, NUMPY}] * 3
