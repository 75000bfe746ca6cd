"""Registers every operator with PyTorch's dispatcher, as `torch.ops.warpfuse.<name>`.

An operator with one result also gets `<name>_out`, which writes to its last tensor. Each one that
writes has a twin, `<its name>_copy`, which leaves the tensor alone and returns its new value.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch

from warpfuse.adapters import torch_eager
from warpfuse.declaration import DECLARED, Array, Operator, dtype_name

Parameters = list[tuple[str, str]]

_LIBRARY = torch.library.Library("warpfuse", "DEF")

_SCHEMA_TYPES = {
    "required": "Tensor",
    "optional": "Tensor?",
    "updated": "Tensor({name}!)",
    "flag": "bool",
    "integer": "SymInt",
    "real": "float",
    "scalar": "Scalar",
    "axis": "int?",
    "axes": "int[]?",
    "dtype": "str?",
    "shape": "SymInt[]?",
    "text": "str",
}


def call(op: Operator, inputs: tuple[Array, ...], options: tuple[Any, ...], out: Array) -> Any:
    op.check_arrays(inputs, out, torch.Tensor, "PyTorch")
    writes = out is not None or op.updated
    if (
        writes
        and torch.is_grad_enabled()
        and any(t is not None and t.requires_grad for t in (*inputs, out))
    ):
        raise RuntimeError(
            f"{op.name}: writing in place has no gradient, but an argument requires one; "
            "use torch.no_grad() or detach()"
        )
    arguments = [*inputs, *(_to_schema(value, op.options[i][1]) for i, value in enumerate(options))]
    if not writes:
        return getattr(torch.ops.warpfuse, op.name).default(*arguments)

    name = op.name if out is None else f"{op.name}_out"
    arguments += [] if out is None else [out]
    (target,) = op.written(inputs, out)
    # Inductor fails on a custom operator that both writes in place and touches complex tensors.
    if torch.compiler.is_compiling() and any(
        t is not None and t.is_complex() for t in (*inputs, out)
    ):
        target.copy_(getattr(torch.ops.warpfuse, f"{name}_copy").default(*arguments))
    else:
        getattr(torch.ops.warpfuse, name).default(*arguments)
    return target


def _to_schema(value: Any, option_type: str) -> Any:
    if option_type == "axes" and value is not None and not isinstance(value, (tuple, list)):
        return [operator.index(value)]
    return value


def _split(op: Operator, arguments: tuple[Any, ...]) -> tuple[Any, Any, Array]:
    """A schema's arguments as inputs, options and `out`."""
    inputs, rest = arguments[: len(op.inputs)], arguments[len(op.inputs) :]
    return inputs, rest[: len(op.options)], rest[-1] if len(rest) > len(op.options) else None


def _run(op: Operator, *arguments: Any) -> Any:
    inputs, options, out = _split(op, arguments)
    result = torch_eager.call(op, inputs, options, out)
    return result if op.result_count and out is None else None


def _describe(op: Operator, *arguments: Any) -> Any:
    inputs, options, out = _split(op, arguments)
    shapes = [None if tensor is None else tensor.shape for tensor in inputs]

    # Reading a symbol would specialise the graph on it. 1 passes every check of a size, and the
    # real sizes are checked when the graph runs.
    symbolic = any(isinstance(size, torch.SymInt) for shape in shapes for size in shape or ())
    described, _ = op.native.describe(
        tuple(
            None
            if t is None
            else (str(dtype_name(t.dtype)), [1] * t.dim() if symbolic else t.shape)
            for t in inputs
        ),
        tuple(1 if isinstance(o, (torch.SymInt, torch.SymFloat)) else o for o in options),
    )
    if out is not None or not described:
        return None
    results = tuple(
        inputs[0].new_empty(shape, dtype=getattr(torch, dtype))
        for (dtype, _), shape in zip(described, op.shapes(*shapes, *options), strict=True)
    )
    return results[0] if len(results) == 1 else results


def _refuse_gradient(op: Operator, *_: Any) -> NoReturn:
    raise NotImplementedError(f"{op.name}: this operator has no gradient; detach() its inputs")


def _on_a_copy(function: Callable[..., Any], written: int, *arguments: Any) -> Array:
    copy = arguments[written].clone(memory_format=torch.contiguous_format)
    function(*arguments[:written], copy, *arguments[written + 1 :])
    return copy


def _define(
    name: str,
    parameters: Parameters,
    results: int,
    run: Callable[..., Any],
    describe: Callable[..., Any],
) -> None:
    listed = ", ".join(f"{_SCHEMA_TYPES[kind].format(name=key)} {key}" for key, kind in parameters)
    returned = "Tensor" if results == 1 else f"({', '.join(['Tensor'] * results)})"
    _LIBRARY.define(f"{name}({listed}) -> {returned}", tags=[torch.Tag.pt2_compliant_tag])
    for device in ("CPU", "CUDA"):
        _LIBRARY.impl(name, run, device)
    torch.library.register_fake(f"warpfuse::{name}", describe, lib=_LIBRARY)


def _define_writer(op: Operator, name: str, parameters: Parameters) -> None:
    functions = partial(_run, op), partial(_describe, op)
    _define(name, parameters, 0, *functions)
    written = [kind for _, kind in parameters].index("updated")
    read_only = [(key, "required" if kind == "updated" else kind) for key, kind in parameters]
    _define(f"{name}_copy", read_only, 1, *(partial(_on_a_copy, f, written) for f in functions))


def _register(op: Operator) -> None:
    parameters: Parameters = list(op.inputs)
    # An argument that may be an array or a number is both an input and an option.
    parameters += [
        (f"{key}_number" if key in dict(op.inputs) else key, kind) for key, kind in op.options
    ]
    if op.updated:
        _define_writer(op, op.name, parameters)
        return
    _define(op.name, parameters, op.result_count, partial(_run, op), partial(_describe, op))
    torch.library.register_autograd(
        f"warpfuse::{op.name}", partial(_refuse_gradient, op), lib=_LIBRARY
    )
    if op.result_count == 1:
        _define_writer(op, f"{op.name}_out", [*parameters, ("out", "updated")])


for _op in DECLARED:
    _register(_op)
