"""Gradients of the operators that pick elements: each scatters its own back to where they were."""

import math

from warpfuse import shapes
from warpfuse.arrays import Array
from warpfuse.declaration import run
from warpfuse.rules import Backward, Gradient


def _take(call: Backward) -> dict[str, Array]:
    before, length, after = shapes.around(call.shapes["x"], call.options["axis"])
    indices, reshape = call.saved["indices"], call.views.reshape
    count = math.prod(indices.shape)
    picks = reshape(call.grads[0], (*before, count, *after))
    in_a_row = reshape(indices, (*[1] * len(before), count, *[1] * len(after)))
    series = run("scatter_add", picks, in_a_row, length=length, axis=len(before))
    return {"x": reshape(series, call.shapes["x"])}


def _threshold_and_cluster(call: Backward) -> dict[str, Array]:
    """The index of an unused slot, -1, names an extra element that is then dropped."""
    before, length, _ = shapes.around(call.shapes["x"], call.options["axis"])
    axis = len(before)
    padded = run("scatter_add", call.grads[0], call.saved["indices"], length=length + 1, axis=axis)
    used = padded[(*[slice(None)] * axis, slice(length))]
    return {"x": call.views.reshape(used, call.shapes["x"])}


class _Peaks:
    """Sees x as [*before, searched, *after], with the searched axes joined at the first of them.

    The other axes stay apart, so that those of a sharded array stay sharded.
    """

    def __init__(self, call: Backward) -> None:
        self.views = call.views
        shape = call.shapes["x"]
        self.axes = shapes.listed_axes(call.options["axis"], len(shape))
        self.first = first = self.axes[0] if self.axes else 0
        self.gathered_axes = list(range(first, first + len(self.axes)))
        self.searched = [shape[axis] for axis in self.axes]
        self.before = shape[:first]
        self.after = [shape[axis] for axis in range(first, len(shape)) if axis not in self.axes]
        self.length = math.prod(self.searched)

    def _seen(self, array: Array, *searched: int) -> Array:
        return self.views.reshape(array, (*self.before, *searched, *self.after))

    def column(self, result: Array) -> Array:
        return self._seen(result, 1)

    def picked(self, x: Array, index: Array) -> Array:
        series = self._seen(self.views.moveaxis(x, self.axes, self.gathered_axes), self.length)
        return run("take_along_axis", series, self.column(index), axis=self.first)

    def placed(self, grad: Array, index: Array) -> dict[str, Array]:
        picks = self.column(grad), self.column(index)
        series = run("scatter_add", *picks, length=self.length, axis=self.first)
        gathered = self._seen(series, *self.searched)
        return {"x": self.views.moveaxis(gathered, self.gathered_axes, self.axes)}


def _searching_again(operator: str) -> Gradient:
    """The forward call, which is faster without an index, gave none."""

    def rule(call: Backward) -> dict[str, Array]:
        _, index = run(operator, call.saved["x"], **call.options)
        return _Peaks(call).placed(call.grads[0], index)

    return Gradient(rule, saves={"x": ("x",)})


def _abs_max_loc(call: Backward) -> dict[str, Array]:
    peaks, index = _Peaks(call), call.saved["index"]
    signs = run("sign", peaks.picked(call.saved["x"], index))
    return peaks.placed(run("correlate", peaks.column(call.grads[0]), signs), index)


def _take_along_axis(call: Backward) -> dict[str, Array]:
    axis = call.options["axis"]
    length = call.shapes["x"][axis]
    return {"x": run("scatter_add", call.grads[0], call.saved["indices"], length=length, axis=axis)}


def _scatter_add(call: Backward) -> dict[str, Array]:
    axis = call.options["axis"]
    return {"values": run("take_along_axis", call.grads[0], call.saved["indices"], axis=axis)}


MIN = _searching_again("min_loc")
MAX = _searching_again("max_loc")
LOCATED_PEAK = Gradient(
    lambda call: _Peaks(call).placed(call.grads[0], call.saved["index"]), saves={"x": ("index",)}
)
ABS_MAX_LOC = Gradient(_abs_max_loc, saves={"x": ("x", "index")})
TAKE = Gradient(_take, saves={"x": ("indices",)})
TAKE_ALONG_AXIS = Gradient(_take_along_axis, saves={"x": ("indices",)})
SCATTER_ADD = Gradient(_scatter_add, saves={"values": ("indices",)})
THRESHOLD_AND_CLUSTER = Gradient(_threshold_and_cluster, saves={"x": ("indices",)})
