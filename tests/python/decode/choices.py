"""Random choices from a seed. Hypothesis's own would seldom combine so many options."""

import numpy as np

from support.layouts import PACKED, Layout


def one_of(rng, *choices):
    return choices[rng.integers(len(choices))]


def sometimes(rng, chance=0.3):
    return bool(rng.random() < chance)


def any_layout(rng, writable=False):
    if sometimes(rng, 0.4):
        return one_of(rng, PACKED, PACKED, Layout(offset=int(rng.integers(1, 4))))
    return Layout(
        order=one_of(rng, (), tuple(rng.permutation(5).tolist())),
        steps=tuple(one_of(rng, 1, 1, -1, 2, -3) for _ in range(rng.integers(5))),
        padding=one_of(rng, 0, 1, 4),
        offset=int(rng.integers(4)),
        read_only=not writable and sometimes(rng),
        negated=sometimes(rng),
    )


def aligned_layout(rng):
    """Whole keys stay contiguous and aligned, as the fast loads need."""
    return Layout(
        order=one_of(rng, (), (0, 2, 1), (2, 0, 1), (1, 0, 2)),
        steps=one_of(rng, (), (), (2, 1), (-1, 1), (-1, -1, 1, 1)),
        padding=one_of(rng, 0, 0, 16),
        negated=sometimes(rng, 0.2),
    )


def broadcast_shape(rng, shape):
    kept = shape[rng.integers(len(shape) + 1) :] if sometimes(rng) else shape
    return tuple(one_of(rng, size, size, 1) for size in kept)


def expanded(rng, values):
    """The same shape, with some axes of stride 0."""
    part = tuple(slice(one_of(rng, None, None, 1)) for _ in values.shape)
    return np.broadcast_to(values[(*part, ...)], values.shape)
