"""Taking over the arrays that the library makes for itself: results, plans and scratch."""

import contextlib
import importlib
import math

import numpy as np

from support.backends import CuPyBackend, TorchBackend
from support.layouts import poison_byte

GUARD_BYTES = 1024
U8 = np.dtype(np.uint8)


def _adapter_of(backend):
    if isinstance(backend, TorchBackend):
        return importlib.import_module("warpfuse.adapters.torch_eager").ADAPTER
    name = "cupy" if isinstance(backend, CuPyBackend) else "numpy"
    return importlib.import_module(f"warpfuse.adapters.{name}")._ADAPTER


@contextlib.contextmanager
def allocating_with(backend, empty):
    """Replaces the adapter's `empty`, which then serves the CPU's scratch too."""
    fields = vars(_adapter_of(backend))
    before = dict(fields)
    fields.update(empty=empty, scratch_on_heap=False)
    fields.pop("native", None)  # it has read the old hooks
    try:
        yield
    finally:
        fields.clear()
        fields.update(before)


class Guarded:
    """An `empty` whose arrays hold poison, and lie between two bands of it."""

    def __init__(self, backend):
        self._backend = backend
        self._made = []

    def __call__(self, _like, shape, strides, own_dtype):
        dtype = np.dtype(str(own_dtype).removeprefix("torch."))
        size = math.prod(shape) * dtype.itemsize
        # Scratch comes as bytes, and mostly holds floats.
        byte = 0xFF if dtype == U8 else poison_byte(dtype)
        buffer = self._backend.full((size + 2 * GUARD_BYTES,), byte, U8)
        self._made.append((f"{dtype}{list(shape)}", buffer, byte))
        return self._backend.view(buffer, dtype, shape, strides, GUARD_BYTES // dtype.itemsize)

    def assert_intact(self):
        for place, (array, buffer, byte) in enumerate(self._made):
            for side, band in (("before", buffer[:GUARD_BYTES]), ("after", buffer[-GUARD_BYTES:])):
                spoilt = np.flatnonzero(self._backend.read(band) != byte)
                assert not len(spoilt), (
                    f"bytes {spoilt} of the band {side} allocation {place}, {array}, were written"
                )
