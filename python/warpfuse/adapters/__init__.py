"""One adapter for each framework, imported when its first array arrives.

An adapter holds no arithmetic and no checks of shapes or dtypes: those belong to the C++ operator.
"""

import importlib
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from warpfuse import _native
from warpfuse.caching import remember_for_type

if TYPE_CHECKING:
    from warpfuse.declaration import Operator

Call = Callable[["Operator", tuple[Any, ...], tuple[Any, ...], Any], Any]

BY_TYPE: dict[type, Call] = {}

ANY_ARRAY = "NumPy, PyTorch, CuPy or JAX array"

_ARRAY_CLASSES = (
    ("numpy", "ndarray"),
    ("numpy", "generic"),
    ("torch", "Tensor"),
    ("cupy", "ndarray"),
    ("jax", "Array"),
)

# For what a newcomer may take for an array, by the module that defines it.
_ADVICE = {
    ("warpfuse.sparse.",): "A sparse matrix multiplies only a dense array, as in A @ x",
    ("scipy.sparse.", "cupyx.scipy.sparse.", "jax.experimental.sparse."): (
        "To multiply by a sparse matrix m, use warpfuse.sparse.asmatrix(m) @ x"
    ),
    ("paddle",): "Paddle's tensors go only to warpfuse.compat.paddle, and not with other arrays",
}


def refuse_array(operator: str, name: str, array: Any, expected: str) -> NoReturn:
    kind = type(array)
    message = f"{operator}: {name} is a {kind.__name__}; expected a {expected}"
    advice = [text for modules, text in _ADVICE.items() if kind.__module__.startswith(modules)]
    raise TypeError(". ".join([message, *advice]))


def is_instance(value: Any, module: str, class_name: str) -> bool:
    """False until the module has that class: another thread may be importing it."""
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))


def is_traced_by_dynamo(array: Any) -> bool:
    """Whether `torch.compile` is tracing the caller, on this tensor.

    Code that it traces must keep out of `sys.modules`: Dynamo would go through all of that, and
    fail if another thread imported something meanwhile. It must also ask an array's type for a
    tensor's attributes, since a traced NumPy array claims them all.
    """
    if not hasattr(type(array), "__torch_dispatch__"):
        return False
    import torch

    return bool(torch.compiler.is_dynamo_compiling())


def framework_name(array: Any) -> str | None:
    """Only frameworks already imported are asked."""
    for framework, class_name in _ARRAY_CLASSES:
        if is_instance(array, framework, class_name):
            return framework
    return None


def _adapter_of(operator: str, name: str, array: Any) -> Any:
    if (framework := framework_name(array)) is None:
        refuse_array(operator, name, array, ANY_ARRAY)
    return importlib.import_module(f"{__name__}.{framework}")


def find(op: "Operator", array: Any) -> Call:
    """The `call` function of the array's adapter."""
    call: Call = _adapter_of(op.public_name, op.input_names[0], array).call
    remember_for_type(BY_TYPE, array, call)
    return call


def native_views(operator: str, arrays: dict[str, Any]) -> dict[str, _native.View]:
    """Each array, by its argument's name, as a kernel would get it. Not for reading data."""
    adapter = _adapter_of(operator, *next(iter(arrays.items())))
    for name, array in arrays.items():
        if _adapter_of(operator, name, array) is not adapter:
            refuse_array(operator, name, array, "value from the first argument's framework")
    return {name: adapter.native_view(operator, name, array) for name, array in arrays.items()}
