"""A softmax beside the peers that can run it, in each of the forms that models have."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from warpfuse.bench.case import (
    COMPILE,
    CUPY,
    JAX,
    LIGER,
    NUMPY,
    QUACK,
    TORCH,
    WARPFUSE,
    Case,
    Shape,
    Spellings,
)
from warpfuse.bench.families.softmax.computation import Softmax
from warpfuse.bench.gradients import ThroughAutograd, ThroughVjp

SCALE = 32**-0.5  # attention's, for AlphaFold's 32 channels a head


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
