"""Shape rules for tracers. They check nothing, and use only arithmetic that symbolic sizes have."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from warpfuse.arrays import Shape

Axes: TypeAlias = int | Sequence[int] | None


def is_one(size: Any) -> bool:
    """Tracers never make a symbol of a size that may broadcast."""
    return isinstance(size, int) and size == 1


def broadcast(*shapes: Shape | None) -> Shape:
    given = [shape for shape in shapes if shape is not None]
    sizes: list[Any] = [1] * max(len(shape) for shape in given)
    for shape in given:
        for axis in range(-len(shape), 0):
            if not is_one(shape[axis]):
                sizes[axis] = shape[axis]
    return sizes


def broadcast_axes(shape: Shape, whole: Shape) -> list[int]:
    """The axes of `whole` along which an array of this shape is repeated."""
    padded = [*[1] * (len(whole) - len(shape)), *shape]
    return [axis for axis, size in enumerate(padded) if is_one(size) and not is_one(whole[axis])]


def listed_axes(axes: Axes, rank: int) -> list[int]:
    """In ascending order, counted from 0."""
    if axes is None or rank == 0:
        return list(range(rank))
    return sorted(int(axis) % rank for axis in (axes if isinstance(axes, Sequence) else [axes]))


def reduced(shape: Shape, axes: Axes, keepdims: bool) -> Shape:
    gone = listed_axes(axes, len(shape))
    return [1 if i in gone else size for i, size in enumerate(shape) if keepdims or i not in gone]


def around(shape: Shape, axis: int | None) -> tuple[Shape, Any, Shape]:
    """The sizes before `axis`, its own, and those after. None flattens."""
    if axis is None or not shape:
        return [], math.prod(shape), []
    axis %= len(shape)
    return shape[:axis], shape[axis], shape[axis + 1 :]
