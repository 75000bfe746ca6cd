"""JAX arrays. Each call binds a primitive, which XLA runs through its FFI."""

from typing import Any

import jax

from warpfuse import _native
from warpfuse.adapters import jax_primitives
from warpfuse.arrays import Array, Arrays, Options
from warpfuse.declaration import Operator

_ERRORS = {"OUT_OF_RANGE": IndexError, "INVALID_ARGUMENT": ValueError}


def call(op: Operator, inputs: Arrays, options: Options, out: Array) -> Any:
    if out is not None:
        raise TypeError(
            f"{op.public_name}: out is given, but JAX arrays are immutable; use the result"
        )
    op.check_arrays(inputs, None, jax.Array, "JAX")
    try:
        outputs = jax_primitives.bind(op, inputs, options)
        if op.checks_values and _is_checked_now(outputs[0]):
            jax.block_until_ready(outputs)
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        status, _, message = str(error).partition(": ")
        if status not in _ERRORS:
            raise
        raise _ERRORS[status](message) from None
    return outputs if op.more_results or len(outputs) > 1 else outputs[0]


def _default_device() -> Any:
    chosen = jax.default_device.value  # a device, a platform's name or None
    return jax.devices(chosen)[0] if chosen is None or isinstance(chosen, str) else chosen


def native_view(operator: str, name: str, array: Array) -> _native.View:
    """XLA hands over row-major arrays. A tracer is taken to be on the default device."""
    device = (
        _default_device() if isinstance(array, jax.core.Tracer) else min(array.devices(), key=str)
    )
    gpu = device.local_hardware_id if device.platform == "gpu" else -1
    return _native.View.row_major(array.dtype.name, array.shape, gpu, operator, name)


def _is_checked_now(result: Array) -> bool:
    """Whether we are outside `jit` and the back end checks the data, so waiting can raise."""
    if isinstance(result, jax.core.Tracer):
        return False
    return _native.checks_device_values() or all(d.platform == "cpu" for d in result.devices())
