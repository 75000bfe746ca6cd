"""Softmax with a scale, biases and a mask, in one pass. See docs/softmax.md."""

from collections.abc import Sequence
from typing import Any, Literal

from warpfuse.declaration import Array, Operator, Shape, dtype_name


def _backward_shapes(grad: Shape, *arguments: Any) -> list[Shape]:
    *_, bias_shape, second_bias_shape, _, _ = arguments
    return [grad, *(shape for shape in (bias_shape, second_bias_shape) if shape is not None)]


_SOFTMAX = Operator("softmax", lambda x, *_: [x])
_SOFTMAX_BACKWARD = Operator("softmax_backward", _backward_shapes)


def _padded_to_a_pair(operator: str, argument: str, items: Sequence[Any]) -> tuple[Any, ...]:
    if len(items) > 2:
        raise ValueError(f"{operator}: {argument} has {len(items)} entries; expected at most 2")
    return (*items, None, None)[:2]


def softmax(
    x: Array,
    *,
    mask: Array = None,
    bias: Array | Sequence[Array] = None,
    scale: float = 1.0,
    axis: int = -1,
    empty_rows: Literal["zero", "uniform"] = "zero",
    out: Array = None,
) -> Array:
    """`softmax(scale * x + bias)` along `axis`, over the entries where `mask` is nonzero.

    `mask` and `bias`, one array or a pair, broadcast to x's shape. A masked entry gives exactly 0,
    whatever x holds there. A row that the mask empties gives zeros, or 1/n with
    `empty_rows="uniform"`. `out` may be `x`.
    """
    biases = (
        _padded_to_a_pair("softmax", "bias", bias)
        if isinstance(bias, (tuple, list))
        else (bias, None)
    )
    return _SOFTMAX.run((x, mask, *biases), (scale, axis, empty_rows), out)


def softmax_backward(
    grad: Array,
    y: Array,
    *,
    mask: Array = None,
    bias_shapes: Sequence[Shape] = (),
    scale: float = 1.0,
    axis: int = -1,
    bias_dtypes: Sequence[Any] = (),
) -> tuple[Array, ...]:
    """From the gradient of softmax's result `y`, `(grad_x, *grad_biases)`.

    `mask`, `scale` and `axis` are the forward call's. There is a bias gradient for each of
    `bias_shapes`, in y's dtype unless `bias_dtypes` names float32.
    """
    shapes = _padded_to_a_pair("softmax_backward", "bias_shapes", bias_shapes)
    dtypes = _padded_to_a_pair("softmax_backward", "bias_dtypes", bias_dtypes)
    options = (scale, axis, *shapes, dtype_name(dtypes[0]), dtype_name(dtypes[1]))
    return tuple(_SOFTMAX_BACKWARD.run((grad, y, mask), options))
