"""The product and `sddmm` are each other's transposes, as are `todense` and `pick`.

So every gradient is again one of the four, to any order, and none is dense unless its input is.
"""

from warpfuse.arrays import Array, Shape
from warpfuse.declaration import DECLARED, run
from warpfuse.rules import Bilinear, Linear, Transpose, like_input
from warpfuse.shapes import broadcast, broadcast_axes

_PLANNED = ("rows", "columns", "plan", "transposed_plan")
_COUNTED = ("rows", "columns", "count")


def _fitted(call: Transpose, gradient: Array, shape: Shape) -> Array:
    """Undoes the call's broadcasting and promotion. `shape` is the factor's, but for unit axes."""
    if axes := broadcast_axes(shape, broadcast(shape, gradient.shape)):
        offset = max(len(shape) - gradient.ndim, 0)
        gradient = run(
            "unbroadcast", gradient, axis=[axis - offset for axis in axes], keepdims=True
        )
    if gradient.ndim > len(shape):
        gradient = call.views.reshape(gradient, gradient.shape[gradient.ndim - len(shape) :])
    gradient = like_input(call.views, gradient, shape, call.dtype)
    return gradient if len(shape) == len(call.shape) else call.views.reshape(gradient, call.shape)


def _as_matrix(shape: Shape) -> Shape:
    return (*shape, 1) if len(shape) == 1 else shape


def _x_gradient(call: Transpose) -> Array:
    """Aᵀ·grad."""
    *pattern, transpose, conjugate_data, conjugate_x, x_first = call.options
    grad, shape = call.grad, call.shape
    if len(shape) == 1 and grad.ndim > 1:
        grad, shape = (
            (grad[..., None, :], (1, *shape)) if x_first else (grad[..., None], (*shape, 1))
        )
    conjugates_data = (conjugate_data != conjugate_x) != call.conjugates
    options = (*pattern, not transpose, conjugates_data, conjugate_x, x_first)
    return _fitted(
        call, DECLARED["sparse_matmul"].run((call.other, grad, *call.read), options), shape
    )


def _data_gradient(call: Transpose) -> Array:
    """grad·xᵀ, at A's entries."""
    *pattern, transpose, conjugate_data, conjugate_x, x_first = call.options
    grad, x = call.grad, call.other
    if x.ndim == 1:
        grad, x = grad[..., None], x[..., None]
    elif x_first:
        grad, x = (call.views.moveaxis(array, -1, -2) for array in (grad, x))
    pair = (grad, conjugate_data), (x, (conjugate_x != conjugate_data) != call.conjugates)
    (u, conjugate_u), (v, conjugate_v) = pair[::-1] if transpose != x_first else pair
    # The kernel sums over the rest of the batch, but not over several patterns.
    kept = tuple(broadcast(call.shape[:-1], *(array.shape[:-1] for array in call.read[:2])))
    options = (*pattern, conjugate_u, conjugate_v, kept)
    return _fitted(call, DECLARED["sparse_sddmm"].run((u, v, *call.read), options), call.shape)


def _sddmm(call: Transpose) -> Array:
    """With G the matrix of grad's values, u's gradient is G·v and v's is Gᵀ·u."""
    *pattern, conjugate_u, conjugate_v, _batch = call.options
    own, other = (conjugate_v, conjugate_u) if call.factor else (conjugate_u, conjugate_v)
    partner = call.views.reshape(call.other, _as_matrix(call.other.shape))
    options = (*pattern, bool(call.factor), own, (other != own) != call.conjugates, False)
    gradient = DECLARED["sparse_matmul"].run((call.grad, partner, *call.read), options)
    return _fitted(call, gradient, _as_matrix(call.shape))


def _transposed_by(name: str, factor: str) -> Linear:
    def rule(call: Transpose) -> Array:
        return _fitted(call, DECLARED[name].run((call.grad, *call.read), call.options), call.shape)

    return Linear(rule, (factor,), _COUNTED)


MATMUL = Bilinear(
    lambda call: _x_gradient(call) if call.factor else _data_gradient(call), ("data", "x"), _PLANNED
)
SDDMM = Bilinear(_sddmm, ("u", "v"), _PLANNED)
UNBROADCAST = Linear(lambda call: call.views.broadcast_to(call.grad, call.shape), ("x",))
TODENSE = _transposed_by("sparse_pick", "data")
PICK = _transposed_by("sparse_todense", "dense")
