"""Each rule takes the inputs' shapes and then the options, and lists the results' shapes."""

from typing import Any

from warpfuse import shapes
from warpfuse.arrays import Shape
from warpfuse.shapes import Axes


def elementwise(*operands: Shape) -> list[Shape]:
    return [shapes.broadcast(*operands)]


def total(*arguments: Any) -> list[Shape]:
    *operands, axes, _, keepdims = arguments
    return [shapes.reduced(shapes.broadcast(*operands), axes, keepdims)]


def peak(x: Shape, axes: Axes, keepdims: bool) -> list[Shape]:
    return [shapes.reduced(x, axes, keepdims)]


def located_peak(*arguments: Any) -> list[Shape]:
    return 2 * peak(*arguments)


def _replaced(x: Shape, axis: int | None, sizes: Shape) -> Shape:
    before, _, after = shapes.around(x, axis)
    return [*before, *sizes, *after]


def scan(x: Shape, axis: int | None, _: str | None) -> list[Shape]:
    _before, length, _after = shapes.around(x, axis)
    return [_replaced(x, axis, [length])]


def take(x: Shape, indices: Shape, axis: int | None) -> list[Shape]:
    return [_replaced(x, axis, indices)]


def take_along_axis(x: Shape, indices: Shape, axis: int) -> list[Shape]:
    return [_replaced(x, axis, [indices[axis]])]


def scatter_add(values: Shape, _: Shape, length: int, axis: int) -> list[Shape]:
    return [_replaced(values, axis, [length])]


def clusters(x: Shape, _: float, window: int, axis: int | None) -> list[Shape]:
    before, length, after = shapes.around(x, axis)
    slots = [*before, (length + window - 1) // window, *after]
    return [slots, slots, [*before, *after]]
