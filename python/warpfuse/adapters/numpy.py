"""NumPy arrays, on the CPU."""

from typing import Any

import numpy as np

from warpfuse.adapters.eager import EagerAdapter, numpy_dtypes
from warpfuse.declaration import Array, Operator

_ADAPTER = EagerAdapter(
    name="NumPy",
    array_types=np.ndarray,
    dtypes=numpy_dtypes(),
    empty=lambda _like, shape, _strides, dtype: np.empty(shape, dtype),
    copy=np.copyto,
)


def _plain(op: Operator, name: str, array: Array) -> Array:
    """A scalar as a read-only 0-d array; anything else as it is."""
    if isinstance(array, np.ma.MaskedArray):
        raise TypeError(
            f"{op.name}: {name} is a masked array, whose mask would be ignored; "
            "expected a plain one, such as its filled()"
        )
    return np.broadcast_to(array, ()) if isinstance(array, np.generic) else array


def call(op: Operator, inputs: tuple[Array, ...], options: tuple[Any, ...], out: Array) -> Any:
    for array in (*inputs, out):
        if type(array) is not np.ndarray and array is not None:
            inputs = tuple(
                _plain(op, name, x) for (name, _), x in zip(op.inputs, inputs, strict=True)
            )
            out = _plain(op, "out", out)
            break
    return _ADAPTER.call(op, inputs, options, out)
