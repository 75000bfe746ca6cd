"""Each rule turns a batch of calls into one call with one more axis."""

from warpfuse import shapes
from warpfuse.arrays import Arrays
from warpfuse.rules import Batch


def elementwise(batch: Batch) -> Arrays:
    return batch.run(batch.aligned())


def reduction(batch: Batch) -> Arrays:
    axes = shapes.listed_axes(batch.options["axis"], batch.rank)
    return batch.run(batch.aligned(), axis=[batch.axis(axis) for axis in axes])
