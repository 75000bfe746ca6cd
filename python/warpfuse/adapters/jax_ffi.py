"""A call as an XLA custom call. bindings/xla/handler.cpp is the other end."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from warpfuse import _native
from warpfuse.arrays import Array, Arrays, Options
from warpfuse.declaration import Operator

_TARGET = "warpfuse"

for _platform, _handler in _native.xla_handlers().items():
    jax.ffi.register_ffi_target(_TARGET, _handler, platform=_platform)


def _integers(value: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, value if isinstance(value, (tuple, list)) else (value,)))


def _number(value: Any) -> complex:
    is_exact = isinstance(value, int) and -(2**63) <= value < 2**63
    return int(value) if is_exact else value if isinstance(value, complex) else float(value)


# Equal options must hash alike, whatever types they came as.
_TO_PLAIN: dict[str, Callable[[Any], Any]] = {
    "flag": bool,
    "integer": operator.index,
    "real": float,
    "optional_real": float,
    "scalar": _number,
    "axis": operator.index,
    "axes": _integers,
    "dtype": str,
    "shape": _integers,
    "text": str,
}

_TO_ATTRIBUTE: dict[type, Callable[[Any], Any]] = {
    bool: bool,
    int: np.int64,
    float: np.float64,
    complex: lambda value: np.array([value.real, value.imag]),
    tuple: lambda value: np.array(value, np.int64),
    str: str,
}


def describe(op: Operator, inputs: Sequence[Any], options: Options) -> tuple[list[Any], int]:
    """Checks a call. Gives the types of its results, updated inputs last, and its scratch."""
    described, scratch_bytes = op.native.describe(
        tuple(None if x is None else (x.dtype.name, x.shape) for x in inputs), options
    )
    described += [(inputs[i].dtype, inputs[i].shape) for i in op.updated]
    results = [
        jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype))
        for dtype, shape in described
    ]
    return results, scratch_bytes


@dataclass(frozen=True)
class CustomCall:
    """The static part of a call. Its operands are the inputs that are given."""

    op: Operator
    given: tuple[int, ...]
    options: Options

    @classmethod
    def of(cls, op: Operator, inputs: Arrays, options: Options) -> "CustomCall":
        """The options have passed the operator's checks."""
        plain = tuple(
            None if value is None and kind != "flag" else _TO_PLAIN[kind](value)
            for (_, kind), value in zip(op.options, options, strict=True)
        )
        return cls(op, tuple(i for i, x in enumerate(inputs) if x is not None), plain)

    def __repr__(self) -> str:
        return f"{self.op.name}{self.options}"

    def spread(self, operands: Sequence[Any]) -> tuple[Any, ...]:
        """From one item for each operand, one for each input: None where it is absent."""
        placed = dict(zip(self.given, operands, strict=True))
        return tuple(map(placed.get, range(len(self.op.inputs))))

    def emit(self, *operands: Array) -> list[Array]:
        op = self.op
        results, scratch_bytes = describe(op, self.spread(operands), self.options)
        first_updated = len(results) - len(op.updated)
        aliases = {self.given.index(i): first_updated + n for n, i in enumerate(op.updated)}
        attributes = {
            name: _TO_ATTRIBUTE[type(value)](value)
            for name, value in zip(op.option_names, self.options, strict=True)
            if value is not None
        }
        scratch = jax.ShapeDtypeStruct((scratch_bytes,), np.uint8)
        *outputs, _ = jax.ffi.ffi_call(_TARGET, [*results, scratch], input_output_aliases=aliases)(
            *operands,
            operator=op.native_name,
            given=np.uint64(sum(1 << i for i in self.given)),
            narrow=not jax.config.jax_enable_x64,
            **attributes,
        )
        return list(outputs)
