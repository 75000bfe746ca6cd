"""Matrix products of any shape and layout. See docs/matmul.md."""

import math
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from warpfuse import _native, adapters, matmul_rules
from warpfuse.arrays import Array
from warpfuse.declaration import Operator
from warpfuse.matmul_rules import FormRule, Products, product_split

Precision: TypeAlias = Literal["exact", "tf32"]


def _declare(name: str, shapes: Any, form: FormRule, *factors: str, **more: Any) -> Operator:
    products = Products(shapes, form, factors)
    return Operator(name, shapes, products.batch, products.gradient, **more)


_MATMUL = _declare(
    "matmul",
    matmul_rules.matmul_shapes,
    matmul_rules.matmul_form,
    *("a", "b"),
    sharding=product_split("grad"),
    autocast=matmul_rules.autocast_narrower,
    reads_out=True,
)
_OUTER = _declare(
    "outer",
    lambda x, y: [[math.prod(x), math.prod(y)]],
    matmul_rules.outer_form,
    *("x", "y"),
    sharding=matmul_rules.outer_split,
    autocast=matmul_rules.autocast_alike,
)
_declare(
    "summed_matmul",
    matmul_rules.summed_shapes,
    matmul_rules.summed_form,
    *("a", "b"),
    sharding=matmul_rules.summed_split,
)
_NEW_GRAD_A = _declare(
    "matmul_backward_a",
    lambda a, *_: [a],
    matmul_rules.grad_a_form,
    *("grad", "b"),
    sharding=product_split("a"),
)
_NEW_GRAD_B = _declare(
    "matmul_backward_b",
    lambda _a, b, *_: [b],
    matmul_rules.grad_b_form,
    *("a", "grad"),
    sharding=product_split("b"),
)
_INTO_GRAD_A, _INTO_GRAD_B, _INTO_BOTH = (
    Operator(
        f"matmul_backward_into_{which}",
        lambda *_: [],
        sharding=product_split(),
        stores=("a", "b", "grad"),
    )
    for which in ("a", "b", "both")
)


def _as_number(value: Any) -> Any:
    """Read as a float, a complex NumPy scalar would lose its imaginary part."""
    return value.item() if isinstance(value, np.generic) else value


def matmul(
    a: Array,
    b: Array,
    *,
    out: Array = None,
    alpha: complex = 1,
    beta: complex = 0,
    precision: Precision = "exact",
) -> Array:
    """`alpha * a @ b + beta * out`, with NumPy's rules for vectors and batches.

    With `beta=0`, `out` is not read. `precision="tf32"` lets a GPU round float32 and complex64
    factors to 11 significant bits.
    """
    if isinstance(alpha, np.generic) or isinstance(beta, np.generic):
        alpha, beta = _as_number(alpha), _as_number(beta)
    return _MATMUL.run((a, b), (alpha, beta, precision), out)


def matmul_backward(
    a: Array,
    b: Array,
    grad: Array,
    *,
    grad_a: Array = None,
    grad_b: Array = None,
    accumulate: bool = False,
    precision: Precision = "exact",
) -> tuple[Array, Array]:
    """From the gradient of `a @ b`, `(grad_a, grad_b)`, each of its operand's shape.

    A gradient that is given is written in place, or added to with `accumulate`. For JAX, its new
    value is returned instead.
    """
    inputs, in_place = (a, b, grad), (precision, accumulate)
    if grad_a is None and grad_b is None:
        return _NEW_GRAD_A.run(inputs, (precision,)), _NEW_GRAD_B.run(inputs, (precision,))
    # A new gradient comes first, so that nothing of the caller's is written if it fails.
    if grad_a is None:
        grad_a = _NEW_GRAD_A.run(inputs, (precision,))
        return grad_a, _INTO_GRAD_B.run((*inputs, grad_b), in_place)
    if grad_b is None:
        grad_b = _NEW_GRAD_B.run(inputs, (precision,))
        return _INTO_GRAD_A.run((*inputs, grad_a), in_place), grad_b
    returned = _INTO_BOTH.run((*inputs, grad_a, grad_b), in_place)
    return returned if isinstance(returned, tuple) else (grad_a, grad_b)


def outer(x: Array, y: Array, *, out: Array = None) -> Array:
    """`x[i] * y[j]`, with no conjugate. As in NumPy, x and y are flattened first."""
    return _OUTER.run((x, y), (), out)


class MatmulPlan(NamedTuple):
    """How a product will run. docs/matmul.md lists the routes."""

    route: str
    packs_a: bool
    """Whether the operand passes through a copy in scratch; likewise the next two."""
    packs_b: bool
    packs_out: bool
    splits: int
    """Into how many pieces each sum is cut. They are added up in a fixed order."""
    scratch_bytes: int


def matmul_plan(
    a: Array,
    b: Array,
    *,
    out: Array = None,
    alpha: complex = 1,
    beta: complex = 0,
    precision: Precision = "exact",
) -> MatmulPlan:
    """What `matmul` would do with these arguments. It reads their layouts, but not their values."""
    arrays = {"a": a, "b": b} if out is None else {"a": a, "b": b, "out": out}
    views = adapters.native_views("matmul_plan", arrays)
    options = (_as_number(alpha), _as_number(beta), precision)
    return MatmulPlan(*_native.plan_matmul(views["a"], views["b"], views.get("out"), options))
