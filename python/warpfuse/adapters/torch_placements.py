"""Moves DTensors between placements. Only a call that has met one imports this."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch.distributed.tensor import DTensor, Replicate, Shard

from warpfuse.arrays import Array, Arrays, Shape

Placements: TypeAlias = Sequence[Any]


def split_axes(placements: Placements) -> dict[int, int]:
    """For each mesh axis that cuts a tensor into plain shards, the axis that it cuts."""
    return {axis: p.dim for axis, p in enumerate(placements) if type(p) is Shard}


def are_alike(first: Placements, second: Placements, mesh_shape: Shape) -> bool:
    """Along a mesh axis of one device, all placements are the same."""
    triples = zip(first, second, mesh_shape, strict=True)
    return all(one == other or count == 1 for one, other, count in triples)


def shard_of(tensor: Array, placements: Placements) -> Array:
    """This device's part of the tensor, once it lies that way."""
    pairs = enumerate(zip(tensor.placements, placements, strict=True))
    new_sums = [axis for axis, (own, wanted) in pairs if wanted.is_partial() and own != wanted]
    whole = [Replicate() if axis in new_sums else p for axis, p in enumerate(placements)]
    shard = tensor.detach().redistribute(placements=whole).to_local()
    if not new_sums:
        return shard
    # One device takes the whole value as its term, which unlike an equal share is exact.
    coordinate = tensor.device_mesh.get_coordinate()
    return torch.zeros_like(shard) if any(coordinate[axis] for axis in new_sums) else shard.clone()


def joined(shard: Array, mesh: Any, placements: Placements, shape: Shape) -> Array:
    """The row-major DTensor of which this device has `shard`."""
    strides = [1] * len(shape)
    for axis in reversed(range(1, len(shape))):
        strides[axis - 1] = strides[axis] * torch.sym_max(shape[axis], 1)
    return DTensor.from_local(
        shard, mesh, placements, shape=torch.Size(shape), stride=tuple(strides)
    )


def replicated(tensor: Array, mesh: Any) -> Array:
    return DTensor.from_local(tensor, mesh, [Replicate()] * mesh.ndim)


def with_trained_replicated(inputs: Arrays) -> Arrays:
    """So that a plain tensor beside DTensors gets a plain gradient, summed over the devices."""
    mesh = next(x.device_mesh for x in inputs if isinstance(x, DTensor))
    return tuple(
        replicated(x, mesh)
        if x is not None and x.requires_grad and not isinstance(x, DTensor)
        else x
        for x in inputs
    )


def reshape(tensor: Array, shape: Shape) -> Array:
    """DTensor's own refuses to gather an axis whose shards would not stay shards."""
    if tensor.numel() == 0:  # several releases refuse any new shape for these
        return replicated(tensor.full_tensor().reshape(shape), tensor.device_mesh)
    axes, placements = split_axes(tensor.placements), list(tensor.placements)
    for mesh_axis, axis in axes.items():
        count = math.prod(tensor.device_mesh.size(a) for a in axes if axes[a] == axis)
        size, before = tensor.shape[axis], math.prod(tensor.shape[:axis])
        if size == 1 or not any(
            math.prod(shape[:i]) == before and (new == size or new % count == size % count == 0)
            for i, new in enumerate(shape)
        ):
            placements[mesh_axis] = Replicate()
    if tuple(placements) != tensor.placements:
        # Uneven shards are gathered with gaps, which the DTensor's strides do not show.
        gathered = tensor.redistribute(placements=placements)
        tensor = gathered.clone(memory_format=torch.contiguous_format)
    return tensor.reshape(shape)
