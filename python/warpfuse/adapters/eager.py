"""What the frameworks with mutable arrays share: a direct call into the native module."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from warpfuse import _native
from warpfuse.arrays import Array, Shape
from warpfuse.caching import kept_property
from warpfuse.declaration import Operator

# Unbound, because at a graph break PyTorch 2.12 to 2.14 drop a native method's `self`.
_invoke, _view = _native.Operator.invoke, _native.Framework.view


@dataclass(frozen=True)
class EagerAdapter:
    """The hooks through which the native module handles one framework's arrays."""

    name: str
    array_types: type | tuple[type, ...]
    dtype_named: Callable[[str], Any]
    empty: Callable[[Array, Shape, Shape, Any], Array]
    """Makes an array on the device of its first argument, given shape, row-major strides, dtype."""
    copy: Callable[[Array, Array], object]
    """Copies its second argument into its first, however either is aligned."""
    stream: Callable[[int], int] | None = None
    """A GPU's current stream."""
    layout: Callable[[Array], tuple[int, int, Shape, Shape]] | None = None
    """Address, GPU number or -1, shape and byte strides. Without it, `__array_struct__` is read."""
    dlpack_exchange: object = None
    """DLPack's C exchange API, which replaces `stream` and `layout` at a fraction of their cost."""
    plain_type: type | None = None
    """If given, an array of any other type goes through `unwrap`, with its name for errors."""
    unwrap: Callable[[str, Array], Array] = lambda _, array: array
    lazy_signs: bool = False
    """Arrays have `is_conj()` and `is_neg()`, which no exchange protocol reports."""
    huge_pages: bool = False
    """Ask for them under large CPU results, since `empty` does not. NumPy's does."""
    scratch_on_heap: bool = True
    """On the CPU. Otherwise scratch comes from `empty` there too, which is slower."""
    memory_error: type[Exception] = MemoryError
    """Raised when the heap has no room."""

    @kept_property
    def native(self) -> _native.Framework:
        return _native.Framework(self)

    def call(
        self, op: Operator, inputs: tuple[Array, ...], options: tuple[Any, ...], out: Array
    ) -> Any:
        result = _invoke(op.native, self.native, inputs, options, out)
        if result is NotImplemented:
            result = self._call_on_stand_ins(op, inputs, options, out)
        return result if op.result_count else inputs[op.updated[0]]

    def native_view(self, operator: str, name: str, array: Array) -> _native.View:
        array = self.unwrap(f"{operator}: {name}", array)
        view = _view(self.native, array, operator, name)
        view = view or _view(self.native, self._aligned_copy(array), operator, name)
        assert view is not None
        return view

    def _call_on_stand_ins(
        self, op: Operator, inputs: tuple[Array, ...], options: tuple[Any, ...], out: Array
    ) -> Any:
        """Kernels need aligned elements in native byte order. Other arrays go through a copy."""
        op.check_arrays(inputs, out, self.array_types, self.name)
        names = (*op.input_names, "out")
        plain = [
            self.unwrap(f"{op.public_name}: {name}", x)
            for name, x in zip(names, (*inputs, out), strict=True)
        ]
        usable = [
            x
            if x is None or _view(self.native, x, op.public_name, name) is not None
            else self._aligned_copy(x)
            for name, x in zip(names, plain, strict=True)
        ]
        result = _invoke(op.native, self.native, tuple(usable[:-1]), options, usable[-1])
        for array, copy in zip(
            op.written(plain, plain[-1]), op.written(usable, usable[-1]), strict=True
        ):
            if copy is not array:
                self.copy(self._distinct(array), self._distinct(copy))
        return result if out is None else out

    def _distinct(self, array: Array) -> Array:
        """A view without the repeats along axes of stride 0."""
        strides = self.layout(array)[3] if self.layout else array.strides
        if all(strides):
            return array
        return array[(*(slice(None if stride else 1) for stride in strides), ...)]

    def _aligned_copy(self, array: Array) -> Array:
        # An axis of stride 0 stays one: to a result, that means more than saved memory.
        copy = self._row_major_copy(self._distinct(array))
        if copy.shape != array.shape:
            expand = getattr(copy, "expand", None)
            copy = expand(array.shape) if expand else np.broadcast_to(copy, array.shape)
        if isinstance(array, np.ndarray) and copy.flags.writeable != array.flags.writeable:
            copy.flags.writeable = array.flags.writeable
        return copy

    def _row_major_copy(self, array: Array) -> Array:
        dtype = array.dtype.newbyteorder("=") if isinstance(array.dtype, np.dtype) else array.dtype
        strides = tuple(math.prod(array.shape[axis + 1 :]) for axis in range(array.ndim))
        copy = self.empty(array, tuple(array.shape), strides, dtype)
        self.copy(copy, array)
        return copy


def numpy_dtype_named(name: str) -> np.dtype[Any]:
    """NumPy's dtypes, which CuPy shares."""
    if name in ("bfloat16", "float8_e4m3fn"):
        import ml_dtypes  # noqa: F401 (teaches NumPy the name, and takes seconds)
    return np.dtype(name)
