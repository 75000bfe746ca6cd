"""Applies an operator's declared rules to a call. The frameworks' adapters share this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress
from typing import Any, NoReturn, TypeAlias

from warpfuse.arrays import Array, Arrays, Options, Shape, Views, dtype_of
from warpfuse.declaration import Operator
from warpfuse.rules import (
    Autocast,
    Backward,
    Batch,
    Bilinear,
    FusedGradient,
    Gradient,
    Pullback,
    Transpose,
    like_input,
)

Names: TypeAlias = tuple[str, ...]


def given(op: Operator, inputs: Sequence[Any]) -> dict[str, Any]:
    """The inputs that are not absent, by name."""
    return {name: x for name, x in zip(op.input_names, inputs, strict=True) if x is not None}


def named_options(op: Operator, options: Options) -> dict[str, Any]:
    return dict(zip(op.option_names, options, strict=True))


def refuse_gradient(op: Operator) -> NoReturn:
    raise NotImplementedError(
        f"{op.public_name}: this operator has no gradient. If it is itself part of a "
        "gradient, then that second derivative is not available"
    )


def refuse_forward_mode(op: Operator) -> NoReturn:
    raise NotImplementedError(
        f"{op.public_name}: this operator has no forward-mode derivative; use reverse mode"
    )


@dataclass(slots=True, eq=False)
class _Record:
    """The pullback of a `Gradient`: all that its rule needs of a call, but the saved arrays."""

    op: Operator
    options: Options
    wanted: Names
    saved_names: Names
    shapes: dict[str, Shape]
    dtypes: dict[str, str]
    views: Views

    def pullback(self, grads: Arrays, *saved: Array) -> Sequence[Array]:
        if not self.wanted:
            return [None] * len(self.op.inputs)
        if not isinstance(self.op.gradient, Gradient):
            refuse_gradient(self.op)
        backward = Backward(
            grads,
            self.wanted,
            dict(zip(self.saved_names, saved, strict=True)),
            self.shapes,
            self.dtypes,
            named_options(self.op, self.options),
            self.views,
        )
        found = self.op.gradient.rule(backward)
        return [
            like_input(self.views, found[name], self.shapes[name], self.dtypes[name])
            if name in self.wanted
            else None
            for name in self.op.input_names
        ]


@cache
def _wanted_and_read(op: Operator, needed: tuple[bool, ...]) -> tuple[Names, Names]:
    """Of the `needed` inputs, those that have a gradient; and what their rule reads."""
    wanted = tuple(compress(op.input_names, needed))
    if op.gradient is None:
        return wanted, ()
    wanted = tuple(name for name in wanted if name in op.gradient.inputs)
    if not isinstance(op.gradient, Gradient):
        return wanted, ()
    return wanted, tuple(read for name in wanted for read in op.gradient.saves[name])


def wanted_inputs(op: Operator, needed: tuple[bool, ...]) -> Names:
    return _wanted_and_read(op, needed)[0]


def with_state(op: Operator, options: Options) -> Options:
    """The options of a call that is to be differentiated."""
    if op.state_flag is None:
        return options
    return (*options[: op.state_flag], True, *options[op.state_flag + 1 :])


def record(
    op: Operator,
    inputs: Arrays,
    options: Options,
    results: Arrays,
    needed: tuple[bool, ...],
    views: Views,
) -> tuple[Pullback, Arrays]:
    """For a call whose `needed` inputs are to be differentiated: how, and the arrays to save."""
    wanted, read = _wanted_and_read(op, needed)
    if wanted and isinstance(op.gradient, FusedGradient):
        return op.gradient.prepare(inputs, options, results, needed)
    if wanted and isinstance(op.gradient, Bilinear):
        return _record_bilinear(op, op.gradient, inputs, options, needed, views)
    shapes, dtypes, saved = {}, {}, {}
    for i, name in enumerate(op.input_names):
        if (x := inputs[i]) is not None:
            shapes[name], dtypes[name] = x.shape, dtype_of(x)
            if name in read:
                saved[name] = x
    for i, name in enumerate(op.result_names):
        if name in read:
            saved[name] = results[i]
    noted = _Record(op, options, wanted, tuple(saved), shapes, dtypes, views)
    return noted.pullback, tuple(saved.values())


def _record_bilinear(
    op: Operator,
    gradient: Bilinear,
    inputs: Arrays,
    options: Options,
    needed: tuple[bool, ...],
    views: Views,
) -> tuple[Pullback, Arrays]:
    shapes, count = tuple([x.shape for x in inputs if x is not None]), len(inputs)
    wanted = [
        (i, (factor, inputs[i].shape, dtype_of(inputs[i]), views.is_column_major(inputs[i])))
        for factor, i in enumerate(op.factors)
        if needed[i]
    ]
    others = [other_factor(op, i) for i, _ in wanted]
    kept = [i for i in (*others, *op.read) if i is not None and inputs[i] is not None]

    def pullback(grads: Arrays, *saved: Array) -> list[Array]:
        found: list[Array] = [None] * count
        arrays: dict[int | None, Array] = dict(zip(kept, saved, strict=True))
        read = tuple(map(arrays.get, op.read))
        for (i, own), other in zip(wanted, others, strict=True):
            found[i] = gradient.rule(
                Transpose(*own, grads[0], arrays.get(other), read, shapes, options, True, views)
            )
        return found

    return pullback, tuple([inputs[i] for i in kept])


@cache
def other_factor(op: Operator, own: int) -> int | None:
    """Both are positions among the inputs."""
    return next((i for i in op.factors if i != own), None)


def bilinear_tangent(
    op: Operator, run: Callable[[Arrays], Array], inputs: Arrays, tangents: Arrays
) -> Array:
    """The result's tangent, by the product rule. None stands for zero, among `tangents` too."""
    terms = [
        run((*inputs[:i], tangents[i], *inputs[i + 1 :]))
        for i in op.factors
        if tangents[i] is not None
    ]
    return sum(terms[1:], terms[0]) if terms else None


def run_batched(
    op: Operator,
    run: Callable[[Arrays, Options], Arrays],
    inputs: Arrays,
    batch_axes: Sequence[int | None],
    options: Options,
    views: Views,
) -> Arrays:
    """The results for a whole batch, along axis 0. `run` returns an update instead of making it."""
    if op.batching is None:
        raise NotImplementedError(f"{op.public_name}: this operator does not work under vmap")
    arrays, axes = given(op, inputs), given(op, batch_axes)
    arrays |= {name: views.moveaxis(arrays[name], axis, 0) for name, axis in axes.items()}
    named = named_options(op, options)

    def run_with(replaced: dict[str, Array], **changes: Any) -> Arrays:
        return run(tuple(map(replaced.get, op.input_names)), (*(named | changes).values(),))

    size = arrays[next(iter(axes))].shape[0]
    return op.batching(Batch(size, arrays, frozenset(axes), named, views, run_with))


def autocast(
    op: Operator, inputs: Arrays, options: Options, device: str, dtype: str, views: Views
) -> tuple[Arrays, Options]:
    """The arguments as the operator's autocast rule would have them."""
    if op.autocast is None:
        return inputs, options
    dtypes = {name: dtype_of(x) for name, x in given(op, inputs).items()}
    call = Autocast(device, dtype, dict(dtypes), named_options(op, options))
    op.autocast(call)
    if call.dtypes != dtypes:
        inputs = tuple(
            x if call.dtypes.get(name) == dtypes.get(name) else views.astype(x, call.dtypes[name])
            for name, x in zip(op.input_names, inputs, strict=True)
        )
    return inputs, tuple(call.options.values())
