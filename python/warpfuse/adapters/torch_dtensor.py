"""Teaches DTensor every operator. Importing this registers them.

DTensor's `register_sharding` could not give an option the shape of a shard, and would write to a
resharded copy of a cache. So each operator gets a handler, which leaves DTensor the collectives.
"""

from functools import partial
from typing import Any, NoReturn

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from warpfuse.adapters import torch_kernels as kernels
from warpfuse.adapters.partition import Held, Labelled, Partition
from warpfuse.adapters.torch_kernels import Overload
from warpfuse.adapters.torch_placements import (
    Placements,
    joined,
    lies_as,
    replicated,
    shard_of,
    split_axes,
)
from warpfuse.arrays import Array, Arrays, Options, Shape
from warpfuse.declaration import DECLARED, Operator


class _Call:
    """One call on DTensors. Every device checks and plans it alike, from the global shapes."""

    def __init__(self, op: Operator, inputs: Arrays, options: Options, out: Array) -> None:
        self.op, self.inputs, self.out = op, inputs, out
        self.dtypes, shapes = kernels.result_types(op, inputs, options, out)
        if out is not None and tuple(out.shape) != tuple(shapes[0]):
            self.refuse(f"out has shape {tuple(out.shape)}; expected {tuple(shapes[0])}")
        self.partition = Partition(op, kernels.shapes_of(inputs), options, shapes, out is not None)

        self.given = [i for i, x in enumerate((*inputs, out)) if x is not None]
        self.names = [(*op.input_names, "out")[i] for i in self.given]
        self.written = [n for n, i in enumerate(self.given) if i in (*op.updated, len(inputs))]
        tensors = [x for x in (*inputs, out) if x is not None]
        self.mesh = next(x.device_mesh for x in tensors if isinstance(x, DTensor))
        self.operands = [self._on_mesh(n, x) for n, x in enumerate(tensors)]

        self.caches = self.written[: len(op.updated)] if self.partition.split.has_caches else []
        held = [
            Held(split_axes(x), x.dtype.itemsize, n in self.written, n in self.caches)
            for n, x in enumerate(self.operands)
        ]
        self.plan = self.partition.plan(held, dict(enumerate(self.mesh.shape)), even=False)
        self.wanted = [
            self._placements(x, n in self.written) for n, x in enumerate(self.partition.operands)
        ]
        for n in self.written:
            self._check_written(n)

    def refuse(self, fault: str, kind: type[Exception] = ValueError) -> NoReturn:
        raise kind(f"{self.op.public_name}: {fault}")

    def _on_mesh(self, n: int, tensor: Array) -> Array:
        name = self.names[n]
        if isinstance(tensor, DTensor):
            if tensor.device_mesh != self.mesh:
                self.refuse(f"{name} is on {tensor.device_mesh}; expected one mesh, {self.mesh}")
            return tensor
        is_replicated = (
            tensor.ndim == 0
            or name in self.partition.split.plain
            or DTensor._op_dispatcher._allow_implicit_replication
        )
        if n in self.written or not is_replicated:
            self.refuse(
                f"{name} is a plain tensor, beside a DTensor; expected a DTensor, such as "
                "DTensor.from_local makes of a tensor that is the same on all devices",
                TypeError,
            )
        return replicated(tensor, self.mesh)

    def _placements(self, array: Labelled, is_written: bool) -> Placements:
        def along(mesh_axis: int) -> Any:
            label = self.plan.get(mesh_axis)
            if (axis := array.axis_of(label)) is not None:
                return Shard(axis)
            is_term = is_written and self.partition.is_summed(array, label)
            return Partial() if is_term else Replicate()

        return [along(mesh_axis) for mesh_axis in range(self.mesh.ndim)]

    def _check_written(self, n: int) -> None:
        tensor = self.operands[n]
        if lies_as(tensor, self.wanted[n]):
            return
        has = f"{self.names[n]} is written in place, and has placements {tuple(tensor.placements)}"
        if n in self.caches:
            self.refuse(
                f"{has}; expected caches that are replicated, or sharded alike by whole groups of "
                "heads or by rows that no table connects. To shard them by length, call this on "
                "each device's own part, and join the results with merge_attention"
            )
        if not all(type(p) is Shard or p in (Replicate(), Partial()) for p in tensor.placements):
            self.refuse(f"{has}; expected Shard, Replicate or a Partial sum")

    def run(self, overload: Overload) -> Arrays:
        if self.mesh.get_coordinate() is None:
            return self._results_of_an_idle_device()
        shards = list(map(shard_of, self.operands, self.wanted))
        options = self.partition.local_options([shard.shape for shard in shards])
        *inputs, out = map(
            dict(zip(self.given, shards, strict=True)).get, range(len(self.inputs) + 1)
        )
        returned = kernels.listed(overload(*inputs, *options, *kernels.listed(out)))
        for n in self.written:
            self._store(self.operands[n], shards[n], self.wanted[n])
        return tuple(map(self._result, returned, self.partition.results))

    def _store(self, target: Array, shard: Array, placements: Placements) -> None:
        if not lies_as(target, placements):
            written = joined(shard.contiguous(), self.mesh, placements, target.shape)
            target.to_local().copy_(shard_of(written, target.placements))
        torch.autograd.graph.increment_version(target)

    def _result(self, shard: Array, result: Labelled) -> Array:
        placements = self._placements(result, is_written=True)
        merge = self.partition.split.merge
        if merge is not None and any(p.is_partial() for p in placements):
            shard = merge(self._parts(shard, placements, result.shape))
            placements = [Replicate() if p.is_partial() else p for p in placements]
        return joined(shard, self.mesh, placements, result.shape)

    def _parts(self, shard: Array, placements: Placements, shape: Shape) -> Array:
        """The results of all devices that share this part of the result, along a new axis 0."""
        count, apart, together = 1, [], []
        for size, placement in zip(self.mesh.shape, placements, strict=True):
            kept = Shard(placement.dim + 1) if placement.is_shard() else Replicate()
            count *= size if placement.is_partial() else 1
            apart.append(Shard(0) if placement.is_partial() else kept)
            together.append(kept)
        return shard_of(joined(shard[None], self.mesh, apart, (count, *shape)), together)

    def _results_of_an_idle_device(self) -> Arrays:
        """One that is not in the mesh."""
        like = self.operands[0].to_local()
        return tuple(
            self._idle_result(like.new_empty(0, dtype=dtype), result)
            for dtype, result in zip(self.dtypes, self.partition.results, strict=True)
            if self.out is None
        )

    def _idle_result(self, nothing: Array, result: Labelled) -> Array:
        is_summed = self.partition.split.merge is None
        return joined(nothing, self.mesh, self._placements(result, is_summed), result.shape)


def _run(op: Operator, overload: Overload, *arguments: Any) -> Any:
    results = _Call(op, *kernels.split(op, arguments)).run(overload)
    return kernels.as_returned(op, results)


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
