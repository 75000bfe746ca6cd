"""Records a call for PyTorch's autograd, on the direct route and in the dispatcher alike."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._C._autograd import CreationMeta, _get_creation_meta
from torch._C._functorch import unwrap_if_dead
from torch._subclasses.fake_tensor import is_fake
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

from warpfuse.adapters import transforms
from warpfuse.arrays import Array, Arrays, Options, Shape, Views, dtype_of
from warpfuse.declaration import Operator
from warpfuse.rules import Pullback
from warpfuse.shapes import is_one

Compute = Callable[[Operator, Arrays, Options], Any]


def _is_column_major(tensor: Array) -> bool:
    strides = tensor.stride()
    return len(strides) > 1 and is_one(strides[-2]) and not is_one(strides[-1])


def is_dtensor(tensor: Array) -> bool:
    """Without importing the class."""
    return hasattr(type(tensor), "device_mesh")


def _reshape(tensor: Array, shape: Shape) -> Array:
    if not is_dtensor(tensor):
        return tensor.reshape(shape)
    from warpfuse.adapters import torch_placements

    return torch_placements.reshape(tensor, shape)


VIEWS = Views(
    broadcast_to=lambda x, shape: x.expand(shape),
    moveaxis=torch.movedim,
    astype=lambda x, dtype: x.to(getattr(torch, dtype)),
    constant=lambda like, value, dtype: torch.full(
        (), value, dtype=getattr(torch, dtype), device=like.device
    ),
    stack=torch.stack,
    is_column_major=_is_column_major,
    reshape=_reshape,
)


def needs_gradient(tensors: Arrays) -> bool:
    return bool(torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors))


def has_tangents(tensors: Arrays) -> bool:
    return forward_ad._current_level >= 0 and any(
        tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None
        for tensor in tensors
    )


def refuse_tangents(op: Operator, inputs: Arrays) -> None:
    """The dispatcher would drop them without a word."""
    if has_tangents(inputs):
        transforms.refuse_forward_mode(op)


def recorded(op: Operator, compute: Compute, inputs: Arrays, options: Options) -> Any:
    """`compute(op, inputs, options)`, as a node of the autograd graph."""
    return _apply_for(op.name)((op, compute, options), *inputs)


def _forward(ctx: Any, call: tuple[Operator, Compute, Options], *inputs: Array) -> Any:
    op, compute, options = call
    if op.state_flag is None:
        result = compute(op, inputs, options)
    else:
        result = compute(op, inputs, transforms.with_state(op, options))
        ctx.mark_non_differentiable(result[1])
    needed = ctx.needs_input_grad[1:]
    if op.gradient is None:
        ctx.pullback = _refusal(op, inputs, needed)
    else:
        results = result if isinstance(result, tuple) else (result,)
        ctx.pullback, saved = transforms.record(op, inputs, options, results, needed, VIEWS)
        ctx.save_for_backward(*saved)
    if forward_ad._current_level >= 0 and op.factors:
        ctx.call = op, options, result.shape
        ctx.save_for_forward(*inputs)
    ctx.set_materialize_grads(False)
    return result


def _backward(ctx: Any, *grads: Array) -> Arrays:
    if grads[0] is None and all(grad is None for grad in grads):
        return (None,) * len(ctx.needs_input_grad)
    # torch.func.vjp runs this after its own level has ended.
    return (None, *ctx.pullback(grads, *map(unwrap_if_dead, ctx.saved_tensors)))


def _tangent(ctx: Any, _call: None, *tangents: Array) -> Array:
    """Of a bilinear operator's result."""
    op, options, shape = ctx.call
    # PyTorch has turned forward mode off, but torch.func's outer levels have tangents of their own.
    with forward_ad._set_fwd_grad_enabled(True):
        primals: Arrays = tuple(
            x if x is None else forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors
        )
        tangent = transforms.bilinear_tangent(op, lambda x: op.run(x, options), primals, tangents)
    return primals[0].new_zeros(shape) if tangent is None else tangent


def _refusal(op: Operator, inputs: Arrays, needed: tuple[bool, ...]) -> Pullback:
    """The pullback of an operator that has no gradient."""
    wanted = [(x.shape, dtype_of(x)) if n else None for x, n in zip(inputs, needed, strict=True)]

    def pullback(grads: Arrays) -> list[Array]:
        grad = next(grad for grad in grads if grad is not None)
        if not is_fake(grad):
            transforms.refuse_gradient(op)
        return [like and torch.ops.warpfuse.no_gradient(grad, *like, op.name) for like in wanted]

    return pullback


def refuse_to_update_leaves(op: Operator, inputs: Arrays) -> None:
    for i in op.updated:
        base = inputs[i] if inputs[i]._base is None else inputs[i]._base
        if base.is_leaf and base.requires_grad:
            raise RuntimeError(
                f"{op.public_name}: {op.input_names[i]} is written in place, but is a leaf that "
                "requires a gradient, or a view of one; use torch.no_grad() or detach()"
            )


def record_updates(op: Operator, inputs: Arrays) -> None:
    """Joins what an operator with no gradient has written to the graph, so that backward raises."""
    stored = [inputs[i] for i in op.stored if inputs[i] is not None]
    for target in op.written(inputs, None):
        if needs_gradient((target, *stored)) and _may_join_graph(target):
            _record_update(target, op, *stored)


def _may_join_graph(tensor: Array) -> bool:
    """PyTorch lets no write reach the history of a view from `unbind`, or made without grad."""
    if not tensor.is_floating_point() or tensor.is_inference():
        return False
    return not tensor._is_view() or _get_creation_meta(tensor) == CreationMeta.DEFAULT


def _mark_updated(ctx: Any, target: Array, op: Operator, *stored: Array) -> Array:
    ctx.mark_dirty(target)
    ctx.pullback = _refusal(op, (target, None, *stored), ctx.needs_input_grad)
    return target


def _node(name: str, **methods: Callable[..., Any]) -> Any:
    # A Function would hand torch.func's transforms its class. They get the operator instead, one
    # level at a time, as they do PyTorch's own. Compiled autograd asks for a Function's key.
    methods["_compiled_autograd_key"] = torch.autograd.Function._compiled_autograd_key
    function: Any = type(
        f"Warpfuse{name}",
        (_SingleLevelFunction,),
        {key: staticmethod(method) for key, method in methods.items()},
    )
    return function.apply


_record_update = _node(
    "Update", forward=_mark_updated, backward=lambda ctx, grad: tuple(ctx.pullback((grad,)))
)


@cache
def _apply_for(name: str) -> Any:
    """A class for each operator, so that a `grad_fn` says which it belongs to."""
    return _node(name.title().replace("_", ""), forward=_forward, backward=_backward, jvp=_tangent)
