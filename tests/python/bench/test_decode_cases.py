"""The Decode attention benchmark: its cases, its peers and its reference."""

import dataclasses
import itertools
import re
import sys

import numpy as np
import pytest

import warpfuse as wf
from bench.helpers import libraries_timed, operands_and_reference
from support.requirements import gpu_is_missing, import_for_gpu
from warpfuse.bench import measure, storage
from warpfuse.bench.case import COMPILE, NUMPY, TORCH, WARPFUSE
from warpfuse.bench.check import WrongResultError, check
from warpfuse.bench.families import decode
from warpfuse.bench.families.decode import sdpa
from warpfuse.bench.families.decode.attention import Attention
from warpfuse.bench.families.decode.formats import Quantised
from warpfuse.bench.families.decode.ragged import Ragged
from warpfuse.bench.families.decode.step import Arrays, Step
from warpfuse.bench.frameworks import NumPy, Torch
from warpfuse.compat import paddle

SIZES = (3, 6, 2, 32, 64)
STEP = Step(Attention(*SIZES))
COMPUTATIONS = [
    Attention(*SIZES),
    Attention(2, 3, 3, 16, 32, "f16"),
    Attention(*SIZES, "f32"),
    Attention(*SIZES, tokens=4),
    Attention(*SIZES, window=16),
    Attention(*SIZES, masked=True),
    Ragged(*SIZES),
    Ragged(*SIZES, spread="log"),
    STEP,
]


@pytest.fixture
def torch():
    pytest.importorskip(TORCH)
    return Torch("cpu")


@pytest.fixture
def torch_on_cuda():
    if not import_for_gpu(TORCH).cuda.is_available():
        gpu_is_missing("this PyTorch cannot use CUDA")
    return Torch("cuda")


def flash_by_sequence(q, k, v, *, cum_seq_q, cum_seq_k, max_q, max_k, seqused_k, **options):
    """What variable-length FlashAttention computes, which PyTorch has only for a GPU."""
    import torch

    assert not any(options.values())
    assert {each.dtype for each in (cum_seq_q, cum_seq_k, seqused_k)} == {torch.int32}
    assert (max_q, max_k) == (cum_seq_q.diff().max(), seqused_k.max())
    sequences = zip(itertools.pairwise(cum_seq_q), cum_seq_k[:-1], seqused_k, strict=True)
    outs = [
        torch.nn.functional.scaled_dot_product_attention(
            q[first:end, 0], k[start : start + used, 0], v[start : start + used, 0]
        )
        for (first, end), start, used in sequences
    ]
    return (torch.cat(outs)[:, None],)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=f"{case.name} as on {device}")
        for device in ("cpu", "cuda")
        for case in (*(c.case(device) for c in COMPUTATIONS), *decode.cache_formats(SIZES, device))
    ],
)
def test_every_spelling_computes_the_same_thing(torch, case, monkeypatch):
    """Those for a GPU run on the CPU's back end here, and torch.compile's uncompiled."""
    monkeypatch.setattr(sdpa, "BACK_ENDS", dict.fromkeys(sdpa.BACK_ENDS, "MATH"))
    aten = torch.module.ops.aten
    monkeypatch.setattr(aten, "_flash_attention_forward", flash_by_sequence)
    for library in sorted(case.spellings.keys() - {NUMPY}):
        for spelling in case.spellings[library].values():
            operands, reference = operands_and_reference(torch, case)
            output = spelling(wf if library == WARPFUSE else torch.module, *operands)
            check(torch, case, output, reference, peer=library != WARPFUSE)


def test_each_back_end_has_its_name_in_pytorch(torch):
    from torch.nn.attention import SDPBackend

    assert set(sdpa.BACK_ENDS.values()) <= set(SDPBackend.__members__)


@pytest.mark.parametrize("peer", [False, True], ids=["warpfuse", "peer"])
@pytest.mark.parametrize(
    "mistake",
    [
        lambda q, k, v: (q, k, 0 * v),
        lambda q, k, v: (0 * q, k, v),
        lambda q, k, v: (q, k[:, ::-1], v[:, ::-1]),
        lambda q, k, v: (q, k[:, :, :-128], v[:, :, :-128]),
    ],
    ids=["zeros", "no scores", "another KV head", "a tile of keys missed"],
)
def test_the_loosest_check_catches_mistakes_in_long_rows(mistake, peer):
    case, numpy = Attention(1, 8, 2, 16, 16384, "f32").case("cpu"), NumPy("cpu")
    (*arrays, lengths), reference = operands_and_reference(numpy, case)
    (by_hand,) = case.spellings[NUMPY].values()
    check(numpy, case, by_hand(np, *arrays, lengths), reference, peer=False)
    in_bf16 = dataclasses.replace(case, dtype="bf16")
    with pytest.raises(WrongResultError, match="relative error"):
        check(numpy, in_bf16, by_hand(np, *mistake(*arrays), lengths), reference, peer=peer)


@pytest.mark.parametrize(
    ("computation", "cached_bytes", "query_bytes"),
    [
        (Attention(*SIZES), 3 * 64 * 2, 2),
        (Attention(*SIZES, "f32", tokens=4), 3 * 64 * 4, 4 * 4),
        (Attention(*SIZES, window=16), 3 * 16 * 2, 2),
        (Ragged(*SIZES), (16 + 40 + 64) * 2, 2),
        (Ragged(*SIZES, spread="log"), (16 + 32 + 64) * 2, 2),
        (Quantised(*SIZES), 3 * 64, 2),
    ],
)
def test_least_bytes_count_only_the_keys_that_are_needed(computation, cached_bytes, query_bytes):
    assert computation.least_bytes() == 2 * 32 * (2 * cached_bytes + 3 * 6 * query_bytes)


