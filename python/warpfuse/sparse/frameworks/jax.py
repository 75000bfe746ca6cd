"""Matrices of JAX arrays. Importing this makes them pytrees."""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from warpfuse.arrays import Array
from warpfuse.sparse import pytrees
from warpfuse.sparse.frameworks import Framework


class _Jax(Framework):
    name = "JAX"
    traces_static_sizes = True

    def concrete(self, array: Array) -> Array:
        return None if isinstance(array, jax.core.Tracer) else array

    def untraced(self) -> AbstractContextManager[Any]:
        context: AbstractContextManager[Any] = jax.core.eval_context()
        return context

    def may_be_differentiated(self, array: Array) -> bool:
        """`grad` can come after `jit` has traced the call."""
        return isinstance(array, jax.core.Tracer)

    def detached(self, array: Array) -> Array:
        return jax.lax.stop_gradient(array) if isinstance(array, jax.core.Tracer) else array

    def zeros(self, like: Array) -> Array:
        return jnp.zeros_like(like)

    def from_host(self, array: np.ndarray[Any, Any], like: Array) -> Array:
        # On the CPU, JAX would take over the memory of an array that its owner may yet change.
        with self.untraced():
            return jax.device_put(array.copy(), _only_device(like))

    def moved(self, array: Array, like: Array) -> Array:
        device = _only_device(like)
        if device is None or _only_device(array) in (device, None):
            return array
        with self.untraced():
            return jax.device_put(array, device)


def _only_device(array: Array) -> Any:
    """None for a tracer or a sharded array, which JAX brings the other operands to."""
    devices = () if isinstance(array, jax.core.Tracer) else tuple(array.devices())
    return devices[0] if len(devices) == 1 else None


FRAMEWORK = _Jax()

for _node in pytrees.NODES:
    jax.tree_util.register_pytree_with_keys(
        _node.kind,
        partial(_node.flatten_with_keys, jax.tree_util.GetAttrKey),
        _node.unflatten,
        _node.flatten,
    )
