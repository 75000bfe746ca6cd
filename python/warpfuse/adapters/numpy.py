"""NumPy arrays, on the CPU."""

import numpy as np

from warpfuse.adapters.eager import EagerAdapter, numpy_dtype_named
from warpfuse.arrays import Array


def _unwrap(argument: str, array: Array) -> Array:
    """A subclass as a plain array, and a scalar as a read-only 0-d one."""
    if isinstance(array, np.ma.MaskedArray):
        raise TypeError(
            f"{argument} is a masked array, whose mask would be ignored; "
            "expected a plain one, such as its filled()"
        )
    if isinstance(array, np.generic):
        return np.broadcast_to(array, ())
    return np.asarray(array) if isinstance(array, np.ndarray) else array


_ADAPTER = EagerAdapter(
    name="NumPy",
    array_types=(np.ndarray, np.generic),
    dtype_named=numpy_dtype_named,
    empty=lambda _like, shape, _strides, dtype: np.empty(shape, dtype),
    copy=np.copyto,
    plain_type=np.ndarray,
    unwrap=_unwrap,
)
call = _ADAPTER.call
native_view = _ADAPTER.native_view
