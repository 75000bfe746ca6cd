"""An operator, declared once for all frameworks."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from warpfuse import _native, adapters

Array: TypeAlias = Any
"""A NumPy, PyTorch, CuPy or JAX array."""

Shape: TypeAlias = Sequence[Any]
"""Sizes are integers, or a tracer's symbols."""

DECLARED: list["Operator"] = []


class Operator:
    """Joins a C++ operator to what tracers need to know about it.

    The C++ side supplies the schema, the checks, the result dtypes and the scratch. `shapes` takes
    each input's shape (None if absent), then each option, and lists the results' shapes; unlike the
    C++ side, it works on symbolic sizes. `checks_values` marks an operator that can find fault with
    its data, not just with shapes.
    """

    def __init__(
        self, name: str, shapes: Callable[..., list[Shape]], *, checks_values: bool = False
    ) -> None:
        self.name = name
        self.shapes = shapes
        self.checks_values = checks_values
        self.native = _native.find_operator(name)
        self.inputs = tuple(self.native.inputs)
        self.options = tuple(self.native.options)
        self.result_count = self.native.result_count
        self.updated = tuple(i for i, (_, role) in enumerate(self.inputs) if role == "updated")
        DECLARED.append(self)

    def run(self, inputs: tuple[Array, ...], options: tuple[Any, ...], out: Array = None) -> Any:
        """Run on the first input's framework. Returns the results, or else what was updated."""
        kind = type(inputs[0])
        torch = None if kind is np.ndarray else sys.modules.get("torch")
        if (
            torch is not None
            and isinstance(inputs[0], torch.Tensor)
            and torch.compiler.is_dynamo_compiling()
        ):
            # Dynamo performs imports for real, so this registers the operators as it traces.
            from warpfuse.adapters import torch_ops

            return torch_ops.call(self, inputs, options, out)
        call = adapters.BY_TYPE.get(kind) or adapters.find(self, inputs[0])
        return call(self, inputs, options, out)

    def written(self, inputs: Sequence[Array], out: Array) -> list[Array]:
        """The caller's arrays that a call writes to."""
        return [inputs[i] for i in self.updated] + ([] if out is None else [out])

    def check_arrays(self, inputs: Sequence[Array], out: Array, kind: type, framework: str) -> None:
        """For tracers, whose arrays never reach the native module's own check."""
        for (name, role), array in zip((*self.inputs, ("out", "optional")), (*inputs, out)):  # noqa: B905 (Dynamo)
            if not isinstance(array, kind) and not (array is None and role == "optional"):
                raise TypeError(
                    f"{self.name}: {name} is a {type(array).__name__}; "
                    f"expected a {framework} array, like the first argument"
                )


def dtype_name(dtype: Any) -> str | None:
    """NumPy's name for any framework's dtype. The operator refuses a name that it does not know."""
    if dtype is None:
        return None
    text = str(dtype)
    if text.startswith("torch.") or text in _native.dtype_names:
        return text.removeprefix("torch.")
    try:
        return str(np.dtype(dtype).name)
    except (TypeError, ValueError):
        return text
