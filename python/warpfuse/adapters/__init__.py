"""One adapter for each framework, imported when its first array arrives.

An adapter holds no arithmetic and no checks of shapes or dtypes: those belong to the C++ operator.
"""

import importlib
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from warpfuse.declaration import Operator

Call = Callable[["Operator", tuple[Any, ...], tuple[Any, ...], Any], Any]

BY_TYPE: dict[type, Call] = {}

_ARRAY_CLASSES = (
    ("numpy", "ndarray"),
    ("numpy", "generic"),
    ("torch", "Tensor"),
    ("cupy", "ndarray"),
    ("jax", "Array"),
)


def find(op: "Operator", array: Any) -> Call:
    """The `call` function of the array's adapter. Only frameworks already imported are asked."""
    for framework, class_name in _ARRAY_CLASSES:
        module = sys.modules.get(framework)
        if module is not None and isinstance(array, getattr(module, class_name)):
            call: Call = importlib.import_module(f"{__name__}.{framework}").call
            BY_TYPE[type(array)] = call
            return call
    op.refuse_array(op.input_names[0], array, "NumPy, PyTorch, CuPy or JAX array")
