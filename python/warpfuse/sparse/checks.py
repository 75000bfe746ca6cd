"""For arguments that no operator sees yet, or sees under another name."""

import operator as builtin_operators
from typing import Any

from warpfuse.arrays import Array, Shape

_VALUE_DTYPES = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")
_INDEX_DTYPES = ("int32", "int64")


def as_size(operator: str, name: str, value: Any) -> int:
    """A tracer's symbol stays one."""
    if isinstance(value, bool) or not hasattr(type(value), "__index__"):
        raise TypeError(f"{operator}: {name} is a {type(value).__name__}; expected an integer")
    is_plain = isinstance(value, int) or type(value).__name__ == "SymInt"
    size = value if is_plain else builtin_operators.index(value)
    if size < 0:
        raise ValueError(f"{operator}: {name} is {size}; expected 0 or more")
    if size >= 2**63:
        raise ValueError(f"{operator}: {name} is {size}; expected less than 2^63")
    return size


def as_shape(operator: str, shape: Any) -> tuple[int, int]:
    if not isinstance(shape, (tuple, list)):
        raise TypeError(f"{operator}: shape is a {type(shape).__name__}; expected (rows, columns)")
    if len(shape) != 2:
        raise ValueError(f"{operator}: shape is {tuple(shape)}; expected (rows, columns)")
    return as_size(operator, "shape[0]", shape[0]), as_size(operator, "shape[1]", shape[1])


def refuse_shape(operator: str, name: str, array: Array, expected: str | Shape) -> None:
    raise ValueError(f"{operator}: {name} has shape {tuple(array.shape)}; expected {expected}")


def check_rank(operator: str, rank: int, **arrays: Array) -> None:
    for name, array in arrays.items():
        if array.ndim != rank:
            refuse_shape(operator, name, array, "a vector" if rank == 1 else f"{rank} dimensions")


def dtype_text(array: Array) -> str:
    """Unlike `dtype_of`, it ignores byte order, and has no cache for Dynamo to warn of."""
    dtype = array.dtype
    return dtype.name if hasattr(dtype, "name") else str(dtype).removeprefix("torch.")


def _check_dtype(operator: str, name: str, array: Array, dtypes: tuple[str, ...]) -> None:
    if (dtype := dtype_text(array)) not in dtypes:
        expected = f"{', '.join(dtypes[:-1])} or {dtypes[-1]}"
        raise TypeError(f"{operator}: {name} is of type {dtype}; expected {expected}")


def check_indices(operator: str, **arrays: Array) -> None:
    check_rank(operator, 1, **arrays)
    for name, array in arrays.items():
        _check_dtype(operator, name, array, _INDEX_DTYPES)


def check_data(operator: str, data: Array, nnz: int, owner: str) -> None:
    """`owner` names the argument that has `nnz` entries."""
    _check_dtype(operator, "data", data, _VALUE_DTYPES)
    if data.ndim == 0 or data.shape[-1] != nnz:
        refuse_shape(operator, "data", data, f"[..., {nnz}], a value for each entry of {owner}")
