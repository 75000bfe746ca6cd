"""What an operator does at each stage of PyTorch's dispatcher. torch_ops.py registers these.

A kernel takes the schema's arguments: the inputs, the options, and then `out` if there is one.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd.forward_ad import _set_fwd_grad_enabled
from torch.utils._pytree import tree_leaves, tree_map

from warpfuse.adapters import torch_autograd, torch_eager, transforms
from warpfuse.adapters.torch_autograd import VIEWS
from warpfuse.arrays import Array, Arrays, Options, Shape, dtype_of
from warpfuse.declaration import Operator

Overload = Any
"""A `torch.ops.warpfuse.<name>.default`."""

_AUTOCAST_KEYS = DispatchKeySet(DispatchKey.AutocastCPU) | DispatchKeySet(DispatchKey.AutocastCUDA)
_SYMBOLS = (torch.SymInt, torch.SymFloat)


def _split(op: Operator, arguments: tuple[Any, ...]) -> tuple[Arrays, Options, Array]:
    inputs, rest = arguments[: len(op.inputs)], arguments[len(op.inputs) :]
    return inputs, rest[: len(op.options)], rest[-1] if len(rest) > len(op.options) else None


def _shapes_of(inputs: Arrays) -> list[Shape | None]:
    return [None if tensor is None else list(tensor.shape) for tensor in inputs]


def _as_returned(op: Operator, results: Arrays) -> Any:
    """A schema has a fixed number of results, so an empty tensor stands for one not asked for."""
    if not op.returns_tuple:
        return results[0]
    return *results, *(results[0].new_empty(0) for _ in op.result_names[len(results) :])


def without_stand_ins(op: Operator, result: Any, inputs: Arrays, options: Options) -> Any:
    if not op.more_results:
        return result
    return result[: len(op.shapes(*_shapes_of(inputs), *options))]


def run(op: Operator, *arguments: Any) -> Any:
    inputs, options, out = _split(op, arguments)
    result = torch_eager.call(op, inputs, options, out)
    if out is not None or op.updated:
        return None
    return _as_returned(op, result) if op.more_results else result


def _example_of(value: Any) -> Any:
    """The value that a symbol had when tracing began, if any. Reading it would specialise on it."""
    return value.node.hint if isinstance(value, _SYMBOLS) else value


def _ones(shape: Shape | None) -> Shape | None:
    return None if shape is None else [1] * len(shape)


def _result_dtypes(
    op: Operator, inputs: Arrays, shapes: list[Shape | None], options: Options
) -> list[str]:
    """Also checks the call, as if the inputs had these shapes."""
    values = tree_leaves((shapes, options))
    if all(value is None or _example_of(value) is not None for value in values):
        shapes, options = tree_map(_example_of, (shapes, options))
    else:
        # Some size depends on data. 1 passes every check, and the real ones are checked later.
        shapes = [_ones(shape) for shape in shapes]
        options = tuple(
            _ones(value) if kind == "shape" else 1 if isinstance(value, _SYMBOLS) else value
            for value, (_, kind) in zip(options, op.options, strict=True)
        )
    described, _ = op.native.describe(
        tuple(
            None if shape is None else (dtype_of(tensor), shape)
            for tensor, shape in zip(inputs, shapes, strict=True)
        ),
        options,
    )
    return [dtype for dtype, _ in described]


def describe(op: Operator, *arguments: Any) -> Any:
    inputs, options, out = _split(op, arguments)
    shapes = _shapes_of(inputs)
    dtypes = _result_dtypes(op, inputs, shapes, options)
    if out is not None or op.updated:
        return None
    results = tuple(
        inputs[0].new_empty(shape, dtype=getattr(torch, dtype))
        for dtype, shape in zip(dtypes, op.shapes(*shapes, *options), strict=True)
    )
    return _as_returned(op, results)


def on_a_copy(op: Operator, kernel: Callable[..., Any], written: int, *arguments: Any) -> Array:
    """Returns what `kernel` would have written to that argument."""
    like = torch.clone if op.updated else torch.empty_like
    copy = like(arguments[written], memory_format=torch.contiguous_format)
    kernel(op, *arguments[:written], copy, *arguments[written + 1 :])
    return copy


def differentiate(op: Operator, overload: Overload, keys: DispatchKeySet, *arguments: Any) -> Any:
    inputs, options, _ = _split(op, arguments)
    torch_autograd.refuse_tangents(op, inputs)
    if not torch_autograd.needs_gradient(inputs):
        return _below_autograd(overload, keys, arguments)

    def compute(_op: Operator, inputs: Arrays, options: Options) -> Any:
        # Recording turns both modes off, but torch.func's outer levels have yet to see the call.
        with torch.enable_grad(), _set_fwd_grad_enabled(True):
            return _below_autograd(overload, keys, (*inputs, *options))

    with enable_single_level_autograd_function():
        return torch_autograd.recorded(op, compute, inputs, options)


def differentiate_write(
    op: Operator, overload: Overload, twin: Overload, keys: DispatchKeySet, *arguments: Any
) -> None:
    inputs, _, out = _split(op, arguments)
    torch_autograd.refuse_tangents(op, (*inputs, out))
    needs_gradient = torch_autograd.needs_gradient((*inputs, out))
    if needs_gradient and out is not None:
        raise RuntimeError(
            f"{op.public_name}: out= has no gradient, but an argument requires one; "
            "leave it out, or use torch.no_grad() or detach()"
        )
    if needs_gradient or torch._C._are_functorch_transforms_active():
        write_through_copy(op, twin, *arguments)
    else:
        _below_autograd(overload, keys, arguments)


def _below_autograd(overload: Overload, keys: DispatchKeySet, arguments: tuple[Any, ...]) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return overload.redispatch(keys & torch._C._after_autograd_keyset, *arguments)


def write_through_copy(op: Operator, twin: Overload, *arguments: Any) -> None:
    """`copy_` knows all about writing to leaves, views and torch.func's wrappers."""
    inputs, _, out = _split(op, arguments)
    (target,) = op.written(inputs, out)
    target.copy_(twin(*arguments))


