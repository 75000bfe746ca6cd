"""Gradients of sums and products. Each is again a sum of products, over its input's broadcast axes.

So an operand that was broadcast gets its gradient from one fused reduction, in its own shape.
"""

from warpfuse import shapes
from warpfuse.arrays import SIXTEEN_BIT, Array, Shape, dtype_of, is_complex
from warpfuse.declaration import run
from warpfuse.rules import Backward, Gradient


def _whole_shape(call: Backward) -> Shape:
    return shapes.broadcast(*call.shapes.values())


def _spread_grad(call: Backward) -> Array:
    """A reduction's incoming gradient, with size 1 along the reduced axes."""
    kept = shapes.reduced(_whole_shape(call), call.options["axis"], True)
    return call.views.reshape(call.grads[0], kept)


def _at_least_single(dtype: str) -> str:
    return "float32" if dtype in SIXTEEN_BIT else dtype


def _able_to_hold(dtype: str, *terms: Array) -> str:
    """`dtype`, made complex if a term is."""
    if is_complex(dtype) or not any(is_complex(dtype_of(term)) for term in terms):
        return dtype
    return "complex128" if dtype == "float64" else "complex64"


def summed_for(call: Backward, name: str, *factors: Array, whole: Shape | None = None) -> Array:
    """Σ a, Σ conj(a)·b or Σ conj(a)·b / c, over the axes along which input `name` was broadcast."""
    shape = call.shapes[name]
    axes = shapes.broadcast_axes(shape, _whole_shape(call) if whole is None else whole)
    dtype = _able_to_hold(call.dtypes[name], *factors)
    if not axes and len(factors) == 1:
        (total,) = factors
    elif not axes and len(factors) == 2 and dtype in map(dtype_of, factors):
        total = run("correlate", *factors)
    else:
        operator = "sum" if len(factors) == 1 else "weighted_inner"
        total = run(operator, *factors, axis=axes, dtype=dtype, keepdims=True)
    added_axes = total.ndim - len(shape)
    return call.views.reshape(total, total.shape[added_axes:]) if added_axes > 0 else total


def _dot(call: Backward) -> dict[str, Array]:
    grad, other = _spread_grad(call), {"x": "y", "y": "x"}
    return {name: summed_for(call, name, call.saved[other[name]], grad) for name in call.wanted}


def _conjugated_product(call: Backward, grad: Array) -> dict[str, Array]:
    """Of conj(x)·y, or of conj(x)·y / w."""
    x, y, w = map(call.saved.get, ("x", "y", "w"))
    divisor = [] if w is None else [w]
    found = {}
    if "x" in call.wanted:
        found["x"] = summed_for(call, "x", grad, y, *divisor)
    if "y" in call.wanted:
        found["y"] = summed_for(call, "y", grad.conj(), x, *(each.conj() for each in divisor))
    if "w" in call.wanted:
        found["w"] = _weight_gradient(call, grad, x, y, w)
    return found


def _weight_gradient(call: Backward, grad: Array, x: Array, y: Array, w: Array) -> Array:
    """-Σ grad·x·conj(y) / conj(w)², dividing twice so that w² cannot overflow."""
    dtype = _able_to_hold(_at_least_single(call.dtypes["w"]), grad, x, y)
    first = shapes.broadcast_axes(shapes.broadcast(grad.shape, w.shape), _whole_shape(call))
    quotients = run("weighted_inner", y, x, w.conj(), axis=first, dtype=dtype, keepdims=True)
    negated = run("correlate", grad, call.views.constant(grad, -1, dtype_of(grad)))
    return summed_for(call, "w", negated, quotients, w.conj(), whole=quotients.shape)


def _squared_norm(call: Backward) -> dict[str, Array]:
    """Dividing by a half doubles in the same pass."""
    x = call.saved["x"]
    half = call.views.constant(x, 0.5, dtype_of(call.grads[0]))
    return {"x": summed_for(call, "x", call.grads[0], x, half)}


def _multiply_and_add(call: Backward) -> dict[str, Array]:
    (grad,) = call.grads
    found = {"x": grad}
    if "y" in call.wanted:
        factor = call.saved.get("factor")
        if factor is None:
            dtype = _at_least_single(call.dtypes["x"])
            factor = call.views.constant(grad, call.options["factor"], dtype)
        found["y"] = summed_for(call, "y", factor, grad)
    if "factor" in call.wanted:
        found["factor"] = summed_for(call, "factor", call.saved["y"], grad)
    return found


def _scanning_with(operator: str) -> Gradient:
    def rule(call: Backward) -> dict[str, Array]:
        (grad,) = call.grads
        dtype = _able_to_hold(call.dtypes["x"], grad)
        sums = run(operator, grad, axis=call.options["axis"], dtype=dtype)
        return {"x": call.views.reshape(sums, call.shapes["x"])}

    return Gradient(rule, saves={"x": ()})


_EACH_OTHER = {"x": ("y",), "y": ("x",)}

SUM = Gradient(lambda call: {"x": _spread_grad(call)}, saves={"x": ()})
DOT = Gradient(_dot, saves=_EACH_OTHER)
INNER = Gradient(lambda call: _conjugated_product(call, _spread_grad(call)), saves=_EACH_OTHER)
WEIGHTED_INNER = Gradient(
    INNER.rule, saves={"x": ("y", "w"), "y": ("x", "w"), "w": ("x", "y", "w")}
)
CUMSUM = _scanning_with("reverse_cumsum")
REVERSE_CUMSUM = _scanning_with("cumsum")
CORRELATE = Gradient(lambda call: _conjugated_product(call, call.grads[0]), saves=_EACH_OTHER)
SQUARED_NORM = Gradient(_squared_norm, saves={"x": ("x",)})
MULTIPLY_AND_ADD = Gradient(_multiply_and_add, saves={"x": (), "y": ("factor",), "factor": ("y",)})
