"""The Pair-bias attention benchmark: its cases, its reference, its peers and its floor."""

import dataclasses

import numpy as np
import pytest

import warpfuse as wf
from bench.helpers import libraries_timed, operands_and_reference
from support.requirements import gpu_is_missing, import_for_gpu
from warpfuse.bench import families, peers, storage
from warpfuse.bench.case import COMPILE, CUEQUIVARIANCE, FLEX, NUMPY, TORCH, WARPFUSE
from warpfuse.bench.check import WrongResultError, as_tuple, check
from warpfuse.bench.families import matmul, pair_attention
from warpfuse.bench.families.pair_attention import formulas
from warpfuse.bench.families.pair_attention.attention import Attention
from warpfuse.bench.families.pair_attention.cases import both_ways, forward, with_backward
from warpfuse.bench.frameworks import NumPy, Torch
from warpfuse.compat import evoformer

SHAPE = (3, 2, 17, 8)
SMALL = [
    Attention(SHAPE),
    Attention((1, 2, 17, 24), "f16"),
    Attention(SHAPE, "f32", "ending node"),
    Attention(SHAPE, "f32", "DeepSpeed's"),
]
SMALL_CASES = [case for op in SMALL for case in both_ways(op, "cpu")]


def name_of(case):
    return case.name


@pytest.fixture
def on_torch():
    pytest.importorskip(TORCH)
    return Torch("cpu")


@pytest.fixture(autouse=True)
def _small_ceilings(monkeypatch):
    monkeypatch.setattr(matmul, "CEILING_SIZES", {"cpu": 32, "cuda": 256})


@pytest.mark.parametrize("case", SMALL_CASES, ids=name_of)
@pytest.mark.parametrize("name", [WARPFUSE, TORCH])
def test_every_spelling_computes_the_same_thing(on_torch, case, name):
    operands, reference = operands_and_reference(on_torch, case)
    for spelling in case.spellings[name].values():
        output = spelling(wf if name == WARPFUSE else on_torch.module, *operands)
        check(on_torch, case, output, reference, peer=name != WARPFUSE)


@pytest.mark.parametrize("case", SMALL_CASES[4:], ids=name_of)
@pytest.mark.parametrize("name", [WARPFUSE, NUMPY])
def test_spellings_on_numpy_need_no_autograd(case, name):
    numpy = NumPy("cpu")
    operands, reference = operands_and_reference(numpy, case)
    (spelling,) = case.spellings[name].values()
    output = spelling(wf if name == WARPFUSE else np, *operands)
    assert {each.dtype for each in as_tuple(output)} == {np.dtype(np.float32)}
    check(numpy, case, output, reference, peer=False)


@pytest.mark.parametrize("case", SMALL_CASES[4:], ids=name_of)
def test_the_reference_in_pieces_matches_autograd(on_torch, monkeypatch, case):
    monkeypatch.setattr(formulas, "REFERENCE_SCORES", 2 * 2 * 17 * 17)  # two of the three rows
    operands, reference = operands_and_reference(on_torch, case)
    wide = [on_torch.copy(each, widen=True) for each in operands]
    expected = case.spellings[TORCH]["SDPA"](on_torch.module, *wide)
    check(on_torch, dataclasses.replace(case, dtype="f64"), reference, expected, peer=False)


@pytest.mark.parametrize(
    "case",
    [
        forward(SMALL[2], "cuda"),
        with_backward(Attention((2, 1, 17, 64), "f32", "DeepSpeed's"), "cuda"),
    ],
    ids=name_of,
)
def test_each_form_of_flex_attention_is_one_graph(on_torch, monkeypatch, compiled_graphs, case):
    """Traced as on a GPU, and run by the operator's own unfused form."""
    # PyTorch refuses gradients on a CPU only because Inductor has no kernel for them.
    monkeypatch.setattr("torch.nn.attention.flex_attention._validate_device", lambda *_: None)
    operands, reference = operands_and_reference(on_torch, case)
    for call in peers.Flex("cpu").bind(case.spellings[FLEX]).values():
        call(*case.make_operands(on_torch))  # other tensors must not need another graph
        check(on_torch, case, call(*operands), reference, peer=False)
    assert ["higher_order.flex_attention" in each.code for each in compiled_graphs] == [True] * 2


def test_cuequivariance_is_given_its_own_shapes(on_torch):
    case = with_backward(SMALL[2], "cuda")
    operands, reference = operands_and_reference(on_torch, case)
    (spelling,) = case.spellings[CUEQUIVARIANCE].values()
    check(on_torch, case, spelling(evoformer, *operands), reference, peer=False)


