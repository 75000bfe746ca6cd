"""The Pair-bias attention family's sizes. The modules here hold the computations."""

from collections.abc import Callable
from dataclasses import replace

from warpfuse.bench.case import TORCH, WARPFUSE, Case, Family, Group, Shape, Spellings
from warpfuse.bench.families import matmul
from warpfuse.bench.families.pair_attention.attention import Attention
from warpfuse.bench.families.pair_attention.cases import both_ways, forward, with_backward
from warpfuse.bench.sizes import ladder, series, sizes_group, without_spellings

METHOD = """\
- **Pair attention.** q, k and v are [n,h,s,d]. A bool mask [n,1,1,s] keeps nine keys in ten at
  random, and the bias is [1,h,s,s]. fwd+bwd gives the result and the gradients of q, k, v and the
  bias, through autograd. The floor is the larger of the times for the bytes and for the products,
  at the rate of a large square product (in f32 on a CPU), and ignores exponentials. It counts four
  arrays of q's size and two products forward, or twelve and seven with the backward pass, and the
  bias where n is 1. *Ending node* operands are views of [s,n,h,d], [s,n] and [s,s,h].
  *DeepSpeed's* are views of [n,s,h,d], and their mask is a second bias, of 0 or -1e9, that gets no
  gradient. In float32 warpfuse uses no tensor cores.
- **Pair attention's peers.** `flex` is FlexAttention under `torch.compile`, with a `score_mod` that
  adds the bias and either selects by the mask or adds it. Heads of 64 or more also try smaller
  tiles, and heads of 8 are padded to its least, 16. SDPA takes one mask, so each call first adds
  the bias and the key mask into [n,h,s,s]. Its cuDNN back end gives a bias no gradient, and is
  timed forward, on lengths that are multiples of 8. *Unfused* is two products and a softmax, which
  `torch.compile` gets in the headline, AlphaFold 3 and float32 groups. `cuequivariance`, where it
  is installed, is its `triangle_attention`, which takes no second bias. A peer's time includes any
  copy that it needs.
- **Pair attention's sizes** meet the unfused form and, where the head size is a multiple of 8,
  SDPA's memory-efficient back end. The faster peers all compile, so these ratios are higher than
  the headline's."""

EFFICIENT_DIM_UNIT = 8  # SDPA's memory-efficient back end refuses other heads
TRIANGLE = (384, 4, 384, 32)
CPU_SHAPES: list[Shape] = [(64, 4, 64, 32), (16, 4, 301, 32)]


def _gpu_groups() -> list[Group]:
    headline = [
        case
        for shape in (TRIANGLE, (768, 4, 768, 32))
        for case in both_ways(Attention(shape), "cuda")
    ]
    quick = both_ways(Attention((256, 4, 256, 32), "f16"), "cuda")  # CuPy makes no bf16
    # FlexAttention compiles for several seconds a case, so not every shape is timed both ways.
    odd_lengths = [
        *both_ways(Attention((301, 4, 301, 32)), "cuda"),
        with_backward(Attention((517, 4, 517, 32)), "cuda"),
    ]
    msa_rows = [
        *both_ways(Attention((128, 8, 256, 32)), "cuda"),
        with_backward(Attention((512, 8, 384, 32)), "cuda"),
        *both_ways(Attention((1024, 8, 256, 8)), "cuda"),
    ]
    head_sizes = [with_backward(Attention((256, 4, 384, dim)), "cuda") for dim in (16, 64, 128)]
    alphafold_3 = [
        with_backward(Attention((1, 16, 768, 24)), "cuda"),
        *both_ways(Attention((48, 16, 384, 48)), "cuda"),
    ]
    other = [
        *both_ways(Attention(TRIANGLE, layout="ending node"), "cuda"),
        with_backward(Attention(TRIANGLE, layout="DeepSpeed's"), "cuda"),
        with_backward(Attention(TRIANGLE, "f16"), "cuda"),
    ]
    in_f32 = both_ways(Attention((256, 4, 256, 32), "f32"), "cuda")
    groups = [
        Group("headline", "cuda", headline, quick, compiled=True),
        Group("odd lengths", "cuda", odd_lengths),
        Group("MSA rows", "cuda", msa_rows),
        Group("head sizes", "cuda", head_sizes),
        Group("AlphaFold 3", "cuda", alphafold_3, compiled=True),
        Group("other", "cuda", other),
        Group("float32", "cuda", in_f32, compiled=True),
    ]
    return [replace(group, by_peer=True) for group in groups]


def _cpu_groups() -> list[Group]:
    in_bf16, in_f32 = (
        [case for shape in CPU_SHAPES for case in both_ways(Attention(shape, dtype), "cpu")]
        for dtype in ("bf16", "f32")
    )
    return [Group("bfloat16", "cpu", in_bf16), Group("float32", "cpu", in_f32, in_f32[:2])]


def _sizes(device: str, dtype: str, usual: Shape, lengths: list[int], dims: list[int]) -> Group:
    rows, heads, length, dim = usual

    def one_way(label: str, way: Callable[[Attention, str], Case]) -> list[Case]:
        def case(s: int, d: int) -> Case:
            refusing = ["efficient"] if d % EFFICIENT_DIM_UNIT else []
            whole = way(Attention((rows, heads, s, d), dtype), device)
            return without_spellings(whole, "cuDNN", *refusing)

        name = f"{dtype} [{rows},{heads},{{}},{{}}] {label}"
        return [
            *series(name.format("s", dim), "s", lengths, lambda s: case(s, dim)),
            *series(name.format(length, "d"), "d", dims, lambda d: case(length, d)),
        ]

    return sizes_group(device, one_way("fwd", forward), one_way("fwd+bwd", with_backward))


def _sizes_groups() -> list[Group]:
    return [
        _sizes("cuda", "bf16", (64, 4, 256, 32), ladder(16, 1025, steps=4), ladder(8, 128)),
        _sizes("cpu", "f32", (4, 4, 64, 32), ladder(16, 384), ladder(8, 65)),
    ]


def _host_case() -> Case:
    """Without a mask, so that each side makes one call."""
    op = Attention((2, 4, 64, 32))
    ours: Spellings = {
        "pair_bias_attention": lambda wf, q, k, v, bias: wf.pair_bias_attention(q, k, v, bias=bias)
    }
    by_torch: Spellings = {
        "SDPA": lambda torch, *operands: torch.nn.functional.scaled_dot_product_attention(*operands)
    }
    return replace(
        forward(op, "cuda"),
        name=f"{op.name}, no mask",
        make_operands=lambda make: op.make_operands(make, backward=False)[:-1],
        spellings={WARPFUSE: ours, TORCH: by_torch},
        reference=None,
    )


def _arithmetic_case(device: str, dtype: str, quick: bool) -> Case:
    """Most CPUs compute bf16 in f32, and there PyTorch's large bf16 product takes minutes."""
    return matmul.arithmetic_case(device, "f32" if device == "cpu" else dtype, quick)


FAMILY = Family(
    [*_gpu_groups(), *_cpu_groups(), *_sizes_groups()],
    _host_case(),
    preferred_framework=TORCH,
    rehearsed=True,
    arithmetic_case=_arithmetic_case,
    title="Pair-bias attention",
    method=METHOD,
)
