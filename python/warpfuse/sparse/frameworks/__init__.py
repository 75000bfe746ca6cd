"""What keeping a plan, and moving a matrix, need of each framework beyond its adapter."""

import importlib
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from warpfuse import adapters
from warpfuse.arrays import Array
from warpfuse.caching import remember_for_type


class Framework:
    """The defaults are NumPy's."""

    name = "NumPy"
    traces_static_sizes = False
    """So that planning inside a trace does not make it serve fewer calls."""

    def concrete(self, array: Array) -> Array:
        """The array as `untraced` work may read it, or None if only a trace stands for it."""
        return array

    def untraced(self) -> AbstractContextManager[Any]:
        """Work in this context runs at once, and its results outlive any trace."""
        return nullcontext()

    def may_be_differentiated(self, array: Array) -> bool:
        return False

    def detached(self, array: Array) -> Array:
        return array

    def is_capturing(self, array: Array) -> bool:
        """Whether the current stream of the array's device is being captured in a CUDA graph."""
        return False

    def finish(self, array: Array) -> None:
        """Waits until any stream may read an array that the current one is writing."""

    def kept_plan(self, pattern: Any, transpose: bool) -> Array:
        return pattern.kept_plan(transpose)

    def plan_for_gradient(self, pattern: Any, transpose: bool, x: Array) -> Array:
        """A backward pass sees only arrays, so the call that it undoes must bring x's plan."""
        return self.kept_plan(pattern, transpose) if self.may_be_differentiated(x) else None

    def zeros(self, like: Array) -> Array:
        """Of the same shape, dtype and device, in the memory of one element where that can be."""
        return np.broadcast_to(np.zeros((), like.dtype), like.shape)

    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        return np.asarray(array)

    def from_host(self, array: np.ndarray[Any, Any], like: Array) -> Array:
        """A copy on the device of `like`."""
        return array.copy()

    def moved(self, array: Array, like: Array) -> Array:
        """One of this framework's arrays, on the device of `like`: itself, if it is there."""
        return array


NUMPY = Framework()

_BY_TYPE: dict[type, Framework] = {np.ndarray: NUMPY}


def framework_or_none(array: Any) -> Framework | None:
    if adapters.is_traced_by_dynamo(array):
        # Dynamo performs imports for real, but cannot follow importlib.
        from warpfuse.sparse.frameworks.torch import FRAMEWORK

        return FRAMEWORK
    found = _BY_TYPE.get(type(array))
    if found is None and (name := adapters.framework_name(array)):
        found = (
            NUMPY if name == "numpy" else importlib.import_module(f"{__name__}.{name}").FRAMEWORK
        )
        remember_for_type(_BY_TYPE, array, found)
    return found


def framework_of(operator: str, **arrays: Array) -> Framework:
    """The one that all the arrays, given by their arguments' names, must be of."""
    first = None
    for name, array in arrays.items():
        found = framework_or_none(array)
        if first is not None and found is not first:
            expected = f"{first.name} array, like {next(iter(arrays))}"
            adapters.refuse_array(operator, name, array, expected)
        if found is None:
            adapters.refuse_array(operator, name, array, adapters.ANY_ARRAY)
        first = found
    assert first is not None
    return first
