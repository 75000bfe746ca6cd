"""PyTorch tensors: straight to the kernel when nothing is watching, else through the dispatcher."""

from typing import Any

import torch
from torch._C import (
    _are_functorch_transforms_active,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad

from warpfuse.adapters import torch_eager, torch_ops
from warpfuse.declaration import Array, Operator

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def call(op: Operator, inputs: tuple[Array, ...], options: tuple[Any, ...], out: Array) -> Any:
    if forward_ad._current_level >= 0:
        _refuse_tangents(op, inputs)
    # Any tracer or transform would lose a kernel that went round the dispatcher.
    if (
        _len_torch_dispatch_stack()
        or _is_torch_function_mode_enabled()
        or _are_functorch_transforms_active()
        or _is_tracing()
    ):
        return torch_ops.call(op, inputs, options, out)
    for tensor in inputs if out is None else (*inputs, out):
        if tensor is not None and (
            type(tensor) not in _PLAIN_TYPES
            or tensor.is_meta
            or (tensor.requires_grad and torch.is_grad_enabled())
        ):
            return torch_ops.call(op, inputs, options, out)
    return torch_eager.call(op, inputs, options, out)


def _refuse_tangents(op: Operator, inputs: tuple[Array, ...]) -> None:
    """The dispatcher would drop them without a word."""
    for tensor in inputs:
        if isinstance(tensor, torch.Tensor) and forward_ad.unpack_dual(tensor).tangent is not None:
            raise NotImplementedError(f"{op.name}: this operator has no forward-mode derivative")