def batch(op: Operator, overload: Overload, _info: Any, axes: Any, *arguments: Any) -> Any:
    inputs, options, out = _split(op, arguments)
    if out is not None:
        raise RuntimeError(f"{op.public_name}: out= does not work under vmap; use the result")
    axes = axes[: len(inputs)]
    examples: list[Shape | None] = [
        None if tensor is None else [n for i, n in enumerate(tensor.shape) if i != axis]
        for tensor, axis in zip(inputs, axes, strict=True)
    ]
    _result_dtypes(op, inputs, examples, options)

    def run_once(inputs: Arrays, options: Options) -> Arrays:
        result = without_stand_ins(op, overload(*inputs, *options), inputs, options)
        return tuple(result) if op.returns_tuple else (result,)

    results = transforms.run_batched(op, run_once, inputs, axes, options, VIEWS)
    result_axes = tuple(0 if i < len(results) else None for i in range(len(op.result_names)))
    return _as_returned(op, results), result_axes if op.returns_tuple else 0


def cast(op: Operator, inputs: Arrays, options: Options, device: str) -> tuple[Arrays, Options]:
    dtype = str(torch.get_autocast_dtype(device)).removeprefix("torch.")
    return transforms.autocast(op, inputs, options, device, dtype, VIEWS)


def autocast(op: Operator, overload: Overload, device: str, *arguments: Any) -> Any:
    inputs, options, _ = _split(op, arguments)
    with torch._C._ExcludeDispatchKeyGuard(_AUTOCAST_KEYS):
        inputs, options = cast(op, inputs, options, device)
        return overload(*inputs, *options)
