"""A batch of calls is one call with one more batch axis, unless each has a surveyed pattern."""

from collections.abc import Mapping
from dataclasses import replace

from warpfuse.arrays import Array, Arrays, dtype_of
from warpfuse.rules import Batch

_PATTERN = {"rows": 1, "columns": 1}
_PLANS = ("plan", "transposed_plan")


def one_by_one(batch: Batch) -> Arrays:
    """Sums in a fixed order need a sort, and that takes one pattern at a time."""
    arrays = {name: batch.inputs[name] for name in batch.batched}
    if batch.size == 0:
        arrays = {name: _one_of_zeros(batch, name) for name in arrays}
    calls = [
        batch.run(batch.inputs | dict(zip(arrays, example, strict=True)))
        for example in zip(*arrays.values(), strict=True)
    ]
    stacked = map(batch.views.stack, zip(*calls, strict=True))
    return tuple(result[:0] if batch.size == 0 else result for result in stacked)


def _one_of_zeros(batch: Batch, name: str) -> Array:
    array = batch.inputs[name]
    zero = batch.views.constant(array, 0, dtype_of(array))
    return batch.views.broadcast_to(zero, (1, *batch.shape(name)))


def _has_surveyed_patterns(batch: Batch) -> bool:
    return batch.options["survey"] is not None and not batch.batched.isdisjoint(
        (*_PATTERN, *_PLANS)
    )


def _aligned(batch: Batch, own_ranks: Mapping[str, int], least_rank: int = 0) -> dict[str, Array]:
    """Puts the new axis before every input's batch axes: all but its last `own_ranks[name]`."""
    ranks = {
        name: max(len(batch.shape(name)) - own, 0)
        for name, own in own_ranks.items()
        if name in batch.inputs
    }
    rank = max(least_rank, *ranks.values())
    return batch.inputs | {
        name: batch.inputs[name].reshape(
            (batch.size, *[1] * (rank - ranks[name]), *batch.shape(name))
        )
        for name in batch.batched
    }


def _as_matrices(batch: Batch, names: tuple[str, ...], axis: int) -> Batch:
    """A batch of vectors would be taken for a matrix, so each gets a unit axis."""
    inputs = dict(batch.inputs)
    for name in batch.batched.intersection(names):
        if len(batch.shape(name)) == 1:
            inputs[name] = batch.views.moveaxis(inputs[name][..., None], -1, axis)
    return replace(batch, inputs=inputs)


def matmul(batch: Batch) -> Arrays:
    if _has_surveyed_patterns(batch):
        return one_by_one(batch)
    axis = -2 if batch.options["x_first"] else -1
    (out,) = batch.run(_aligned(_as_matrices(batch, ("x",), axis), {"data": 1, "x": 2} | _PATTERN))
    return (out.squeeze(axis) if "x" in batch.batched and len(batch.shape("x")) == 1 else out,)


def sddmm(batch: Batch) -> Arrays:
    if _has_surveyed_patterns(batch):
        return one_by_one(batch)
    kept = batch.options["batch"]
    inputs = _aligned(
        _as_matrices(batch, ("u", "v"), -1), {"u": 2, "v": 2} | _PATTERN, len(kept or ())
    )
    if kept is None:
        return batch.run(inputs)
    name = min(batch.batched)
    rank = inputs[name].ndim - (1 if name in _PATTERN else 2)
    (out,) = batch.run(inputs, batch=(batch.size, *[1] * (rank - 1 - len(kept)), *kept))
    return (out.reshape((batch.size, *kept, out.shape[-1])),)


def dense_pair(batch: Batch) -> Arrays:
    """For `todense` and its transpose."""
    if _has_surveyed_patterns(batch):
        return one_by_one(batch)
    return batch.run(_aligned(batch, {"data": 1, "dense": 2, "count": 0} | _PATTERN))


def fromdense(batch: Batch) -> Arrays:
    return batch.run(batch.inputs)