def test_two_compiled_peers_keep_each_others_code(run_bench, offer, tmp_path, compiled_graphs):
    offer(forward(SMALL[2], "cuda"), family="pair-attention", compiled=True)
    assert run_bench("--device", "cpu", "--peers", f"{COMPILE},{FLEX}") == 0
    assert libraries_timed(tmp_path, "cpu") == [{WARPFUSE, COMPILE, FLEX}]
    assert len(compiled_graphs) == 3  # each once: the unfused form, and two of FlexAttention


def test_the_host_case_compares_like_with_like(on_torch):
    case = pair_attention.FAMILY.host_case
    on_torch.reseed()
    operands = case.make_operands(on_torch)
    (ours,), (theirs,) = (case.spellings[name].values() for name in (WARPFUSE, TORCH))
    expected = theirs(on_torch.module, *(each.double() for each in operands))
    check(on_torch, case, ours(wf, *operands), expected, peer=False)


def test_the_ending_node_is_a_view_of_a_transposed_pair():
    (q, *_, bias, mask, grad), _ = operands_and_reference(NumPy("cpu"), SMALL_CASES[5])
    stored = [q.transpose(2, 0, 1, 3), grad.transpose(2, 0, 1, 3), bias[0].T, mask[:, 0, 0].T]
    assert all(each.flags.c_contiguous for each in stored)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda q, k, v, bias, mask: (q, k, v, bias, np.ones_like(mask)),
        lambda q, k, v, bias, mask: (q, k, v, bias, mask[::-1]),
        lambda q, k, v, bias, mask: (q, k, v, bias.swapaxes(2, 3), mask),
        lambda q, k, v, bias, mask: (q / 2, k, v, bias, mask),
    ],
    ids=["no mask", "another row's mask", "transposed bias", "another scale"],
)
def test_the_loosest_check_catches_mistakes(mistake):
    case, numpy = forward(Attention((2, 1, 301, 32), "f32"), "cpu"), NumPy("cpu")
    operands, reference = operands_and_reference(numpy, case)
    output = formulas.by_hand(np, *mistake(*operands))
    with pytest.raises(WrongResultError, match="relative error"):
        check(numpy, dataclasses.replace(case, dtype="bf16"), output, reference, peer=True)


@pytest.mark.parametrize(
    ("case", "entries", "products"),
    [
        (forward(Attention((3, 2, 5, 4)), "cpu"), 4 * 120, 2 * 600),
        (with_backward(Attention((3, 2, 5, 4)), "cpu"), 12 * 120, 7 * 600),
        (forward(Attention((1, 2, 5, 4)), "cpu"), 4 * 40 + 50, 2 * 200),
        (with_backward(Attention((1, 2, 5, 4)), "cpu"), 12 * 40 + 3 * 50, 7 * 200),
    ],
)
def test_the_floor_counts_passes_and_products(case, entries, products):
    assert (case.least_bytes, case.operations) == (2 * entries, 2 * products)


def test_no_cpu_ceiling_waits_for_a_bf16_product():
    dtypes = [
        pair_attention.FAMILY.arithmetic_case(each, "bf16", False).dtype for each in ("cpu", "cuda")
    ]
    assert dtypes == ["f32", "bf16"]


def test_a_run_on_the_cpu_and_its_report(on_torch, run_bench, offer, report, tmp_path):
    assert "pair-attention" in families.names()
    offer(SMALL_CASES[0], SMALL_CASES[5], family="pair-attention", by_peer=True)
    assert run_bench("pair-attention", "--device", "cpu") == 0
    assert libraries_timed(tmp_path, "cpu") == [{WARPFUSE, TORCH}, {WARPFUSE, TORCH, NUMPY}]
    _, page = report(storage.load(tmp_path / "pair-attention-cpu.json"))
    for expected in (
        "## Pair-bias attention on",
        "**Pair attention.**",
        "f32 arithmetic",
        "Against torch",
    ):
        assert expected in page


def test_a_quick_run_needs_only_numpy(run_quickly_without_frameworks, tmp_path):
    run_quickly_without_frameworks("pair-attention")
    assert libraries_timed(tmp_path, "cpu") == [{WARPFUSE, NUMPY}] * 2


def test_a_run_on_cuda(run_bench, offer, tmp_path):
    if not import_for_gpu(TORCH).cuda.is_available():
        gpu_is_missing("this PyTorch cannot use CUDA")
    offer(forward(Attention((8, 2, 128, 32)), "cuda"), device="cuda", family="pair-attention")
    assert run_bench("--device", "cuda") == 0
    (timed,) = libraries_timed(tmp_path, "cuda")
    assert timed >= {WARPFUSE, TORCH, FLEX}
