"""The Decode attention family's sizes. The modules here hold the computations."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from warpfuse.bench.case import TORCH, WARPFUSE, Case, Family, Group, Spellings
from warpfuse.bench.families.decode.attention import Attention
from warpfuse.bench.families.decode.formats import Contiguous, Paged, Quantised, SlotsFirst
from warpfuse.bench.families.decode.ragged import Ragged
from warpfuse.bench.families.decode.step import Step
from warpfuse.bench.sizes import (
    H100_MULTIPROCESSORS,
    ladder,
    series,
    sizes_group,
    without_spellings,
)

METHOD = """\
- **Decode attention.** Heads are query/KV. warpfuse reads its lengths on the device; PyTorch's
  SDPA is told them by its shapes, or by an additive mask that is made beforehand. On a GPU it runs
  on FlashAttention and cuDNN; a mask replaces the first by the memory-efficient back end, and f32
  leaves only that and the math one. Shared KV heads are spelled with `enable_gqa`, and *folded*,
  with a group's heads as queries. A window is a slice of PyTorch's caches, and a mask keeps nine
  keys in ten at random. The floor counts q, the result, and the keys and values within each row's
  length and window. Ragged rows also go to the operator behind `varlen_attn`, which is given the
  lengths and reads the same caches.
- **Decode's input sets** on a GPU, still at most 64, fill a tenth of its memory. Some of warpfuse's
  kernels tell the L2 cache which lines to keep, and those would outlast 200 MB. Decode calls gain
  from running back to back; after another library's kernel, as in most models, they overlap less.
- **The whole decode step** adds the QKV bias, rotates q and k, appends to the last slot of the
  caches and attends. warpfuse's is `compat.paddle.masked_multihead_attention`, on Paddle's layout.
  PyTorch has plain caches, updated in place, and needs no mask. `torch.compile` makes the kernels
  up to the append, and SDPA follows them in the same CUDA graph.
- **Cache formats** have no peer. The baseline of each is warpfuse on a contiguous bf16 cache of the
  same shape. Pages are shuffled over the whole pool. The case in Paddle's layout also appends.
- **Decode's sizes** leave out SDPA's cuDNN back end, which compiles a kernel for each shape. It is
  the faster back end in most other cases, so these ratios are higher than the headline's."""

Sizes = tuple[int, int, int, int, int]  # batch, heads, KV heads, dim, length

HEADLINE: list[Sizes] = [
    (2, 32, 32, 128, 64),
    (1, 32, 8, 128, 1024),
    (1, 32, 8, 128, 8192),
    (1, 32, 8, 128, 131072),
    (16, 32, 8, 128, 4096),
    (64, 32, 32, 128, 1024),
    (128, 64, 8, 128, 2048),
    (32, 12, 12, 64, 1024),
    (8, 16, 1, 256, 8192),
]
LARGE = [HEADLINE[3], HEADLINE[4], HEADLINE[6]]
SCALED_DOWN: list[Sizes] = [
    *HEADLINE[:3],
    (1, 32, 8, 128, 16384),
    (4, 32, 8, 128, 2048),
    (8, 32, 32, 128, 256),
    (16, 64, 8, 128, 512),
    (8, 12, 12, 64, 1024),
    (2, 16, 1, 256, 4096),
]
OTHER = [
    Attention(8, 32, 8, 128, 4096, "f16"),
    Attention(8, 32, 8, 128, 2048, "f32"),
    Attention(16, 32, 32, 80, 2048, "f16"),
    Attention(8, 32, 32, 96, 4096),
    Attention(16, 28, 4, 128, 4096),
    Attention(8, 32, 8, 128, 4096, tokens=4),
    Attention(8, 32, 8, 128, 4096, tokens=16),
    Attention(8, 32, 8, 128, 16384, window=4096),
    Attention(16, 32, 8, 128, 2048, masked=True),
    Attention(256, 32, 8, 128, 128),
]


