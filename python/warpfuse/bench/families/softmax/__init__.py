"""The Softmax family's sizes. The modules here hold the computation."""

from dataclasses import replace

from warpfuse.bench.case import CUPY, TORCH, WARPFUSE, Case, Family, Group, Shape, Spellings
from warpfuse.bench.families.softmax.cases import (
    causal,
    fastfold,
    full_bias,
    full_mask,
    mask_bias,
    permuted_bias,
    plain,
    two_biases,
)
from warpfuse.bench.sizes import ladder, series, size_text, sizes_group

METHOD = """\
- **Softmax.** Unless its name says otherwise, a mask+bias case on scores [n,h,s,s] has a scale, a
  bool mask [n,1,1,s] that keeps nine keys in ten at random, and a bias [1,h,s,s]. No row is empty,
  so the peers do not guard against that. fwd+bwd gives the result and the gradients of the scores
  and the bias: through autograd on PyTorch's tensors, and `jax.vjp` (with
  `jax_softmax_custom_jvp`) for JAX. As in training, a backward pass starts only once the result
  exists. The floor counts two passes over the scores forward, three backward and one over a
  full-size bias or mask, less the scores that a causal mask hides. Liger and quack have no mask,
  bias or axis, so they take part in plain cases along the last axis. On a CPU, glibc maps each
  array of 32 MiB or more afresh, so most f32 cases out of cache include its page faults.
  warpfuse and NumPy ask for huge pages there and PyTorch does not, which is much of warpfuse's lead
  in those cases."""


def _both_ways(dtype: str, *shapes: Shape) -> list[Case]:
    return [mask_bias(shape, dtype, backward=way) for shape in shapes for way in (False, True)]


def _gpu_group(name: str, dtype: str, scores: list[Shape], rows: list[Shape]) -> Group:
    cases = [*_both_ways(dtype, *scores), *(plain(shape, dtype) for shape in rows)]
    return Group(name, "cuda", cases, [*cases[:2], cases[-1]], compiled=True)


def _gpu_groups() -> list[Group]:
    scores, odd_scores = (128, 8, 256, 256), (301, 4, 301, 301)
    rows: list[Shape] = [(2097152, 32), (65536, 1024), (2048, 50257), (1024, 131072), (8, 262144)]
    other = [
        mask_bias((2048, 8, 64, 64), "bf16"),
        mask_bias((16, 4, 1024, 1024), "f16"),
        causal((4, 16, 1024, 1024), "bf16"),
        fastfold((1, *scores), "bf16"),
        *(variant(scores, "bf16") for variant in (permuted_bias, full_bias, full_mask, two_biases)),
        plain((8192, 4096), "f32", axis=0),
        plain((32, 21, 256, 256), "f32", axis=1),
        plain((4194304, 7), "f32"),
        plain((16, 4194304), "bf16"),
        plain((16384, 4096), "bf16", backward=True),
        plain((16384, 1024), "f64"),
    ]
    return [
        _gpu_group("headline", "bf16", [scores, (384, 4, 384, 384), odd_scores], rows),
        _gpu_group("float32", "f32", [scores, odd_scores], rows[1:4]),
        Group("other", "cuda", other, compiled=True),
    ]


def _cpu_groups(where: str, scores: list[Shape], rows: list[Shape], cached: bool) -> list[Group]:
    masked, unmasked = [], []
    for dtype in ("f32", "bf16"):
        masked += _both_ways(dtype, *scores)
        unmasked += [plain(shape, dtype) for shape in rows] + [plain(rows[1], dtype, backward=True)]
    return [
        Group(name, "cpu", cases, cases[:2] if cached else (), compiled=True, cached=cached)
        for name, cases in ((f"mask+bias {where}", masked), (f"plain {where}", unmasked))
    ]


def _sizes(device: str, dtype: str, elements: int, rows: list[int], keys: list[int]) -> Group:
    def one_way(backward: bool) -> list[Case]:
        def by_row_length(n: int) -> Case:
            return plain((elements // n, n), dtype, backward=backward)

        def by_keys(s: int) -> Case:
            return mask_bias((round(elements / (2 * s * s)), 2, s, s), dtype, backward=backward)

        words = f"{dtype} {'fwd+bwd' if backward else 'fwd'}"
        return [
            *series(
                f"plain {words}, {size_text(elements)} elements", "row length", rows, by_row_length
            ),
            *series(f"mask+bias {words}, [n,2,s,s] of {size_text(elements)}", "s", keys, by_keys),
        ]

    return sizes_group(device, one_way(False), one_way(True))


def _host_case() -> Case:
    by_torch: Spellings = {
        "softmax(x, -1)": lambda torch, x: torch.softmax(x, -1),
        "x.softmax(-1)": lambda torch, x: x.softmax(-1),
    }
    spellings = {WARPFUSE: {"softmax(x)": lambda wf, x: wf.softmax(x)}, TORCH: by_torch}
    return replace(plain((8, 128), "f32"), spellings=spellings)


FAMILY = Family(
    [
        *_gpu_groups(),
        *_cpu_groups(
            "in cache",
            [(8, 4, 64, 64), (8, 4, 61, 61)],
            [(4096, 32), (128, 1024), (4, 50257)],
            cached=True,
        ),
        *_cpu_groups(
            "out of cache",
            [(32, 4, 256, 256), (24, 4, 301, 301)],
            [(262144, 32), (8192, 1024), (160, 50257)],
            cached=False,
        ),
        # Forward, a block holds a row of up to five packs a thread.
        _sizes("cuda", "bf16", 2**25, ladder(4, 2**19 + 1, edges=[10240]), ladder(16, 1536)),
        _sizes("cpu", "f32", 2**18, ladder(4, 2**12), ladder(8, 129)),
    ],
    _host_case(),
    # For bf16 and autograd, and so that results come from the same allocator as PyTorch's.
    preferred_framework=TORCH,
    unusual_peers=[CUPY],  # it has no softmax, only a slow one by hand
    rehearsed=True,
    method=METHOD,
)
