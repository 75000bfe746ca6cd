"""Each rule turns a batch of calls into one call with one more axis."""

import math

from warpfuse import shapes
from warpfuse.arrays import Array, Arrays
from warpfuse.declaration import run
from warpfuse.rules import Batch


def elementwise(batch: Batch) -> Arrays:
    return batch.run(batch.aligned())


def reduction(batch: Batch) -> Arrays:
    axes = shapes.listed_axes(batch.options["axis"], batch.rank)
    return batch.run(batch.aligned(), axis=[batch.axis(axis) for axis in axes])


def _series(batch: Batch) -> tuple[Array, int]:
    """A batched x, flattened if the call flattens it, and the axis that the call works along."""
    before, length, after = shapes.around(batch.shape("x"), batch.options["axis"])
    return batch.inputs["x"].reshape((batch.size, *before, length, *after)), len(before) + 1


def along_axis(batch: Batch) -> Arrays:
    x, axis = _series(batch)
    return batch.run(batch.inputs | {"x": x}, axis=axis)


def take(batch: Batch) -> Arrays:
    if "indices" not in batch.batched:
        return along_axis(batch)
    before, _, after = shapes.around(batch.shape("x"), batch.options["axis"])
    if "x" not in batch.batched:
        (taken,) = batch.run(batch.inputs)
        return (batch.views.moveaxis(taken, len(before), 0),)
    x, axis = _series(batch)
    each = batch.shape("indices")
    in_a_row = (batch.size, *[1] * len(before), math.prod(each), *[1] * len(after))
    taken = run("take_along_axis", x, batch.inputs["indices"].reshape(in_a_row), axis=axis)
    return (taken.reshape((batch.size, *before, *each, *after)),)


def indexed_along_axis(batch: Batch) -> Arrays:
    """The indices may stay as one for the whole batch."""
    return batch.run(batch.aligned("x", "values"), axis=batch.axis(batch.options["axis"]))
