"""Teaches DTensor every operator. Importing this registers them.

DTensor's `register_sharding` could not give an option the shape of a shard, and would write to a
resharded copy of a cache. So each operator gets a handler, which leaves DTensor the collectives.
"""

from functools import lru_cache, partial
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Replicate, Shard

from warpfuse.adapters import torch_kernels as kernels
from warpfuse.adapters.torch_kernels import Overload
from warpfuse.adapters.torch_layout import Described, Layout
from warpfuse.adapters.torch_placements import Placements, joined, replicated, shard_of
from warpfuse.arrays import Array, Arrays, Options, Shape
from warpfuse.declaration import DECLARED, Operator

_remembered_layout = lru_cache(maxsize=1024)(Layout)


def _mesh_of(op: Operator, tensors: Arrays) -> Any:
    named = zip((*op.input_names, "out"), tensors, strict=True)
    (_, mesh), *others = ((name, x.device_mesh) for name, x in named if isinstance(x, DTensor))
    for name, other in others:
        if other is not mesh and other != mesh:
            raise ValueError(f"{op.public_name}: {name} is on {other}; expected one mesh, {mesh}")
    return mesh


def _layout(op: Operator, tensors: Arrays, options: Options, mesh: Any) -> Layout:
    described = tuple(
        None if x is None else Described(x.shape, x.dtype, getattr(x, "placements", None))
        for x in tensors
    )
    options = tuple(tuple(value) if isinstance(value, list) else value for value in options)
    call = op, described, options, mesh.shape, DTensor._op_dispatcher._allow_implicit_replication
    # A tracer's shards are of another type, and their sizes may be symbols, which make no key.
    first = next(x for x in tensors if isinstance(x, DTensor))
    return _remembered_layout(*call) if type(first.to_local()) is torch.Tensor else Layout(*call)


def _run(op: Operator, overload: Overload, *arguments: Any) -> Any:
    inputs, options, out = kernels.split(op, arguments)
    tensors = [*inputs, out]
    mesh = _mesh_of(op, (*inputs, out))
    layout = _layout(op, (*inputs, out), options, mesh)
    operands = [tensors[i] for i in layout.given]
    if mesh.get_coordinate() is None:
        nothing = [torch.empty(0, dtype=dtype, device=mesh.device_type) for dtype in layout.dtypes]
        return _returned(op, layout, mesh, nothing if out is None else [])

    shards = []
    for i, x, placements, moves in zip(
        layout.given, operands, layout.operands, layout.moves, strict=True
    ):
        if moves:
            tensors[i] = shard_of(x if isinstance(x, DTensor) else replicated(x, mesh), placements)
        elif isinstance(x, DTensor):
            tensors[i] = x.to_local()
        shards.append(tensors[i])
    options = layout.partition.local_options(options, [shard.shape for shard in shards])
    returned = overload(*tensors[:-1], *options, *kernels.listed(tensors[-1]))

    for n in layout.written:
        if layout.moves[n]:
            new = joined(shards[n].contiguous(), mesh, layout.operands[n], operands[n].shape)
            operands[n].to_local().copy_(shard_of(new, operands[n].placements))
        torch.autograd.graph.increment_version(operands[n])
    return _returned(op, layout, mesh, kernels.listed(returned))


def _returned(op: Operator, layout: Layout, mesh: Any, shards: Any) -> Any:
    """A schema's stand-ins for the results that were not asked for are made anew."""
    merge, results = layout.partition.split.merge, []
    for shard, placements, result in zip(
        shards, layout.results, layout.partition.results, strict=False
    ):
        if merge is not None and any(p.is_partial() for p in placements):
            if mesh.get_coordinate() is not None:
                shard = merge(_parts(shard, mesh, placements, result.shape))
            placements = [Replicate() if p.is_partial() else p for p in placements]
        results.append(joined(shard, mesh, placements, result.shape))
    return kernels.as_returned(op, tuple(results))


def _parts(shard: Array, mesh: Any, placements: Placements, shape: Shape) -> Array:
    """The results of all devices that share this part of the result, along a new axis 0."""
    count, apart, together = 1, [], []
    for size, placement in zip(mesh.shape, placements, strict=True):
        kept = Shard(placement.dim + 1) if placement.is_shard() else Replicate()
        count *= size if placement.is_partial() else 1
        apart.append(Shard(0) if placement.is_partial() else kept)
        together.append(kept)
    return shard_of(joined(shard[None], mesh, apart, (count, *shape)), together)


def _refuse_gradient(grad: Array, shape: Shape, *rest: Any) -> Array:
    """It raises when it runs. A compiler sees a gradient that any placement can be cut from."""
    stand_in = torch.ops.warpfuse.no_gradient(grad.to_local(), shape, *rest)
    return replicated(stand_in, grad.device_mesh)


def _handle(overload: Overload, kernel: Any) -> None:
    def handler(_class: type, _overload: Overload, _types: Any, arguments: Any, _named: Any) -> Any:
        with torch.no_grad():
            return kernel(*arguments)

    torch.library.register_torch_dispatch(overload, DTensor, handler)


def _register(op: Operator) -> None:
    for name in (op.name, f"{op.name}_out")[: 1 + (op.result_count == 1)]:
        overload = kernels.overload_named(name)
        kernel = partial(_run, op, overload)
        _handle(overload, kernel)
        if op.updated or name != op.name:
            _handle(kernels.overload_named(f"{name}_copy"), partial(kernels.on_copies, op, kernel))


_handle(kernels.overload_named("no_gradient"), _refuse_gradient)
for _op in DECLARED.values():
    _register(_op)