def cache_formats(sizes: Sizes, device: str) -> list[Case]:
    formats: list[Attention | Step] = [
        Contiguous(*sizes),
        SlotsFirst(*sizes),
        Paged(*sizes),
        Step(Attention(*sizes), bare=True),
        Quantised(*sizes),
        Quantised(*sizes, integers=True),
    ]
    cases = [each.case(device) for each in formats]
    return [replace(case, baseline=cases[0].name) for case in cases]


def _plain(shapes: Sequence[Sizes], dtype: str, device: str) -> list[Case]:
    return [Attention(*sizes, dtype).case(device) for sizes in shapes]


def _gpu_groups() -> list[Group]:
    steps = [Step(Attention(batch, 32, 8, 128, 1024)) for batch in (1, 2, 4, 8, 16)]
    ragged = [Ragged(64, 32, 8, 128, 16384), Ragged(64, 32, 8, 128, 16384, spread="log")]
    quick = _plain([HEADLINE[1], HEADLINE[4]], "f16", "cuda")  # CuPy makes no bf16
    formats = [case for sizes in LARGE for case in cache_formats(sizes, "cuda")]
    groups = [
        Group("headline", "cuda", _plain(HEADLINE, "bf16", "cuda"), quick),
        Group("whole step", "cuda", [each.case("cuda") for each in steps], compiled=True),
        Group("cache formats", "cuda", formats),
        Group("other", "cuda", [each.case("cuda") for each in OTHER]),
        Group("ragged", "cuda", [each.case("cuda") for each in ragged]),
    ]
    return [replace(group, long_rotation=True) for group in groups]


def _cpu_groups() -> list[Group]:
    in_f32 = _plain(SCALED_DOWN, "f32", "cpu")
    return [
        Group("bfloat16", "cpu", _plain(SCALED_DOWN, "bf16", "cpu")),
        Group("float32", "cpu", in_f32, in_f32[1:3]),
    ]


def _sizes(device: str, dtype: str, lengths: dict[int, list[int]], batches: list[int]) -> Group:
    """`lengths` has those for each of a few batches."""

    def case(batch: int, length: int) -> Case:
        return without_spellings(Attention(batch, 32, 8, 128, length, dtype).case(device), "cuDNN")

    name, length = f"{dtype} heads 32/8, dim 128", 1024 if device == "cuda" else 64
    by_length = (
        series(f"{name}, batch {batch}", "cache length", sizes, partial(case, batch))
        for batch, sizes in lengths.items()
    )
    by_batch = series(f"{name}, length {length}", "batch", batches, lambda n: case(n, length))
    return sizes_group(device, *by_length, by_batch, long_rotation=device == "cuda")


def _sizes_groups() -> list[Group]:
    # The batches whose KV heads just fill an H100 once, twice, three and four times.
    waves = [H100_MULTIPROCESSORS * times // 8 for times in (1, 2, 3, 4)]
    lengths = {1: ladder(64, 2**16), 16: ladder(64, 2**12)}
    return [
        _sizes("cuda", "bf16", lengths, ladder(1, 160, steps=4, edges=waves)),
        _sizes("cpu", "f32", {1: ladder(16, 2**11)}, ladder(1, 17)),
    ]


def _host_case() -> Case:
    """With one head and one token, both libraries take the same q and no view is timed."""
    ours: Spellings = {"decode_attention": lambda wf, *operands: wf.decode_attention(*operands)}
    by_torch: Spellings = {
        "SDPA": lambda torch, q, k, v, _: torch.nn.functional.scaled_dot_product_attention(q, k, v)
    }
    case = Attention(2, 1, 1, 128, 64).case("cuda")
    return replace(case, spellings={WARPFUSE: ours, TORCH: by_torch})


FAMILY = Family(
    [*_gpu_groups(), *_cpu_groups(), *_sizes_groups()],
    _host_case(),
    preferred_framework=TORCH,
    rehearsed=True,
    title="Decode attention",
    torch_on_gpu="SDPA on cuDNN and FlashAttention",
    method=METHOD,
)
