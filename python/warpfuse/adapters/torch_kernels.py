"""What an operator does at each stage of PyTorch's dispatcher. torch_ops.py registers these.

A kernel takes the schema's arguments: the inputs, the options, and then `out` if there is one.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd.forward_ad import _set_fwd_grad_enabled

from warpfuse.adapters import torch_autograd, torch_eager, torch_symbols, transforms
from warpfuse.adapters.torch_autograd import VIEWS
from warpfuse.arrays import Array, Arrays, Options, Shape
from warpfuse.declaration import Operator

Overload = Any
"""A `torch.ops.warpfuse.<name>.default`."""

_AUTOCAST_KEYS = DispatchKeySet(DispatchKey.AutocastCPU) | DispatchKeySet(DispatchKey.AutocastCUDA)


def overload_named(name: str) -> Overload:
    return getattr(torch.ops.warpfuse, name).default


def split(op: Operator, arguments: tuple[Any, ...]) -> tuple[Arrays, Options, Array]:
    inputs, rest = arguments[: len(op.inputs)], arguments[len(op.inputs) :]
    return inputs, rest[: len(op.options)], rest[-1] if len(rest) > len(op.options) else None


def shapes_of(inputs: Arrays) -> list[Shape | None]:
    return [None if tensor is None else list(tensor.shape) for tensor in inputs]


def _result_shapes(op: Operator, inputs: Arrays, options: Options) -> list[Shape]:
    if op.shapes is None:
        return torch_symbols.specialised_shapes(op, inputs, shapes_of(inputs), options)
    return op.shapes(*shapes_of(inputs), *options)


def as_returned(op: Operator, results: Arrays, new_values: Arrays = ()) -> Any:
    """A schema has a fixed number of results, so an empty tensor stands for one not asked for."""
    left_out = op.result_names[len(results) :] if results else ()
    returned = (*results, *(results[0].new_empty(0) for _ in left_out), *new_values)
    return returned if len(returned) > 1 else returned[0] if returned else None


def listed(returned: Any) -> Arrays:
    if returned is None:
        return ()
    return (returned,) if isinstance(returned, torch.Tensor) else tuple(returned)


def results_of(op: Operator, returned: Any, inputs: Arrays, options: Options) -> Arrays:
    """Without the stand-ins, or a twin's new values."""
    count = len(_result_shapes(op, inputs, options)) if op.more_results else op.result_count
    return listed(returned)[:count]


def run(op: Operator, *arguments: Any) -> Any:
    inputs, options, out = split(op, arguments)
    result = torch_eager.call(op, inputs, options, out)
    if out is not None or not op.result_count:
        return None
    return as_returned(op, result) if op.more_results else result


def result_types(
    op: Operator, inputs: Arrays, options: Options, out: Array
) -> tuple[list[Any], list[Shape]]:
    """Checks a call, and gives its results' dtypes and shapes."""
    dtypes = torch_symbols.result_dtypes(op, inputs, shapes_of(inputs), options, out is not None)
    if out is not None and len(dtypes) != 1:
        raise TypeError(
            f"{op.public_name}: out is given, but the call has {len(dtypes)} results; expected one"
        )
    return [getattr(torch, dtype) for dtype in dtypes], _result_shapes(op, inputs, options)


def describe(op: Operator, *arguments: Any) -> Any:
    inputs, options, out = split(op, arguments)
    dtypes, shapes = result_types(op, inputs, options, out)
    if out is not None:
        return None
    results = tuple(
        inputs[0].new_empty(shape, dtype=dtype) for dtype, shape in zip(dtypes, shapes, strict=True)
    )
    return as_returned(op, results)


def on_copies(op: Operator, kernel: Callable[..., Any], *arguments: Any) -> Any:
    """Returns `kernel`'s results, and then what it would have written to its arguments."""
    inputs, options, out = split(op, arguments)
    copies = [
        x.clone(memory_format=torch.contiguous_format) if i in op.updated else x
        for i, x in enumerate(inputs)
    ]
    like = torch.clone if op.reads_out else torch.empty_like
    fresh = None if out is None else like(out, memory_format=torch.contiguous_format)
    returned = kernel(*copies, *options, *listed(fresh))
    return as_returned(op, listed(returned), tuple(op.written(copies, fresh)))


