"""Shape rules for tracers. They check nothing, and use only arithmetic that symbolic sizes have."""

import math
from collections.abc import Sequence
from typing import Any

from warpfuse.declaration import Shape


def broadcast(*shapes: Shape | None) -> Shape:
    given = [shape for shape in shapes if shape is not None]
    sizes: list[Any] = [1] * max(len(shape) for shape in given)
    for shape in given:
        for axis in range(-len(shape), 0):
            if not (isinstance(shape[axis], int) and shape[axis] == 1):
                sizes[axis] = shape[axis]
    return sizes


def reduced(shape: Shape, axes: Sequence[int] | None, keepdims: bool) -> Shape:
    rank = len(shape)
    gone = range(rank) if axes is None or rank == 0 else [axis % rank for axis in axes]
    return [1 if i in gone else size for i, size in enumerate(shape) if keepdims or i not in gone]


def around(shape: Shape, axis: int | None) -> tuple[Shape, Any, Shape]:
    """The sizes before `axis`, its own, and those after. None flattens."""
    if axis is None or not shape:
        return [], math.prod(shape), []
    axis %= len(shape)
    return shape[:axis], shape[axis], shape[axis + 1 :]
