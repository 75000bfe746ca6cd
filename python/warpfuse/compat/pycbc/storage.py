"""The back-end functions that allocate, move and read PyCBC's data.

Those that have no array to learn the device from take ``device=``. It defaults to the entered
Scheme's device, and to "cpu" outside one.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .devices import array_module, is_on_gpu, to_host, unwrap
from .scheme import active_device

# PyCBC's FFTW plans and SIMD code expect fresh arrays to start on a multiple of 32 bytes.
_HOST_ALIGNMENT = 64


def _module(device: str | None) -> Any:
    return array_module(active_device() if device is None else device)


def _allocate(allocator: str, length: int, dtype: DTypeLike, device: str | None) -> Any:
    length = int(length)  # PyCBC's callers pass floats such as duration * sample_rate.
    if length < 0:
        raise ValueError(f"{allocator}: length must not be negative, got {length}")
    module = _module(device)
    allocate = getattr(module, allocator)
    if module is not np:
        return allocate(length, dtype)
    size = length * np.dtype(dtype).itemsize
    padded = allocate(size + _HOST_ALIGNMENT, np.uint8)
    return padded[-padded.ctypes.data % _HOST_ALIGNMENT :][:size].view(dtype)


def zeros(length: int, dtype: DTypeLike = np.float64, *, device: str | None = None) -> Any:
    """A bare array of zeros."""
    return _allocate("zeros", length, dtype, device)


def empty(length: int, dtype: DTypeLike = np.float64, *, device: str | None = None) -> Any:
    """A bare, uninitialised array."""
    return _allocate("empty", length, dtype, device)


def clear(self: Any) -> None:
    """Set every element to zero."""
    self._data.fill(0)


def ptr(self: Any) -> int:
    """The address of the first element."""
    data = self._data
    return int(data.data.ptr if is_on_gpu(data) else data.ctypes.data)


def numpy(self: Any) -> Any:
    """The data as a NumPy array: itself on the CPU, a copy from the GPU."""
    return to_host(self._data)


def _getvalue(self: Any, index: Any) -> Any:
    """``self[index]``: a Python number, or a NumPy array if the index is a list or a mask."""
    if isinstance(index, int | np.integer):
        value = self._data[int(index)]
    else:
        # On the host, because CuPy wraps an index that is out of range where NumPy raises.
        value = numpy(self)[to_host(unwrap(index))]
    return value.item() if value.ndim == 0 else to_host(value)


def _copy(self: Any, self_ref: Any, other_ref: Any) -> None:
    """Write the bare array ``other_ref`` into ``self_ref``, a bare view of ``self``."""
    # CuPy may assign with a plain memcpy, which is undefined for shifted views of one array.
    if (
        is_on_gpu(other_ref)
        and other_ref.data.ptr != self_ref.data.ptr
        and array_module("cuda").may_share_memory(self_ref, other_ref)
    ):
        other_ref = other_ref.copy()
    self_ref[...] = other_ref


def _copy_base_array(array: Any) -> Any:
    """A copy of a bare array, on the same device."""
    return array.copy()


def _to_device(array: Any, *, device: str | None = None) -> Any:
    """A bare array on the device; the same one if it is there already."""
    module = _module(device)
    return module.asarray(to_host(array) if module is np else array)


def _scheme_matches_base_array(array: object, *, device: str | None = None) -> bool:
    """Whether PyCBC can wrap this bare array without moving it."""
    return isinstance(array, _module(device).ndarray)
