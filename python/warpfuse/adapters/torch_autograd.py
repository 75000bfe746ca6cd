"""Records a call for PyTorch's autograd, on the direct route and in the dispatcher alike."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._C._functorch import unwrap_if_dead
from torch.autograd import forward_ad

from warpfuse.adapters import transforms
from warpfuse.arrays import Array, Arrays, Options, Views
from warpfuse.declaration import Operator

Compute = Callable[[Operator, Arrays, Options], Any]

VIEWS = Views(
    broadcast_to=lambda x, shape: x.expand(shape),
    moveaxis=torch.movedim,
    astype=lambda x, dtype: x.to(getattr(torch, dtype)),
    constant=lambda like, value, dtype: torch.full(
        (), value, dtype=getattr(torch, dtype), device=like.device
    ),
)


def needs_gradient(tensors: Arrays) -> bool:
    return bool(torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors))


def refuse_tangents(op: Operator, inputs: Arrays) -> None:
    """The dispatcher would drop them without a word."""
    if forward_ad._current_level < 0:
        return
    for tensor in inputs:
        if tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None:
            raise NotImplementedError(
                f"{op.public_name}: this operator has no forward-mode derivative; use reverse mode"
            )


def recorded(op: Operator, compute: Compute, inputs: Arrays, options: Options) -> Any:
    """`compute(op, inputs, options)`, as a node of the autograd graph."""
    return _apply_for(op.name)((op, compute, options), *inputs)


def _forward(ctx: Any, call: tuple[Operator, Compute, Options], *inputs: Array) -> Any:
    op, compute, options = call
    result = compute(op, inputs, options)
    results = result if op.returns_tuple else (result,)
    needed = ctx.needs_input_grad[1:]
    ctx.pullback, saved = transforms.record(op, inputs, options, results, needed, VIEWS)
    ctx.save_for_backward(*saved)
    ctx.set_materialize_grads(False)
    return result


def _backward(ctx: Any, *grads: Array) -> Arrays:
    if grads[0] is None and all(grad is None for grad in grads):
        return (None,) * len(ctx.needs_input_grad)
    # torch.func.vjp runs this after its own level has ended.
    return (None, *ctx.pullback(grads, *map(unwrap_if_dead, ctx.saved_tensors)))


@cache
def _apply_for(name: str) -> Callable[..., Any]:
    """A class for each operator, so that a `grad_fn` says which it belongs to."""
    function = type(
        f"Warpfuse{name.title().replace('_', '')}",
        (torch.autograd.Function,),
        {"forward": staticmethod(_forward), "backward": staticmethod(_backward)},
    )
    # Function.apply would hand torch.func's transforms the class. They get the operator instead,
    # one level at a time, as they do PyTorch's own.
    apply: Callable[..., Any] = vars(torch._C._FunctionBase)["apply"].__get__(None, function)
    return apply
