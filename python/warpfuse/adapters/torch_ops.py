"""Registers every operator with PyTorch's dispatcher, as `torch.ops.warpfuse.<name>`.

An operator that can have one result also gets `<name>_out`, which writes to its last tensor. Each
one that writes has a twin, `<its name>_copy`, which leaves the tensors alone and returns their new
values after its results. `<its name>_in_bases` is for compilers: see torch_views.py.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._subclasses.functional_tensor import FunctionalTensorMode

from warpfuse.adapters import torch_autograd, torch_views, transforms
from warpfuse.adapters import torch_kernels as kernels
from warpfuse.adapters.torch_kernels import Overload, overload_named
from warpfuse.arrays import Array, Arrays, Options
from warpfuse.declaration import DECLARED, Operator

Parameters = list[tuple[str, str]]

_LIBRARY = torch.library.Library("warpfuse", "DEF")

_SCHEMA_TYPES = {
    "required": "Tensor",
    "optional": "Tensor?",
    "updated": "Tensor({name}!)",
    "flag": "bool",
    "integer": "SymInt",
    "real": "float",
    "optional_real": "float?",
    "scalar": "Scalar",
    "axis": "int?",
    "axes": "int[]?",
    "dtype": "str?",
    "shape": "SymInt[]?",
    "text": "str",
}


def call(op: Operator, inputs: Arrays, options: Options, out: Array) -> Any:
    op.check_arrays(inputs, out, torch.Tensor, "PyTorch")
    if hasattr(torch.distributed, "tensor"):
        from warpfuse.adapters import torch_dtensor  # noqa: F401 (registers its handlers)
    for i, value in enumerate(options):
        if isinstance(value, torch.Tensor):
            _refuse_derivative(op, op.option_names[i], value)
    arguments = [*inputs, *(_to_schema(value, op.options[i][1]) for i, value in enumerate(options))]
    name = op.name if out is None else f"{op.name}_out"
    arguments += [] if out is None else [out]
    written = op.written(inputs, out)
    # Inductor fails on a custom operator that both writes in place and touches complex tensors.
    if (
        written
        and torch.compiler.is_compiling()
        and any(t is not None and t.is_complex() for t in (*inputs, out))
    ):
        returned = kernels.write_through_copies(op, overload_named(f"{name}_copy"), *arguments)
    else:
        returned = overload_named(name)(*arguments)
    if out is not None or not op.result_count:
        return written[-1]
    return kernels.results_of(op, returned, inputs, options) if op.more_results else returned


def _refuse_derivative(op: Operator, name: str, option: Array) -> None:
    """The schema would take the tensor's value, and drop the rest."""
    if option.requires_grad:
        raise TypeError(f"{op.public_name}: {name} requires a gradient, but would get none")
    torch_autograd.refuse_tangents(op, (option,))


def _to_schema(value: Any, option_type: str) -> Any:
    if option_type == "axes" and value is not None and not isinstance(value, (tuple, list)):
        return [operator.index(value)]
    return bool(value) if option_type == "flag" else value


def _define(
    name: str,
    parameters: Parameters,
    returns: int,
    run: Callable[..., Any],
    describe: Callable[..., Any],
) -> Overload:
    listed = ", ".join(f"{_SCHEMA_TYPES[kind].format(name=key)} {key}" for key, kind in parameters)
    returned = ", ".join(["Tensor"] * returns)
    _LIBRARY.define(f"{name}({listed}) -> ({returned})", tags=[torch.Tag.pt2_compliant_tag])
    for device in ("CPU", "CUDA"):
        _LIBRARY.impl(name, run, device)
    torch.library.register_fake(f"warpfuse::{name}", describe, lib=_LIBRARY)
    return overload_named(name)


def _add_transforms(op: Operator, overload: Overload) -> None:
    differentiate = partial(kernels.differentiate, op, overload)
    _LIBRARY.impl(overload, differentiate, "Autograd", with_keyset=True)
    torch.library.register_vmap(overload, partial(kernels.batch, op, overload), lib=_LIBRARY)


def _define_writer(op: Operator, name: str, parameters: Parameters, returns: int) -> Overload:
    both = partial(kernels.run, op), partial(kernels.describe, op)
    writer = _define(name, parameters, returns, *both)
    written = [i for i, (_, kind) in enumerate(parameters) if kind == "updated"]
    read_only = [(key, "required" if kind == "updated" else kind) for key, kind in parameters]
    on_copies = (partial(kernels.on_copies, op, kernel) for kernel in both)
    twin = _define(f"{name}_copy", read_only, returns + len(written), *on_copies)
    _add_transforms(op, twin)
    differentiate = partial(kernels.differentiate_write, op, writer, twin)
    _LIBRARY.impl(name, differentiate, "Autograd", with_keyset=True)
    _LIBRARY.impl(name, partial(kernels.write_through_copies, op, twin), "FuncTorchBatched")

    places = [(f"{parameters[i][0]}_place", "shape") for i in written]
    on_views = (partial(torch_views.on_views, kernel, written) for kernel in both)
    in_bases = _define(f"{name}_in_bases", parameters + places, returns, *on_views)
    functionalise = partial(torch_views.functionalise, op, written, in_bases, twin)
    torch.library.register_torch_dispatch(writer, FunctionalTensorMode, functionalise, lib=_LIBRARY)
    return writer


def _register(op: Operator) -> None:
    parameters: Parameters = list(op.inputs)
    # An argument that may be an array or a number is both an input and an option.
    parameters += [
        (f"{key}_number" if key in op.input_names else key, kind) for key, kind in op.options
    ]
    returns = len(op.result_names) if op.result_count else 0
    if op.updated:
        overload = _define_writer(op, op.name, parameters, returns)
    else:
        overload = _define(
            op.name, parameters, returns, partial(kernels.run, op), partial(kernels.describe, op)
        )
        _add_transforms(op, overload)
    if op.autocast:
        for device in ("cpu", "cuda"):
            cast = partial(kernels.autocast, op, overload, device)
            _LIBRARY.impl(op.name, cast, f"Autocast{device.upper()}")
    if op.result_count == 1:
        _define_writer(op, f"{op.name}_out", [*parameters, ("out", "updated")], 0)


# A compiler traces backward together with forward, and the refusal must wait until backward runs.
_define(
    "no_gradient",
    [("grad", "required"), ("shape", "shape"), ("dtype", "text"), ("name", "text")],
    1,
    lambda _grad, _shape, _dtype, name: transforms.refuse_gradient(DECLARED[name]),
    lambda grad, shape, dtype, _name: grad.new_empty(shape, dtype=getattr(torch, dtype)),
)
for _op in DECLARED.values():
    _register(_op)
