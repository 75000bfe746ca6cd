"""The Softmax family: the computation as warpfuse and its peers spell it, then the sizes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import inf, prod
from typing import Any, Literal

from warpfuse.bench.case import (
    COMPILE,
    CUPY,
    DTYPES,
    JAX,
    LIGER,
    NUMPY,
    QUACK,
    TORCH,
    WARPFUSE,
    Case,
    Family,
    Group,
    Operands,
    Shape,
    Spellings,
)
from warpfuse.bench.frameworks import Framework
from warpfuse.bench.gradients import ThroughAutograd, ThroughVjp
from warpfuse.bench.sizes import ladder, series, sizes_group

SCALE = 32**-0.5  # attention's, for AlphaFold's 32 channels a head
KEEP_ABOVE = -1.28  # nine normal values in ten
CLUSTER_SHARED_BYTES = 16 * 227 * 1024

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


@dataclass(frozen=True)
class Softmax:
    """What to compute. Its operands are x, the biases, any mask, and any gradient of the result.

    Views are taken inside each spelling, where a compiler can fuse them: JAX has no others.
    """

    shape: Shape
    dtype: str
    biases: tuple[Shape, ...] = ()
    mask: Shape | None = None
    mask_kind: Literal["random", "causal", "fastfold"] = "random"  # FastFold's has x's dtype
    scale: float = 1.0
    axis: int = -1
    heads_last: bool = False  # the bias is stored [s,s,h], as a linear layer leaves it

    def make_operands(self, make: Framework, backward: bool) -> Operands:
        operands = [make.normal(shape, self.dtype) for shape in (self.shape, *self.biases)]
        if self.mask is not None:
            drawn = make.normal(self.mask, self.dtype)
            mask = drawn > KEEP_ABOVE
            if self.mask_kind == "causal":
                mask = make.module.tril(make.module.ones_like(mask))
            if self.mask_kind == "fastfold":
                mask = make.module.zeros_like(drawn) + mask
            operands.append(mask)
        return (*operands, make.normal(self.shape, self.dtype)) if backward else tuple(operands)

    def least_bytes(self, backward: bool) -> int:
        size, length = prod(self.shape) * DTYPES[self.dtype].size, self.shape[-1]
        hidden = size // length * (length - 1) // 2 if self.mask_kind == "causal" else 0
        forward = (2 + self.biases.count(self.shape)) * size - hidden
        full_mask = prod(self.shape) if self.mask == self.shape else 0
        return forward + full_mask + 3 * size * backward

    def unpack(self, operands: Operands) -> tuple[Any, list[Any], Any]:
        """x, the biases, and the mask or None."""
        x, *biases = operands[: 1 + len(self.biases)]
        if self.heads_last:
            biases = [bias.swapaxes(0, 2).swapaxes(1, 2) for bias in biases]
        return x, biases, None if self.mask is None else operands[1 + len(biases)]

    def logits(self, operands: Operands) -> tuple[Any, Any]:
        """scale * x + biases, and the mask as bools or None, in any framework."""
        x, biases, mask = self.unpack(operands)
        logits = x if self.scale == 1 else x * self.scale
        for bias in biases:
            logits = logits + bias
        return logits, self.as_bool(mask)

    def as_bool(self, mask: Any) -> Any:
        return mask != 0 if self.mask_kind == "fastfold" else mask

    def by_warpfuse(self, wf: Any, *operands: Any) -> Any:
        x, biases, mask = self.unpack(operands)
        empty_rows = "uniform" if self.mask_kind == "fastfold" else "zero"
        return wf.softmax(
            x, mask=mask, bias=biases, scale=self.scale, axis=self.axis, empty_rows=empty_rows
        )

    def by_warpfuse_with_backward(self, wf: Any, *operands: Any) -> tuple[Any, ...]:
        if hasattr(operands[0], "requires_grad"):
            return ThroughAutograd(self.by_warpfuse, 1 + len(self.biases))(wf, *operands)
        y, mask = self.by_warpfuse(wf, *operands), self.unpack(operands)[2]
        return y, *wf.softmax_backward(
            operands[-1], y, mask=mask, bias_shapes=self.biases, scale=self.scale, axis=self.axis
        )

    def by_torch(self, torch: Any, *operands: Any) -> Any:
        logits, keep = self.logits(operands)
        return torch.softmax(logits if keep is None else logits.masked_fill(~keep, -inf), self.axis)

    def by_torch_in_place(self, torch: Any, *operands: Any, additive: bool) -> Any:
        """With the fewest passes. An additive mask costs nothing in the backward pass."""
        x, biases, mask = self.unpack(operands)
        # A sum takes its layout from its first operand.
        logits = (
            torch.add(biases[0].contiguous(), x, alpha=self.scale) if biases else x * self.scale
        )
        for bias in biases[1:]:
            logits += bias
        if mask is not None:
            hide = ~self.as_bool(mask)
            if additive:
                logits += torch.zeros_like(hide, dtype=x.dtype).masked_fill_(hide, -inf)
            else:
                logits.masked_fill_(hide, -inf)
        return torch.softmax(logits, self.axis)

    def by_jax(self, jax: Any, *operands: Any) -> Any:
        logits, keep = self.logits(operands)
        return jax.nn.softmax(logits, self.axis, where=keep)

    def by_jax_filled(self, jax: Any, *operands: Any) -> Any:
        logits, keep = self.logits(operands)
        return jax.nn.softmax(jax.numpy.where(keep, logits, -inf), self.axis)

    def by_quack(self, quack: Any, x: Any) -> Any:
        if x[0].nbytes > CLUSTER_SHARED_BYTES:
            raise ValueError("a row does not fit in the shared memory of a cluster")
        return quack.softmax(x)

    def by_liger(self, liger: Any, x: Any) -> Any:
        return liger.LigerSoftmaxFunction.apply(x)

    def by_numpy(self, np: Any, *operands: Any) -> Any:
        logits, keep = self.logits(operands)
        if keep is not None:
            logits = np.where(keep, logits, logits.dtype.type(-inf))
        y = logits - logits.max(self.axis, keepdims=True)
        np.exp(y, out=y)
        y /= y.sum(self.axis, keepdims=True)
        return y

    def by_numpy_with_backward(self, np: Any, *operands: Any) -> tuple[Any, ...]:
        y, grad = self.by_numpy(np, *operands), operands[-1]
        grad_logits = grad - (grad * y).sum(self.axis, keepdims=True)
        grad_logits *= y
        grad_biases = [
            grad_logits.sum(tuple(i for i, size in enumerate(shape) if size == 1), keepdims=True)
            for shape in self.biases
        ]
        return y, grad_logits if self.scale == 1 else grad_logits * self.scale, *grad_biases


def _spellings(op: Softmax, backward: bool) -> dict[str, Spellings]:
    plain = op.mask is None and not op.biases
    eager: dict[str, Callable[..., Any]] = {"softmax": op.by_torch}
    by_jax: dict[str, Callable[..., Any]] = {"nn.softmax": op.by_jax}
    if not plain:
        eager["in place"] = partial(op.by_torch_in_place, additive=False)
    if op.mask is not None:
        eager["additive mask"] = partial(op.by_torch_in_place, additive=True)
        by_jax["where, nn.softmax"] = op.by_jax_filled
    on_torch: dict[str, Spellings] = {TORCH: eager, COMPILE: {"softmax": op.by_torch}}
    if plain and op.axis == -1:
        on_torch[LIGER] = {"softmax": op.by_liger}
        on_torch[QUACK] = {"softmax": op.by_quack}
    ours, by_numpy = op.by_warpfuse, op.by_numpy
    if backward:
        trained = 1 + len(op.biases)
        ours, by_numpy = op.by_warpfuse_with_backward, op.by_numpy_with_backward
        by_jax = {name: ThroughVjp(each, trained) for name, each in by_jax.items()}
        on_torch = {
            library: {name: ThroughAutograd(each, trained) for name, each in spellings.items()}
            for library, spellings in on_torch.items()
        }
    by_hand: Spellings = {"max, exp, sum": by_numpy}
    return {
        WARPFUSE: {"softmax": ours},
        NUMPY: by_hand,
        CUPY: by_hand,
        JAX: by_jax,
        **on_torch,
    }


def _case(label: str, op: Softmax, remark: str = "", *, backward: bool = False) -> Case:
    words = [label, op.dtype, str(list(op.shape)), remark, "fwd+bwd" if backward else "fwd"]
    return Case(
        name=" ".join(filter(None, words)),
        make_operands=partial(op.make_operands, backward=backward),
        spellings=_spellings(op, backward),
        least_bytes=op.least_bytes(backward),
        dtype=op.dtype,
        probabilities=True,
    )


def _attention(shape: Shape, dtype: str) -> Softmax:
    *outer, heads, queries, keys = shape
    bias = (*outer[:-1], 1, heads, queries, keys)
    return Softmax(shape, dtype, biases=(bias,), mask=(*outer, 1, 1, keys), scale=SCALE)


def mask_bias(shape: Shape, dtype: str, *, backward: bool = False) -> Case:
    return _case("mask+bias", _attention(shape, dtype), backward=backward)


def plain(shape: Shape, dtype: str, *, axis: int = -1, backward: bool = False) -> Case:
    remark = "" if axis == -1 else f"axis={axis}"
    return _case("plain", Softmax(shape, dtype, axis=axis), remark, backward=backward)


def causal(shape: Shape, dtype: str) -> Case:
    return _case("causal", Softmax(shape, dtype, mask=shape[-2:], mask_kind="causal", scale=SCALE))


def fastfold(shape: Shape, dtype: str) -> Case:
    op = replace(_attention(shape, dtype), mask_kind="fastfold")
    return _case("mask+bias", op, f"{dtype} mask")


def permuted_bias(shape: Shape, dtype: str) -> Case:
    op = replace(_attention(shape, dtype), biases=((*shape[2:], shape[1]),), heads_last=True)
    return _case("mask+bias", op, "bias stored [s,s,h]")


def full_bias(shape: Shape, dtype: str) -> Case:
    return _case("mask+bias", replace(_attention(shape, dtype), biases=(shape,)), "full-size bias")


def two_biases(shape: Shape, dtype: str) -> Case:
    """The mask as a second, additive bias, as OpenFold has it."""
    biases = ((1, *shape[1:]), (shape[0], 1, 1, shape[-1]))
    return _case("two biases", Softmax(shape, dtype, biases=biases, scale=SCALE))


def full_mask(shape: Shape, dtype: str) -> Case:
    return _case("mask+bias", replace(_attention(shape, dtype), mask=shape), "full-size mask")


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
            *series(f"plain {words}, {elements:,} in rows", "row length", rows, by_row_length),
            *series(f"mask+bias {words}, about {elements:,} in [n,2,s,s]", "s", keys, by_keys),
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
        _sizes("cuda", "bf16", 2**25, ladder(4, 2**19 + 1, edges=[10240]), ladder(16, 1025)),
        _sizes("cpu", "f32", 2**18, ladder(4, 2**12), ladder(8, 129)),
    ],
    _host_case(),
    # For bf16 and autograd, and so that results come from the same allocator as PyTorch's.
    preferred_framework=TORCH,
    unusual_peers=[CUPY],  # it has no softmax, only a slow one by hand
    rehearsed=True,
    method=METHOD,
)
