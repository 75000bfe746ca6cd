"""Laying values out in a back end's memory, with poison all round them.

An output that is not fully written still shows poison; a read outside an input picks poison up;
and a write outside an output is found when it is read back.
"""

from dataclasses import dataclass

import numpy as np

from support.dtypes import COMPLEXES, F8, INEXACT
from support.tolerances import assert_same_bits

# Also the alignment of a layout without an offset.
GUARD_BYTES = 256


@dataclass(frozen=True)
class Layout:
    """How to store an array of any rank. A back end ignores what its arrays cannot express."""

    order: tuple[int, ...] = ()  # axes from outermost in memory; those not named follow
    steps: tuple[int, ...] = ()  # slicing steps of the last axes; a negative one reverses
    padding: int = 0  # elements left after each innermost run
    offset: int = 0  # elements from an aligned address
    read_only: bool = False
    conjugated: bool = False  # lazily, as is `negated`
    negated: bool = False
    skew: int = 0  # bytes beyond the offset, which leave the elements misaligned

    def arrange(self, shape):
        """Return the strides, the place of element 0 and the extent, all in elements."""
        rank = len(shape)
        order = [axis for axis in dict.fromkeys((*self.order, *range(rank))) if axis < rank]
        steps = ((1,) * rank + self.steps)[len(self.steps) :]
        strides, start, extent = [0] * rank, self.offset, 1
        for axis in reversed(order):
            length = max(shape[axis], 1)
            strides[axis] = extent * steps[axis]
            start += max(0, -strides[axis] * (length - 1))
            extent *= length * abs(steps[axis])
            extent += self.padding if axis == order[-1] else 0
        return strides, start, self.offset + extent


PACKED = Layout()
OFFSET = Layout(offset=1)
TRANSPOSED = Layout(order=(4, 3, 2, 1, 0))
PADDED = Layout(padding=3)
STEPPED = Layout(steps=(2,))
REVERSED = Layout(steps=(-1, -1, -1))
LAZY = Layout(conjugated=True, negated=True)


def poison_byte(dtype):
    """Repeated, it makes a NaN or a very large integer."""
    return 0xFF if dtype in INEXACT else 0x7F


def poison(shape, dtype):
    """Host values for an output that must be written all over."""
    raw = np.full((*shape, dtype.itemsize), poison_byte(dtype), np.uint8)
    return raw.view(dtype).reshape(shape)


def poison_free_memory(backend, sizes):
    """For results that have no `out` to poison: allocators hand back the blocks freed last."""
    blocks = [backend.full((size,), 0xFF, np.dtype(np.uint8)) for size in sizes]
    del blocks


def aligned_bytes(count):
    raw = np.empty(count + GUARD_BYTES, np.uint8)
    return raw[-raw.ctypes.data % GUARD_BYTES :][:count]


class Placed:
    """`array` is a back end's view, in the given layout, of a poisoned buffer of its own.

    An axis of stride 0 in `values`, as np.broadcast_to makes, has stride 0 in `array` too.
    """

    def __init__(self, backend, values, layout=PACKED):
        self._backend = backend
        self._values = values
        self._layout = backend.expressible(layout)
        expanded = [stride == 0 and values.size > 0 for stride in values.strides]
        self._stored_part = (*(slice(1 if flag else None) for flag in expanded), ...)
        self._stored_shape = values[self._stored_part].shape
        self._strides, start, extent = self._layout.arrange(self._stored_shape)
        self._start = start + GUARD_BYTES // values.itemsize

        image = aligned_bytes(extent * values.itemsize + 2 * GUARD_BYTES)
        image.fill(poison_byte(values.dtype))
        self._stored_in(image)[...] = self._apply_lazy_flags(values[self._stored_part])
        self.buffer = backend.upload(image)

        strides = [0 if flag else s for flag, s in zip(expanded, self._strides, strict=True)]
        skewed = self.buffer[self._layout.skew :] if self._layout.skew else self.buffer
        view = backend.view(skewed, values.dtype, values.shape, strides, self._start)
        self.array = backend.flagged(view, self._layout)

    @classmethod
    def output(cls, backend, shape, dtype, layout=PACKED):
        """An array that holds only poison."""
        return cls(backend, poison(shape, dtype), layout)

    def read(self):
        """The values now held, after checking that nothing round them was written."""
        image = self._backend.read(self.buffer)
        stored = self._stored_in(image)
        values = self._apply_lazy_flags(stored.copy())
        stored[...] = poison((), stored.dtype)
        byte = poison_byte(stored.dtype)
        intact = image.min() == image.max() == byte
        assert intact, f"bytes {np.flatnonzero(image != byte)}, outside the array, were written"
        return np.broadcast_to(values, self._values.shape)

    def assert_unchanged(self):
        assert_same_bits(self.read(), self._values, "an array that must not be written")

    def _stored_in(self, image):
        dtype = self._values.dtype
        strides = [stride * dtype.itemsize for stride in self._strides]
        first = self._start * dtype.itemsize + self._layout.skew
        return np.ndarray(self._stored_shape, dtype, image, first, strides)

    def _apply_lazy_flags(self, values):
        """Turn values into what memory holds for them, or back."""
        if self._layout.conjugated and values.dtype in COMPLEXES:
            values = np.conj(values)
        if self._layout.negated and values.dtype in (*INEXACT, F8):
            values = np.negative(values)
        return values


def place_each(backend, arrays, layouts=PACKED):
    """Put named arrays on a back end, in one layout or in one for each that is named."""
    if not isinstance(layouts, dict):
        layouts = dict.fromkeys(arrays, layouts)
    return {
        name: Placed(backend, values, layouts.get(name, PACKED)) for name, values in arrays.items()
    }


def overwrite(inputs, sources):
    """Copy Placed arrays, by name, on the current stream and without waiting."""
    for name, placed in inputs.items():
        placed.buffer[...] = sources[name].buffer
