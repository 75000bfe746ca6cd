"""Calls on arrays that span several devices.

Along a mesh's Explicit axes, an array's type says how it lies, so a call becomes a `shard_map` as
it is traced. Along Auto axes only the compiler knows, and `custom_partitioning` has it call back.
Either way, each device runs an ordinary call on its shards, with scratch for their sizes.
"""

import importlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax._src import core as private_core
from jax.experimental import custom_partitioning as partitioning
from jax.experimental.xla_metadata import set_xla_metadata
from jax.interpreters import mlir
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from warpfuse import _native
from warpfuse.adapters import jax_ffi
from warpfuse.adapters.jax_ffi import CustomCall
from warpfuse.adapters.partition import Held, Labelled, MeshAxis, Partition, Plan
from warpfuse.arrays import Array, Arrays, Options
from warpfuse.declaration import Operator

Bind: TypeAlias = Callable[[Operator, Arrays, Options], Arrays]


def _from_jax(name: str, older_home: str) -> Any:
    return getattr(jax.sharding, name, None) or getattr(importlib.import_module(older_home), name)


_reshard_to = _from_jax("reshard", "jax.experimental.shard")
_auto_axes = _from_jax("auto_axes", "jax.experimental.shard")
_use_abstract_mesh = _from_jax("use_abstract_mesh", "jax._src.mesh")


class _Call:
    """A call on operands of given types, and how its parts lie under a plan."""

    def __init__(self, call: CustomCall, operands: Sequence[Any]) -> None:
        self.call, self.itemsizes = call, [x.dtype.itemsize for x in operands]
        op, inputs = call.op, call.spread(operands)
        outputs, _ = jax_ffi.describe(op, inputs, call.options)
        shapes = [None if x is None else x.shape for x in inputs]
        results = [x.shape for x in outputs[: len(outputs) - len(op.updated)]]
        self.partition = Partition(op, shapes, call.options, results)
        self.operands = self.partition.operands
        self.updated = [call.given.index(i) for i in op.updated]
        self.outputs = [*self.partition.results, *(self.operands[n] for n in self.updated)]

    def plan(self, specs: Sequence[Any], mesh: Any) -> Plan:
        held = [
            Held(_split_axes(spec), self.itemsizes[n], is_written=n in self.updated)
            for n, spec in enumerate(specs)
        ]
        # Mesh axes that split one axis keep the order that they have in the largest operand.
        largest_first = sorted(range(len(held)), key=lambda n: -math.prod(self.operands[n].shape))
        sizes = {name: mesh.shape[name] for n in largest_first for name in held[n].axes}
        return self.partition.plan(held, sizes, even=True)

    def on_shards(
        self, plan: Plan, run: Callable[[CustomCall, Arrays], Any], *shards: Array
    ) -> Any:
        """One device's work. `run` makes an ordinary call."""
        summed = [
            tuple(name for name, label in plan.items() if self.partition.is_summed(x, label))
            for x in self.outputs
        ]
        operands = list(shards)
        for n, names in zip(self.updated, summed[len(self.partition.results) :], strict=True):
            if names:  # the old value must count once
                operands[n] = jnp.where(jax.lax.axis_index(names) == 0, shards[n], 0)
        options = self.partition.local_options(self.call.options, [shard.shape for shard in shards])
        outputs = run(replace(self.call, options=options), tuple(operands))
        return [
            self._combined(output, names) if names else output
            for output, names in zip(outputs, summed, strict=True)
        ]

    def _combined(self, output: Array, names: tuple[MeshAxis, ...]) -> Array:
        if (merge := self.partition.split.merge) is None:
            return jax.lax.psum(output, names)
        # Unlike all_gather's, the type of a sum says that all devices have the same.
        own = jnp.arange(jax.lax.psum(1, names)) == jax.lax.axis_index(names)
        parts = jnp.where(own.reshape((-1, *[1] * output.ndim)), output, 0)
        return merge(jax.lax.psum(parts, names).astype(output.dtype))


def _split_axes(spec: Sequence[Any]) -> dict[MeshAxis, int]:
    """For each mesh axis that a PartitionSpec names, the axis that it splits."""
    entries = [entry if isinstance(entry, tuple) else (entry,) for entry in spec]
    return {name: axis for axis, names in enumerate(entries) for name in names if name is not None}


