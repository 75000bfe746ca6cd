"""CuPy arrays, on CuPy's current stream and memory pool."""

from typing import Any

import cupy

from warpfuse.adapters.eager import EagerAdapter, numpy_dtype_named
from warpfuse.arrays import Array, Shape


def _empty(like: Array, shape: Shape, _strides: Shape, dtype: Any) -> Array:
    with like.device:
        return cupy.empty(shape, dtype)


def _copy(target: Array, source: Array) -> None:
    def as_bytes(array: Array) -> Array:
        shape = (*array.shape, array.itemsize)
        return cupy.ndarray(shape, cupy.uint8, array.data, (*array.strides, 1))

    # CuPy's own kernels fault on misaligned elements.
    with target.device:
        as_bytes(target)[...] = as_bytes(source)


_ADAPTER = EagerAdapter(
    name="CuPy",
    array_types=cupy.ndarray,
    dtype_named=numpy_dtype_named,
    empty=_empty,
    copy=_copy,
    stream=lambda device: cupy.cuda.get_current_stream(device).ptr,
    layout=lambda array: (array.data.ptr, array.data.device_id, array.shape, array.strides),
)
call = _ADAPTER.call
native_view = _ADAPTER.native_view
