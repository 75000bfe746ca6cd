"""The back-end functions that compute. Each is one warpfuse operator under PyCBC's conventions.

``self`` is a PyCBC array; PyCBC hands the other operands over bare. Scalars come back as Python
numbers, so on the GPU a reduction waits for its result.
"""

from typing import Any

import numpy as np

import warpfuse as wf

from .devices import array_module, is_on_gpu, to_host, unwrap


def _operand(array: Any) -> Any:
    """The bare array, with uint32 widened: PyCBC allows that dtype and the operators do not."""
    data = unwrap(array)
    return data.astype(np.int64) if data.dtype == np.uint32 else data


def _reduce_in_double(operator: Any, *arrays: Any) -> Any:
    operands = [_operand(array) for array in arrays]
    is_complex = any(operand.dtype.kind == "c" for operand in operands)
    return operator(*operands, axis=None, dtype=np.complex128 if is_complex else np.float64).item()


def inner(self: Any, other: Any) -> Any:
    """The sum of conj(self) * other, in double precision."""
    return _reduce_in_double(wf.inner, self, other)


def weighted_inner(self: Any, other: Any, weight: Any) -> Any:
    """The sum of conj(self) * other / weight, in double precision."""
    if weight is None:
        return inner(self, other)
    return _reduce_in_double(wf.weighted_inner, self, other, weight)


def sum(self: Any) -> Any:
    """The sum of the elements, in double precision."""
    return _reduce_in_double(wf.sum, self)


def vdot(self: Any, other: Any) -> Any:
    """The sum of conj(self) * other, in the operands' precision."""
    return wf.vdot(_operand(self), _operand(other), axis=None).item()


def dot(self: Any, other: Any) -> Any:
    """The sum of self * other, in the operands' precision."""
    return wf.dot(_operand(self), _operand(other)).item()


def cumsum(self: Any) -> Any:
    """The running sum, as a bare array."""
    return wf.cumsum(_operand(self), axis=None)


def squared_norm(self: Any) -> Any:
    """Each element's squared magnitude, as a bare array."""
    return wf.squared_norm(_operand(self))


def max(self: Any) -> Any:
    """The largest element."""
    return wf.max(_operand(self), axis=None).item()


def min(self: Any) -> Any:
    """The smallest element."""
    return wf.min(_operand(self), axis=None).item()


def max_loc(self: Any) -> tuple[Any, int]:
    """The largest element and its first index."""
    value, index = wf.max_loc(_operand(self), axis=None)
    return value.item(), int(index)


def abs_max_loc(self: Any) -> tuple[Any, int]:
    """The largest magnitude and its first index."""
    magnitude, index = wf.abs_max_loc(_operand(self), axis=None)
    return magnitude.item(), int(index)


def abs_arg_max(self: Any) -> int:
    """The first index of the largest magnitude."""
    return int(wf.abs_max_loc(_operand(self), axis=None)[1])


def multiply_and_add(self: Any, other: Any, mult_fac: Any) -> Any:
    """self += mult_fac * other, in place. Returns self's bare array."""
    return wf.multiply_and_add(self._data, _operand(other), unwrap(mult_fac))


def take(self: Any, indices: Any) -> Any:
    """The elements at ``indices`` (a list, or a NumPy, CuPy or PyCBC array), as a bare array."""
    data = self._data
    indices = _indices_for(data, unwrap(indices))
    if data.dtype == np.uint32:  # A gather only moves bits.
        return wf.take(data.view(np.int32), indices, axis=None).view(np.uint32)
    return wf.take(data, indices, axis=None)


def _indices_for(data: Any, indices: Any) -> Any:
    """``indices`` as int64 on ``data``'s device."""
    if not is_on_gpu(indices):
        indices = np.asarray(indices)
    if indices.dtype.kind not in "iu" and indices.size:  # An empty list arrives as float64.
        raise TypeError(f"take: indices must be integers, got {indices.dtype}")
    indices = indices.astype(np.int64, copy=False)
    if not is_on_gpu(data):
        return to_host(indices)
    if is_on_gpu(indices):
        return indices
    # The kernel cannot raise, but indices that are still on the host can be checked without a wait.
    outside = indices[(indices < -data.size) | (indices >= data.size)]
    if outside.size:
        raise IndexError(f"take: indices holds {outside[0]}, out of range for length {data.size}")
    return array_module("cuda").asarray(indices)