def _spec(array: Labelled, plan: Plan) -> Any:
    names = [tuple(name for name in plan if plan[name] == label) for label in array.labels]
    return PartitionSpec(*(each or None for each in names))


def _axes_of_type(mesh: Any, kind: Any) -> frozenset[MeshAxis]:
    return frozenset(
        n for n, own in zip(mesh.axis_names, mesh.axis_types, strict=True) if own == kind
    )


def is_explicitly_sharded(kind: Any) -> bool:
    return any(kind.sharding.spec)


def _vmap_hides_an_axis() -> bool:
    """Since JAX 0.8.1, no `shard_map` may name a mesh axis that an enclosing `vmap` maps over."""
    axes = getattr(private_core, "get_axis_env", lambda: None)()
    return bool(getattr(axes, "explicit_mesh_axis_names", ()))


def over_explicit_axes(bind: Bind, call: CustomCall, types: tuple[Any, ...]) -> Any:
    """The call as a function of its operands. `bind` makes one whose types name no mesh axis."""
    return _spread_call(bind, call, types, _vmap_hides_an_axis())


@lru_cache(maxsize=1024)
def _spread_call(bind: Bind, call: CustomCall, types: tuple[Any, ...], hides_an_axis: bool) -> Any:
    mesh = next(kind.sharding.mesh for kind in types if is_explicitly_sharded(kind))
    whole = _Call(call, types)
    plan = whole.plan([kind.sharding.spec for kind in types], mesh)
    in_specs = tuple(_spec(x, plan) for x in whole.operands)
    out_specs = [_spec(x, plan) for x in whole.outputs]

    def run(call: CustomCall, operands: Arrays) -> list[Array]:
        return list(bind(call.op, call.spread(operands), call.options))

    if hides_an_axis or _axes_of_type(mesh, AxisType.Auto):
        # The compiler cannot call back from inside a shard_map, so it gets all the axes.
        spread = _auto_axes(
            lambda *operands: run(call, operands),
            out_sharding=[NamedSharding(mesh, spec) for spec in out_specs],
        )
    else:
        spread = jax.shard_map(
            partial(whole.on_shards, plan, run),
            mesh=mesh,
            in_specs=in_specs,
            out_specs=out_specs,
            axis_names=_axes_of_type(mesh, AxisType.Explicit),
            # Devices that share a cache write the same to it, which JAX cannot see.
            check_vma=not whole.partition.split.has_caches,
        )

    def resharded(*operands: Array) -> list[Array]:
        outputs = spread(*map(partial(_reshard, mesh), operands, in_specs))
        # What was updated keeps its type, so that a loop can carry it.
        for place, n in enumerate(whole.updated, len(whole.partition.results)):
            outputs[place] = _reshard(mesh, outputs[place], types[n].sharding.spec)
        return list(outputs)

    return jax.jit(resharded)


def _reshard(mesh: Any, array: Array, spec: Any) -> Array:
    return _reshard_to(array, NamedSharding(mesh, spec))


def lower(context: Any, *values: Any, call: CustomCall) -> Any:
    """The lowering of a call. Only one that the compiler may split holds a Python callback."""
    devices = _stand_in_devices(context)
    if devices is None or call.op.sharding is None:
        return mlir.lower_fun(call.emit)(context, *values)
    # If the primitive asked for the real ones, JAX would refuse programs that have two meshes, or
    # an abstract one. The callback only needs to tell devices apart.
    module = context.module_context
    module = module.replace(axis_context=replace(module.axis_context, device_assignment=devices))
    emit = partial(_emit_partitioned, _Call(call, context.avals_in), devices)
    return mlir.lower_fun(emit)(context.replace(module_context=module), *values)


def _stand_in_devices(context: Any) -> tuple[Any, ...] | None:
    """As many as the compiler may split this call over, unless that is one."""
    module = context.module_context
    count = getattr(module.axis_context, "num_devices", 1)  # absent under shard_map
    if count == 1 or module.backend is None or module.lowering_parameters.for_export:
        return None
    meshes = [kind.sharding.mesh for kind in context.avals_in if not kind.sharding.mesh.empty]
    if meshes and not _axes_of_type(meshes[0], AxisType.Auto):
        return None
    devices = tuple(module.backend.devices()[:count])
    return devices if len(devices) == count else None


