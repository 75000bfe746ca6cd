"""What the declarations may assume of any framework's arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from warpfuse import _native

Array: TypeAlias = Any
"""A NumPy, PyTorch, CuPy or JAX array."""

Shape: TypeAlias = Sequence[Any]
"""Sizes are integers, or a tracer's symbols."""

Arrays: TypeAlias = tuple[Array, ...]
Options: TypeAlias = tuple[Any, ...]

SIXTEEN_BIT = ("float16", "bfloat16")


@dataclass(frozen=True)
class Views:
    """What frameworks spell differently. All have `reshape`, `conj()`, `real` and slices."""

    broadcast_to: Callable[[Array, Shape], Array]
    moveaxis: Callable[[Array, Any, Any], Array]
    astype: Callable[[Array, str], Array]
    constant: Callable[[Array, Any, str], Array]
    """Makes a 0-d array on the device of its first argument, given value and dtype."""
    stack: Callable[[Sequence[Array]], Array]
    is_column_major: Callable[[Array], bool] = lambda _: False
    """Whether the last axis but one, and not the last, has a unit stride."""
    reshape: Callable[[Array, Shape], Array] = lambda array, shape: array.reshape(shape)
    """For gradients: a sharded array's own may refuse to join or cut axes, or if it is empty."""


def checked_shape(operator: str, argument: str, array: Array) -> tuple[int, ...]:
    """For a function that looks at a shape before an operator has seen the argument."""
    if not hasattr(array, "shape"):
        raise TypeError(f"{operator}: {argument} is a {type(array).__name__}; expected an array")
    return tuple(array.shape)


def dtype_name(dtype: Any) -> str | None:
    """NumPy's name for any framework's dtype. The operator refuses a name that it does not know."""
    if dtype is None:
        return None
    text = str(dtype)
    if text.startswith("torch.") or text in _native.dtype_names:
        return text.removeprefix("torch.")
    try:
        return str(np.dtype(dtype).name)
    except (TypeError, ValueError):
        return text


@cache
def _name_of(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def dtype_of(array: Array) -> str:
    return _name_of(array.dtype)


def is_complex(dtype: str) -> bool:
    return dtype.startswith("complex")


def is_differentiable(dtype: str) -> bool:
    return dtype.startswith(("float", "bfloat", "complex"))
