"""The Matmul family's rules for tracers and transforms.

Each operator is a `summed_matmul` of two of its inputs, and its `Form` says which. So one batching
rule and one gradient serve them all, and a gradient is again a `summed_matmul`, to any order.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from warpfuse.arrays import SIXTEEN_BIT, Array, Arrays, Shape
from warpfuse.declaration import DECLARED
from warpfuse.rules import (
    Autocast,
    Batch,
    Bilinear,
    Labels,
    Named,
    Shapes,
    ShardingRule,
    Split,
    Transpose,
    broadcast_labels,
    numbered,
)
from warpfuse.shapes import broadcast


class Form(NamedTuple):
    """A call as `summed_matmul` would make it. Pairs are the left factor's and the right's."""

    shapes: tuple[Shape, Shape]
    """As stacks of matrices, before any transposition; and so is `result`."""
    result: Shape
    reshapes: bool
    """Whether any of those three differs from its array's own shape."""
    transposed: tuple[bool, bool] = (False, False)
    conjugated: tuple[bool, bool] = (False, False)
    alpha: Any = 1
    precision: str = "exact"


FormRule: TypeAlias = Callable[..., Form]
"""Takes each input's shape, then each option."""


def _as_matrices(a: Shape, b: Shape) -> tuple[Shape, Shape, Shape, bool]:
    """The shapes of a, b and a @ b with each vector a matrix, and whether there was one."""
    left, right = a if len(a) > 1 else (1, *a), b if len(b) > 1 else (*b, 1)
    batch = broadcast(left[:-2], right[:-2]) if len(left) + len(right) > 4 else ()
    return left, right, (*batch, left[-2], right[-1]), len(a) == 1 or len(b) == 1


def matmul_shapes(a: Shape, b: Shape, *_: Any) -> list[Shape]:
    return [[*broadcast(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ())]]


def matmul_form(a: Shape, b: Shape, alpha: Any, _beta: Any, precision: str) -> Form:
    left, right, result, vectors = _as_matrices(a, b)
    return Form((left, right), result, vectors, alpha=alpha, precision=precision)


def grad_a_form(a: Shape, b: Shape, _grad: Shape, precision: str) -> Form:
    left, right, grad, vectors = _as_matrices(a, b)
    return Form((grad, right), left, vectors, (False, True), (False, True), precision=precision)


def grad_b_form(a: Shape, b: Shape, _grad: Shape, precision: str) -> Form:
    left, right, grad, vectors = _as_matrices(a, b)
    return Form((left, grad), right, vectors, (True, False), (True, False), precision=precision)


def outer_form(x: Shape, y: Shape) -> Form:
    rows, columns = math.prod(x), math.prod(y)
    return Form(((rows, 1), (1, columns)), (rows, columns), reshapes=True)


def summed_shapes(*arguments: Any) -> list[Shape]:
    *_, shape, _alpha, _precision = arguments
    return [shape]


def summed_form(a: Shape, b: Shape, *options: Any) -> Form:
    transpose_a, conjugate_a, transpose_b, conjugate_b, shape, alpha, precision = options
    transposed, conjugated = (transpose_a, transpose_b), (conjugate_a, conjugate_b)
    return Form((a, b), shape, False, transposed, conjugated, alpha, precision)


_Factor: TypeAlias = tuple[Array, bool, bool]
"""An array, whether to transpose it, and whether to conjugate it."""


def _summed(left: _Factor, right: _Factor, shape: Shape, alpha: Any, precision: str) -> Array:
    options = (*left[1:], *right[1:], tuple(shape), alpha, precision)
    return DECLARED["summed_matmul"].run((left[0], right[0]), options)


