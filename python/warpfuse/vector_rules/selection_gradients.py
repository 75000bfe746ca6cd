"""Gradients of the operators that pick elements: each scatters its own back to where they were."""

import math

from warpfuse import shapes
from warpfuse.arrays import Array, Shape
from warpfuse.declaration import run
from warpfuse.rules import Backward, Gradient


def _scattered(grad: Array, indices: Array, outer: Shape, length: int) -> Array:
    """`grad` is seen as [outer[0], picks, outer[1]], and the result is [outer[0], length, ...]."""
    picks = grad.reshape((outer[0], indices.shape[1], outer[1]))
    return run("scatter_add", picks, indices, length=length, axis=1)


def _around_axis(call: Backward) -> tuple[Shape, int]:
    before, length, after = shapes.around(call.shapes["x"], call.options["axis"])
    return (math.prod(before), math.prod(after)), length


def _take(call: Backward) -> dict[str, Array]:
    indices = call.saved["indices"]
    in_a_row = indices.reshape((1, math.prod(indices.shape), 1))
    return {"x": _scattered(call.grads[0], in_a_row, *_around_axis(call)).reshape(call.shapes["x"])}


def _threshold_and_cluster(call: Backward) -> dict[str, Array]:
    """The index of an unused slot, -1, names an extra element that is then dropped."""
    outer, length = _around_axis(call)
    _, windows, _ = shapes.around(call.grads[0].shape, call.options["axis"])
    indices = call.saved["indices"].reshape((outer[0], windows, outer[1]))
    padded = _scattered(call.grads[0], indices, outer, length + 1)
    return {"x": padded[:, :length].reshape(call.shapes["x"])}


class _Peaks:
    """Sees x as [before, searched, after], with the searched axes gathered at the first of them."""

    def __init__(self, call: Backward) -> None:
        self.views = call.views
        shape = call.shapes["x"]
        self.axes = shapes.listed_axes(call.options["axis"], len(shape))
        first = self.axes[0] if self.axes else 0
        self.gathered_axes = list(range(first, first + len(self.axes)))
        searched = [shape[axis] for axis in self.axes]
        after = [shape[axis] for axis in range(first, len(shape)) if axis not in self.axes]
        self.gathered_shape = (*shape[:first], *searched, *after)
        self.outer = (math.prod(shape[:first]), math.prod(after))
        self.length = math.prod(searched)

    def column(self, result: Array) -> Array:
        return result.reshape((self.outer[0], 1, self.outer[1]))

    def picked(self, x: Array, index: Array) -> Array:
        gathered = self.views.moveaxis(x, self.axes, self.gathered_axes)
        series = gathered.reshape((self.outer[0], self.length, self.outer[1]))
        return run("take_along_axis", series, self.column(index), axis=1)

    def placed(self, grad: Array, index: Array) -> dict[str, Array]:
        series = _scattered(grad, self.column(index), self.outer, self.length)
        gathered = series.reshape(self.gathered_shape)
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