def test_both_steps_leave_the_same_caches(torch):
    case = STEP.case("cpu")
    arrays, _ = operands_and_reference(torch, case)
    before = arrays.k_cache.clone()
    STEP.by_warpfuse(wf, *arrays)
    STEP.append(torch.module, *arrays)
    assert (arrays.k_cache != before).any(-1).nonzero()[:, 2].tolist() == [63] * 6
    ours = (paddle.unpack_keys(arrays.cache_kv[0]), arrays.cache_kv[1])
    torch.module.testing.assert_close(ours, (arrays.k_cache, arrays.v_cache))


def test_the_compiled_step_copies_no_cache(torch_on_cuda):
    """It would be an unfair peer if it did."""
    from torch._inductor.utils import run_and_get_code

    torch = torch_on_cuda
    arrays = Arrays(*operands_and_reference(torch, STEP.case("cuda"))[0])
    append = torch.module.compile(STEP.append, dynamic=False, fullgraph=True)
    _, (code,) = run_and_get_code(append, torch.module, *arrays)
    allocated = re.findall(r"empty_strided_cuda\(\(([\d, ]+)\)", code)
    assert allocated
    for shape in allocated:
        assert np.prod(np.array(re.findall(r"\d+", shape), int)) <= arrays.x.numel()


def test_the_step_is_compiled_once_for_all_its_spellings(
    run_bench, offer, tmp_path, compiled_graphs
):
    offer(STEP.case("cpu"), family="decode", compiled=True)
    assert run_bench("--device", "cpu", "--peers", COMPILE) == 0
    assert libraries_timed(tmp_path, "cpu") == [{WARPFUSE, COMPILE}]
    assert len(compiled_graphs) == 1


def test_a_window_rotates_over_more_input_sets(run_bench, offer):
    """Only the bytes that a call reads push another set out of a cache."""
    computation, made = Attention(1, 1, 1, 16, 1024, "f32", window=128), []

    def make_operands(make):
        made.append(computation.make_operands(make))
        return made[-1]

    offer(dataclasses.replace(computation.case("cpu"), make_operands=make_operands), cached=False)
    assert run_bench("--device", "cpu", "--peers", "none", "--quick") == 0
    assert len(made) * computation.least_bytes() >= measure.CPU_ROTATION_BYTES[0]


def test_the_report_sets_each_format_against_its_baseline(
    torch, run_bench, offer, report, tmp_path
):
    offer(*decode.cache_formats(SIZES, "cpu"), Attention(*SIZES).case("cpu"), family="decode")
    assert run_bench("--device", "cpu") == 0
    assert libraries_timed(tmp_path, "cpu") == [{WARPFUSE}] * 6 + [{WARPFUSE, TORCH}]

    run = storage.load(tmp_path / "decode-cpu.json")
    for case, microseconds in zip(run.groups[0].cases, (40, 42, 44, 46, 20, 22, 1), strict=True):
        case.ours.microseconds = microseconds
    _, page = report(run)
    assert "**Decode attention.**" in page
    assert "| Of baseline's time |" in page
    shares = re.findall(r"^\| bf16 batch .* (\S+) \|$", page, re.MULTILINE)
    assert shares == ["100%", "105%", "110%", "115%", "50%", "55%", "-"]


def test_a_quick_run_needs_only_numpy(run_quickly_without_frameworks, tmp_path):
    run_quickly_without_frameworks("decode")
    assert libraries_timed(tmp_path, "cpu") == [{WARPFUSE, NUMPY}] * 2


def test_a_run_on_cuda(torch_on_cuda, run_bench, offer, tmp_path):
    cases = [Ragged(4, 8, 2, 64, 256).case("cuda"), *decode.cache_formats(SIZES, "cuda")]
    offer(*cases, device="cuda", family="decode")
    assert run_bench("--device", "cuda") == 0
    ragged = storage.load(tmp_path / "decode-cuda.json").groups[0].cases[0]
    assert "variable-length flash" in {timing.spelling for timing in ragged.timings}


def test_a_long_rotation_fills_its_share_of_the_gpu(torch_on_cuda, run_bench, offer, monkeypatch):
    computation, made = Attention(*SIZES), []

    def make_operands(make):
        made.append(computation.make_operands(make))
        return made[-1]

    torch_on_cuda.reseed()
    held = sum(operand.nbytes for operand in computation.make_operands(torch_on_cuda))
    memory = torch_on_cuda.module.cuda.get_device_properties(0).total_memory
    monkeypatch.setattr(measure, "GPU_ROTATION_BYTES", 1)
    monkeypatch.setattr(measure, "LONG_ROTATION_SHARE", 7.5 * held / memory)
    case = dataclasses.replace(computation.case("cuda"), make_operands=make_operands)
    offer(case, device="cuda", family="decode", long_rotation=True)
    assert run_bench("--device", "cuda", "--peers", "none") == 0
    assert len(made) == 7


def test_cupy_makes_the_data_of_a_quick_run_on_cuda(run_bench, offer, tmp_path, monkeypatch):
    import_for_gpu("cupy")
    monkeypatch.setitem(sys.modules, TORCH, None)
    offer(Attention(*SIZES, "f16").case("cuda"), device="cuda", family="decode")
    assert run_bench("--device", "cuda", "--quick") == 0
    assert libraries_timed(tmp_path, "cuda") == [{WARPFUSE}]