@dataclass(frozen=True)
class Products:
    """The rules of one operator."""

    shapes: Callable[..., list[Shape]]
    form: FormRule
    factors: tuple[str, ...]
    """The left one and the right. Any other input gives only its shape."""

    @property
    def gradient(self) -> Bilinear:
        return Bilinear(self._transpose, self.factors)

    def batch(self, batch: Batch) -> Arrays:
        """A factor that is not batched is left to broadcast."""
        arguments = (*map(batch.shape, batch.inputs), *batch.options.values())
        form = self.form(*arguments)
        rank = max(map(len, (*form.shapes, form.result)))

        def stacked(shape: Shape) -> Shape:
            return (batch.size, *[1] * (rank - len(shape)), *shape)

        arrays = [
            batch.inputs[name].reshape(stacked(shape) if name in batch.batched else shape)
            for name, shape in zip(self.factors, form.shapes, strict=True)
        ]
        left, right = zip(arrays, form.transposed, form.conjugated, strict=True)
        results = _summed(left, right, stacked(form.result), form.alpha, form.precision)
        return (results.reshape((batch.size, *self.shapes(*arguments)[0])),)

    def _transpose(self, call: Transpose) -> Array:
        """Of L·R, the left's gradient is grad·Rᵀ and the right's Lᵀ·grad."""
        form = self.form(*call.shapes, *call.options)
        own, other = call.factor, 1 - call.factor
        grad, partner, shape = call.grad, call.other, form.shapes[own]
        reshape = call.views.reshape
        if form.reshapes:
            grad, partner = reshape(grad, form.result), reshape(partner, form.shapes[other])

        conjugates_rest = form.conjugated[own] != call.conjugates
        alpha = form.alpha
        if conjugates_rest and isinstance(alpha, complex):
            alpha = alpha.conjugate()
        # To transpose the product, transpose its factors and swap them.
        turned = form.transposed[own] != call.column_major
        pair = (
            (grad, turned, form.conjugated[own]),
            (partner, form.transposed[other] == turned, form.conjugated[other] != conjugates_rest),
        )
        left, right = pair[::-1] if bool(own) != turned else pair

        if call.column_major:
            shape = (*shape[:-2], shape[-1], shape[-2])
        gradient = _summed(left, right, shape, alpha, form.precision)
        if call.column_major:
            gradient = call.views.moveaxis(gradient, -1, -2)
        return reshape(gradient, call.shape) if form.reshapes else gradient


def product_split(*results: str) -> ShardingRule:
    """For `a @ b` and its gradients. The results lie as the arrays that are named do."""

    def rule(shapes: Shapes, _options: Named) -> Split:
        batch = broadcast_labels(shapes)
        rows = ("rows",) if len(shapes["a"]) > 1 else ()
        columns = ("columns",) if len(shapes["b"]) > 1 else ()
        a, b, out = (*batch, *rows, "depth"), (*batch, "depth", *columns), (*batch, *rows, *columns)
        labels = {"a": a, "b": b, "grad": out, "grad_a": a, "grad_b": b}
        return Split(labels, [labels[name] for name in results])

    return rule


def outer_split(shapes: Shapes, _options: Named) -> Split:
    """The shards of an operand that is flattened first would not be shards of the result."""
    vectors = {name: name if len(shape) == 1 else None for name, shape in shapes.items()}
    return Split({name: [label] for name, label in vectors.items()}, [[*vectors.values()]])


def summed_split(shapes: Shapes, options: Named) -> Split:
    batch = numbered(max(map(len, (*shapes.values(), options["shape"]))))

    def stack(name: str, *matrix: str) -> Labels:
        return (*batch, *(matrix[::-1] if options[f"transpose_{name}"] else matrix))

    out = (*batch, "rows", "columns")
    factors = {"a": stack("a", "rows", "depth"), "b": stack("b", "depth", "columns")}
    return Split(factors, [out], {"shape": out})


_CAST_BY_AUTOCAST = (*SIXTEEN_BIT, "float32")


def autocast_narrower(call: Autocast) -> None:
    """As `torch.matmul`."""
    for name, dtype in call.dtypes.items():
        if dtype in _CAST_BY_AUTOCAST:
            call.dtypes[name] = call.dtype


def autocast_alike(call: Autocast) -> None:
    """As `torch.outer`, which promotes: autocast leaves tensors of mixed widths about."""
    dtypes = set(call.dtypes.values())
    if len(dtypes) > 1 and dtypes.issubset(_CAST_BY_AUTOCAST):
        call.dtypes.update(dict.fromkeys(call.dtypes, "float32"))
