"""Random sizes and layouts, for calls of any size."""

import dataclasses
import math

import numpy as np

from decode.choices import expanded, one_of, sometimes
from support.layouts import PACKED, Layout


def roughly(rng, size):
    """Kernels change at powers of two and at whole vectors, so most sizes lie at or beside one."""
    match one_of(rng, "power", "power", "vectors", "any", "any"):
        case "power":
            size = 2 ** round(math.log2(size)) + one_of(rng, -1, 0, 0, 0, 1)
        case "vectors" if size >= 6:
            size = 8 * round(size / 8)
    return max(round(size), 1)


def up_to(rng, most):
    """Log-uniform."""
    return min(roughly(rng, most ** rng.random()), most)


def sides(rng, count, size, may_be_empty=False):
    """Their product is about `size`. Often one of them has most of it."""
    shares = rng.dirichlet([one_of(rng, 0.5, 2)] * count) if count else ()
    chosen = [roughly(rng, max(size, 1) ** share) for share in shares]
    if may_be_empty and count and sometimes(rng, 0.02):
        chosen[rng.integers(count)] = 0
    return tuple(chosen)


def any_shape(rng, size, may_be_empty=False):
    rank = 0 if size < 64 and sometimes(rng, 0.1) else one_of(rng, 1, 1, 2, 2, 2, 3, 3, 4, 6)
    return sides(rng, rank, size, may_be_empty)


def any_axis(rng, rank):
    rank = max(rank, 1)
    return one_of(rng, -1, int(rng.integers(-rank, rank)))


def usually(rng, shape):
    """The shape itself, or else one that broadcasts to it."""
    if not sometimes(rng, 0.25):
        return shape
    return tuple(one_of(rng, size, 1) for size in shape[rng.integers(len(shape) + 1) :])


def values(rng, generate, shape, dtype):
    """From a generator of support.data, now and then with axes of stride 0."""
    drawn = generate(rng, shape, dtype)
    return expanded(rng, drawn) if sometimes(rng, 0.1) else drawn


def any_layout(rng, rank):
    """Half are packed or nearly so, since that is where the fast paths are."""
    if sometimes(rng, 0.5):
        return one_of(rng, PACKED, PACKED, Layout(offset=one_of(rng, 1, 2, 3)), Layout(padding=8))
    steps = [one_of(rng, 1, 1, 1, -1) for _ in range(rank)]
    if rank and sometimes(rng, 0.4):
        steps[one_of(rng, -1, rng.integers(rank))] = one_of(rng, 2, -2, 3)
    swapped = (*range(rank - 2), rank - 1) if rank > 1 else ()
    return Layout(
        order=one_of(rng, (), swapped, tuple(rng.permutation(rank).tolist())),
        steps=tuple(steps),
        padding=one_of(rng, 0, 0, 1, 4),
        offset=one_of(rng, 0, 0, 1, 3),
        read_only=sometimes(rng, 0.2),
        conjugated=sometimes(rng, 0.4),
        negated=sometimes(rng, 0.15),
        skew=one_of(rng, 1, 2, 4, 8) if sometimes(rng, 0.1) else 0,
    )


def any_layouts(rng, arrays, written=()):
    """Arrays that share a layout fold into fewer axes, and the fastest kernels need all packed."""
    layouts = {name: any_layout(rng, x.ndim) for name, x in arrays.items()}
    if sometimes(rng, 0.4):
        layouts = dict.fromkeys(arrays, one_of(rng, PACKED, next(iter(layouts.values()))))
    for name in written:
        layouts[name] = dataclasses.replace(layouts[name], read_only=False)
    # Padding after each of many short runs would multiply the memory.
    for name, x in arrays.items():
        if layouts[name].arrange(x.shape)[2] > 4 * x.size + 2**16:
            layouts[name] = dataclasses.replace(layouts[name], padding=0, steps=())
    return layouts


def aligned(layouts, *names):
    """For arrays that CuPy's own kernels may meet, since those fault on misaligned elements."""
    return {
        name: dataclasses.replace(layout, skew=0) if name in names else layout
        for name, layout in layouts.items()
    }


def with_nans(rng, array):
    array[rng.random(array.shape) < 2 / (array.size + 4)] = np.nan
    return array
