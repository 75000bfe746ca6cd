"""PyTorch tensors: straight to the kernel when nothing is watching, else through the dispatcher."""

from typing import Any

import torch
from torch._C import (
    _are_functorch_transforms_active,
    _is_any_autocast_enabled,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch._C._functorch import is_functorch_wrapped_tensor, is_legacy_batchedtensor
from torch.autograd import forward_ad

from warpfuse.adapters import torch_autograd, torch_eager, torch_kernels, torch_ops
from warpfuse.arrays import Array, Arrays, Options
from warpfuse.declaration import Operator

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)

native_view = torch_eager.ADAPTER.native_view


def call(op: Operator, inputs: Arrays, options: Options, out: Array) -> Any:
    # Any tracer or transform would lose a kernel that went round the dispatcher.
    if (
        _len_torch_dispatch_stack()
        or _is_torch_function_mode_enabled()
        or _are_functorch_transforms_active()
        or _is_tracing()
        or forward_ad._current_level >= 0
    ):
        return _through_dispatcher(op, inputs, options, out)
    requires_grad = False
    for tensor in inputs if out is None else (*inputs, out):
        if tensor is not None:
            if type(tensor) not in _PLAIN_TYPES or tensor.is_meta:
                return _through_dispatcher(op, inputs, options, out)
            requires_grad = requires_grad or tensor.requires_grad
    if op.autocast and _is_any_autocast_enabled() and out is None:
        inputs, options = torch_kernels.cast_if_enabled(op, inputs, options)

    try:
        if not (requires_grad and torch.is_grad_enabled()):
            return torch_eager.call(op, inputs, options, out)
        if out is None and not op.updated:
            return torch_autograd.recorded(op, torch_eager.call, inputs, options)
    except TypeError:
        # These are too rare to look for before every call.
        if not any(tensor is not None and _is_wrapper(tensor) for tensor in inputs):
            raise
    return _through_dispatcher(op, inputs, options, out)


def _through_dispatcher(op: Operator, inputs: Arrays, options: Options, out: Array) -> Any:
    try:
        return torch_ops.call(op, inputs, options, out)
    except (RuntimeError, TypeError):
        # PyTorch's own complaint about an option's type does not say what would do.
        op.native.check_option_types(options)
        raise


def _is_wrapper(tensor: Array) -> bool:
    """Left over from `torch.func`, or made by `is_grads_batched`: it has no memory of its own."""
    return bool(is_functorch_wrapped_tensor(tensor) or is_legacy_batchedtensor(tensor))
