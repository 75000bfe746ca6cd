"""An operator, declared once for all frameworks. docs/adding-an-operator.md has an example."""

from collections.abc import Callable
from typing import Any

import numpy as np

from warpfuse import _native, adapters
from warpfuse.arrays import Array, Arrays, Options, Shape
from warpfuse.rules import (
    AutocastRule,
    BatchingRule,
    Bilinear,
    FusedGradient,
    Gradient,
    ShardingRule,
)

DECLARED: dict[str, "Operator"] = {}


class Operator:
    """Joins a C++ operator to what tracers and transforms need to know about it.

    The C++ side supplies the schema, the checks, the result dtypes and the scratch. `shapes` takes
    each input's shape (None if absent), then each option, and lists the results' shapes; unlike the
    C++ side, it works on symbolic sizes. Without it, a tracer specialises on every size. `results`
    names all that there can be. To the rules, an updated input is a result too. Without
    `batching`, `vmap` raises; without `gradient`, differentiation does; without `sharding`, every
    device does all the work. `checks_values` marks an operator that can find fault with its data.
    One that updates and has no gradient lists in `stores` the inputs whose values it writes.
    `reads_out` marks one whose result can depend on what `out` held. `runs` names the C++ operator,
    for a second declaration of it with other rules.
    """

    def __init__(
        self,
        name: str,
        shapes: Callable[..., list[Shape]] | None,
        batching: BatchingRule | None = None,
        gradient: Gradient | FusedGradient | Bilinear | None = None,
        *,
        results: tuple[str, ...] = ("out",),
        sharding: ShardingRule | None = None,
        autocast: AutocastRule | None = None,
        checks_values: bool = False,
        stores: tuple[str, ...] = (),
        reads_out: bool = False,
        runs: str | None = None,
    ) -> None:
        self.name = name
        self.shapes = shapes
        self.result_names = results
        self.batching = batching
        self.gradient = gradient
        self.sharding = sharding
        self.autocast = autocast
        self.checks_values = checks_values
        self.reads_out = reads_out
        self.native_name = runs or name
        self.native = _native.find_operator(self.native_name)
        self.public_name = self.native.public_name
        self.inputs = tuple(self.native.inputs)
        self.options = tuple(self.native.options)
        self.input_names = tuple(name for name, _ in self.inputs)
        self.option_names = tuple(name for name, _ in self.options)
        self.result_count = self.native.result_count
        self.more_results = self.native.more_results
        self.updated = tuple(i for i, (_, role) in enumerate(self.inputs) if role == "updated")
        self.stored = tuple(map(self.input_names.index, stores))
        linear = (gradient.inputs, gradient.reads) if isinstance(gradient, Bilinear) else ((), ())
        self.factors, self.read = (tuple(map(self.input_names.index, names)) for names in linear)
        flag = gradient.state_flag if isinstance(gradient, FusedGradient) else None
        self.state_flag = None if flag is None else self.option_names.index(flag)
        DECLARED[name] = self

    def run(self, inputs: Arrays, options: Options, out: Array = None) -> Any:
        """Run on the first input's framework. Returns `out`, the results, or what was updated.

        In JAX, the new values of what was updated follow the results.
        """
        kind = type(inputs[0])
        if kind is not np.ndarray and adapters.is_traced_by_dynamo(inputs[0]):
            # Dynamo performs imports for real, so this registers the operators as it traces.
            from warpfuse.adapters import torch_ops

            return torch_ops.call(self, inputs, options, out)
        call = adapters.BY_TYPE.get(kind) or adapters.find(self, inputs[0])
        return call(self, inputs, options, out)

    def written(self, inputs: Arrays | list[Array], out: Array) -> list[Array]:
        """The caller's arrays that a call writes to."""
        return [inputs[i] for i in self.updated] + ([] if out is None else [out])

    def check_arrays(self, inputs: Arrays, out: Array, kind: Any, framework: str) -> None:
        """All are instances of `kind`, unless they are absent and may be."""
        for (name, role), array in zip((*self.inputs, ("out", "optional")), (*inputs, out)):  # noqa: B905 (Dynamo)
            if not isinstance(array, kind) and not (array is None and role == "optional"):
                expected = f"{framework} array, like the first argument"
                adapters.refuse_array(self.public_name, name, array, expected)


def run(name: str, *inputs: Array, **options: Any) -> Any:
    """How one operator's rule calls another. An input or option that is left out is None."""
    op = DECLARED[name]
    absent = (None,) * (len(op.inputs) - len(inputs))
    return op.run((*inputs, *absent), tuple(map(options.get, op.option_names)))