def _emit_partitioned(whole: _Call, devices: tuple[Any, ...], *operands: Array) -> Any:
    def partition(_mesh: Any, operands: Sequence[Any], _outputs: Any) -> tuple[Any, ...]:
        mesh, specs = _mesh_and_specs(devices, operands)
        plan = whole.plan(specs, mesh)

        def on_shards(*shards: Array) -> Any:
            # The caller's mesh may be current, and would leave its marks on the collectives.
            with _use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
                return whole.on_shards(plan, lambda call, shards: call.emit(*shards), *shards)

        return (
            mesh,
            on_shards,
            [NamedSharding(mesh, _spec(x, plan)) for x in whole.outputs],
            tuple(NamedSharding(mesh, _spec(x, plan)) for x in whole.operands),
        )

    partitioned = partitioning.custom_partitioning(lambda *operands: whole.call.emit(*operands))
    partitioned.def_partition(
        partition,
        infer_sharding_from_operands=lambda *arguments: partition(*arguments)[2],  # for GSPMD
        decode_shardings=False,
        sharding_rule=_shardy_rule(whole),
    )
    # The program names the callback only by its address, which a cache on disk cannot go by.
    with set_xla_metadata(warpfuse=f"{_native.version()} {whole.call!r} {whole.call.given}"):
        return partitioned(*operands)


def _shardy_rule(whole: _Call) -> Any:
    """An axis without a label gets a factor of its own, so that no sharding passes through it."""
    factors: dict[Any, str] = {}
    group_sizes = {}

    def factor(key: Any) -> str:
        return factors.setdefault(key, f"f{len(factors)}")

    def of_axis(place: tuple[int, int], label: Any, size: int) -> Any:
        if label is None or size == 0:
            return factor(place)
        if (group := size // min(whole.partition.sizes(label))) == 1:
            return factor(label)
        group_sizes[factor((label, "group", group))] = group
        return partitioning.CompoundFactor(factor(label), factor((label, "group", group)))

    mappings = tuple(
        partitioning.ArrayMapping(
            *(of_axis((n, axis), x.labels[axis], size) for axis, size in enumerate(x.shape))
        )
        for n, x in enumerate((*whole.operands, *whole.outputs))
    )
    count = len(whole.operands)
    return partitioning.SdyShardingRule(mappings[:count], mappings[count:], **group_sizes)


def _mesh_and_specs(devices: tuple[Any, ...], operands: Sequence[Any]) -> tuple[Any, list[Any]]:
    """The compiler tells only which tile each device has. This finds a mesh that explains it.

    Where none does, an operand passes for replicated, and the compiler reshards it as it must.
    """
    tiles = [_tile_starts(devices, x) for x in operands]
    sizes = _mesh_shape(np.concatenate(tiles, axis=1))
    strides = {f"axis{i}": math.prod(sizes[i + 1 :]) for i in range(len(sizes))}

    def entry(starts: Any) -> Any:
        steps = {name: starts[stride] - starts[0] for name, stride in strides.items()}
        return tuple(sorted(filter(steps.get, steps), key=lambda name: -steps[name])) or None

    mesh = Mesh(np.array(devices).reshape(sizes), tuple(strides))
    return mesh, [list(map(entry, starts.T)) for starts in tiles]


def _tile_starts(devices: tuple[Any, ...], operand: Any) -> Any:
    """[devices, axes], in an array with room for any tiling. GSPMD may not have chosen one yet."""
    count = len(devices)
    starts = np.zeros((count, operand.ndim), int)
    if operand.sharding is not None:
        indices = operand.sharding.devices_indices_map((count,) * operand.ndim)
        starts[:] = [[index.start or 0 for index in indices[device]] for device in devices]
    return starts


def _mesh_shape(starts: Any) -> list[int]:
    """The finest mesh along each of whose axes the tiles' starts take equal steps."""
    sizes: list[int] = []
    while (left := len(starts) // math.prod(sizes)) > 1:
        for size in (n for n in range(2, left + 1) if left % n == 0):
            lines = starts.reshape(left // size, size, math.prod(sizes), starts.shape[1])
            steps = np.diff(lines, axis=1)
            if (steps == steps[0, 0, 0]).all():
                break
        sizes.insert(0, size)
    return sizes
