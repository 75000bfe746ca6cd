"""JAX arrays, through XLA's FFI. bindings/xla/handler.cpp is the other end."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from warpfuse import _native
from warpfuse.declaration import Array, Operator

_TARGET = "warpfuse"
_BAD_INDEX = "OUT_OF_RANGE: "

for _platform, _handler in _native.xla_handlers().items():
    jax.ffi.register_ffi_target(_TARGET, _handler, platform=_platform)


def _scalar_attribute(value: complex) -> Any:
    if isinstance(value, complex):
        return np.array([value.real, value.imag])
    return (
        np.int64(value)
        if isinstance(value, int) and -(2**63) <= value < 2**63
        else np.float64(value)
    )


_TO_ATTRIBUTE: dict[str, Callable[[Any], Any]] = {
    "flag": bool,
    "integer": lambda value: np.int64(operator.index(value)),
    "real": np.float64,
    "scalar": _scalar_attribute,
    "axis": lambda value: np.int64(operator.index(value)),
    "axes": lambda value: np.array(value, np.int64, ndmin=1),
    "dtype": str,
    "shape": lambda value: np.array(value, np.int64),
    "text": str,
}


def call(op: Operator, inputs: tuple[Array, ...], options: tuple[Any, ...], out: Array) -> Any:
    if out is not None:
        raise TypeError(f"{op.name}: out is given, but JAX arrays are immutable; use the result")
    op.check_arrays(inputs, None, jax.Array, "JAX")
    try:
        outputs = _bind(op, inputs, options)
        if op.checks_values and _is_checked_now(outputs[0]):
            jax.block_until_ready(outputs)
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not str(error).startswith(_BAD_INDEX):
            raise
        raise IndexError(str(error).removeprefix(_BAD_INDEX)) from None
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _is_checked_now(result: Array) -> bool:
    """Whether we are outside `jit` and the back end checks the data, so waiting can raise."""
    if isinstance(result, jax.core.Tracer):
        return False
    return _native.checks_device_values() or all(d.platform == "cpu" for d in result.devices())


def _bind(op: Operator, inputs: tuple[Array, ...], options: tuple[Any, ...]) -> list[Array]:
    described, scratch_bytes = op.native.describe(
        tuple(None if x is None else (x.dtype.name, x.shape) for x in inputs), options
    )

    given = [i for i, x in enumerate(inputs) if x is not None]
    results = [
        jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype))
        for dtype, shape in described
    ]
    aliases = {given.index(i): len(results) + n for n, i in enumerate(op.updated)}
    results += [jax.ShapeDtypeStruct(inputs[i].shape, inputs[i].dtype) for i in op.updated]
    results.append(jax.ShapeDtypeStruct((scratch_bytes,), np.uint8))
    attributes = {
        name: _TO_ATTRIBUTE[kind](value)
        for (name, kind), value in zip(op.options, options, strict=True)
        if value is not None or kind == "flag"
    }

    *outputs, _ = jax.ffi.ffi_call(
        _TARGET, results, vmap_method="sequential", input_output_aliases=aliases
    )(
        *(inputs[i] for i in given),
        operator=op.name,
        given=np.uint64(sum(1 << i for i in given)),
        narrow=not jax.config.jax_enable_x64,
        **attributes,
    )
    return list(outputs)
