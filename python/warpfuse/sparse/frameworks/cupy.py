"""Matrices of CuPy arrays."""

from typing import Any

import cupy
import numpy as np

from warpfuse.arrays import Array
from warpfuse.sparse.frameworks import Framework


class _CuPy(Framework):
    name = "CuPy"

    def is_capturing(self, array: Array) -> bool:
        with array.device:
            stream = cupy.cuda.get_current_stream()
            # The null stream is never captured, and asking it fails while another one is.
            return bool(stream.ptr and stream.is_capturing())

    def finish(self, array: Array) -> None:
        with array.device:
            cupy.cuda.get_current_stream().synchronize()

    def zeros(self, like: Array) -> Array:
        with like.device:
            return cupy.broadcast_to(cupy.zeros((), like.dtype), like.shape)

    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        return np.asarray(array.get())

    def from_host(self, array: np.ndarray[Any, Any], like: Array) -> Array:
        with like.device:
            copy = cupy.empty(array.shape, array.dtype)
            copy.set(np.ascontiguousarray(array))
        # The copy is asynchronous, and the host's array may be a temporary.
        self.finish(copy)
        return copy

    def moved(self, array: Array, like: Array) -> Array:
        return array if array.device == like.device else self.from_host(self.to_host(array), like)


FRAMEWORK = _CuPy()