def differentiate(op: Operator, overload: Overload, keys: DispatchKeySet, *arguments: Any) -> Any:
    inputs, options, _ = split(op, arguments)
    if not op.factors:
        torch_autograd.refuse_tangents(op, inputs)
    if not (torch_autograd.needs_gradient(inputs) or torch_autograd.has_tangents(inputs)):
        return _below_autograd(overload, keys, arguments)

    if any(map(torch_autograd.is_dtensor, inputs)):
        from warpfuse.adapters.torch_placements import with_trained_replicated

        inputs = with_trained_replicated(inputs)

    def compute(_op: Operator, inputs: Arrays, options: Options) -> Any:
        # Recording turns both modes off, but torch.func's outer levels have yet to see the call.
        with torch.enable_grad(), _set_fwd_grad_enabled(True):
            return _below_autograd(overload, keys, (*inputs, *options))

    with enable_single_level_autograd_function():
        return torch_autograd.recorded(op, compute, inputs, options)


def differentiate_write(
    op: Operator, overload: Overload, twin: Overload, keys: DispatchKeySet, *arguments: Any
) -> Any:
    inputs, _, out = split(op, arguments)
    torch_autograd.refuse_tangents(op, (*inputs, out))
    needs_gradient = torch_autograd.needs_gradient((*inputs, out))
    if needs_gradient and out is not None:
        raise RuntimeError(
            f"{op.public_name}: out= has no gradient, but an argument requires one; "
            "leave it out, or use torch.no_grad() or detach()"
        )
    if needs_gradient and op.gradient is None:
        # Backward will only raise, so it needs no old values and nothing is copied.
        torch_autograd.refuse_to_update_leaves(op, inputs)
        returned = differentiate(op, overload, keys, *arguments)
        with enable_single_level_autograd_function():
            torch_autograd.record_updates(op, inputs)
        return returned
    if needs_gradient or torch._C._are_functorch_transforms_active():
        return write_through_copies(op, twin, *arguments)
    return _below_autograd(overload, keys, arguments)


def _below_autograd(overload: Overload, keys: DispatchKeySet, arguments: tuple[Any, ...]) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return overload.redispatch(keys & torch._C._after_autograd_keyset, *arguments)


def write_through_copies(op: Operator, twin: Overload, *arguments: Any) -> Any:
    """`copy_` knows all about writing to leaves, views and torch.func's wrappers."""
    inputs, _, out = split(op, arguments)
    targets = op.written(inputs, out)
    returned = listed(twin(*arguments))
    for i, target in enumerate(targets):
        target.copy_(returned[i - len(targets)])
    return as_returned(op, returned[: -len(targets)])


def batch(op: Operator, overload: Overload, _info: Any, axes: Any, *arguments: Any) -> Any:
    inputs, options, out = split(op, arguments)
    if out is not None:
        raise RuntimeError(f"{op.public_name}: out= does not work under vmap; use the result")
    # Autocast's own kernel comes later, after the checks, and only if the rule runs this operator.
    inputs, options = cast_if_enabled(op, inputs, options)
    axes = axes[: len(inputs)]
    examples: list[Shape | None] = [
        None if tensor is None else [n for i, n in enumerate(tensor.shape) if i != axis]
        for tensor, axis in zip(inputs, axes, strict=True)
    ]
    torch_symbols.result_dtypes(op, inputs, examples, options)

    def run_once(inputs: Arrays, options: Options) -> Arrays:
        returned = listed(overload(*inputs, *options))
        new_values = returned[len(returned) - len(op.updated) :]
        return *results_of(op, returned, inputs, options), *new_values

    outputs = transforms.run_batched(op, run_once, inputs, axes, options, VIEWS)
    count = len(outputs) - len(op.updated)
    returned = as_returned(op, outputs[:count], outputs[count:])
    if isinstance(returned, torch.Tensor):
        return returned, 0
    stand_ins = range(count, len(returned) - len(op.updated))
    return returned, tuple(None if i in stand_ins else 0 for i in range(len(returned)))


def cast(op: Operator, inputs: Arrays, options: Options, device: str) -> tuple[Arrays, Options]:
    dtype = str(torch.get_autocast_dtype(device)).removeprefix("torch.")
    return transforms.autocast(op, inputs, options, device, dtype, VIEWS)


def cast_if_enabled(op: Operator, inputs: Arrays, options: Options) -> tuple[Arrays, Options]:
    device = "cuda" if inputs[0].is_cuda else "cpu"
    if not torch.is_autocast_enabled(device):
        return inputs, options
    return cast(op, inputs, options, device)


def autocast(op: Operator, overload: Overload, device: str, *arguments: Any) -> Any:
    inputs, options, _ = split(op, arguments)
    with torch._C._ExcludeDispatchKeyGuard(_AUTOCAST_KEYS):
        inputs, options = cast(op, inputs, options, device)
        return overload(*inputs, *options)
