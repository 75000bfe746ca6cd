"""Softmax with a scale, biases and a mask, in one pass. See docs/softmax.md."""

from collections.abc import Sequence
from typing import Any, Literal

from warpfuse.arrays import SIXTEEN_BIT, Array, Arrays, Options, Shape, dtype_name, dtype_of
from warpfuse.biases import BIASES, bias_pair, padded_to_a_pair
from warpfuse.declaration import Operator
from warpfuse.rules import (
    Autocast,
    Batch,
    FusedGradient,
    Named,
    Pullback,
    Shapes,
    Split,
    broadcast_labels,
)


def _backward_shapes(grad: Shape, *arguments: Any) -> list[Shape]:
    *_, bias_shape, second_bias_shape, _, _ = arguments
    return [grad, *(shape for shape in (bias_shape, second_bias_shape) if shape is not None)]


def _prepare_gradient(
    inputs: Arrays, options: Options, results: Arrays, needed: tuple[bool, ...]
) -> tuple[Pullback, Arrays]:
    _, mask, bias, second_bias = inputs
    _, _, for_bias, for_second_bias = needed
    scale, axis, _ = options
    backward_options = (
        scale,
        axis,
        bias.shape if for_bias else None,
        second_bias.shape if for_second_bias else None,
        dtype_of(bias) if for_bias else None,
        dtype_of(second_bias) if for_second_bias else None,
    )

    def pullback(grads: Arrays, y: Array, mask: Array = None) -> Arrays:
        found = _SOFTMAX_BACKWARD.run((grads[0], y, mask), backward_options)
        grad_bias = found[1] if for_bias else None
        return found[0], None, grad_bias, found[-1] if for_second_bias else None

    return pullback, (results[0],) if mask is None else (results[0], mask)


def _run_on_rows(batch: Batch, inputs: dict[str, Array], **options: Any) -> Arrays:
    if batch.rank > 0:
        return batch.run(inputs, axis=batch.axis(batch.options["axis"]), **options)
    # A 0-d example is a row of one element.
    rows = {name: array[:, None] for name, array in inputs.items()}
    shapes = {name: (*shape, 1) for name, shape in options.items()}
    return tuple(result[:, 0] for result in batch.run(rows, axis=1, **shapes))


def _batch_backward(batch: Batch) -> Arrays:
    """Each example gets bias gradients of its own."""
    options = {f"{name}_shape": batch.options[f"{name}_shape"] for name in BIASES}
    shapes = {name: shape for name, shape in options.items() if shape is not None}
    grad_x, *grad_biases = _run_on_rows(
        batch,
        batch.aligned("grad", "y"),
        **{name: (batch.size, *[1] * (batch.rank - len(s)), *s) for name, s in shapes.items()},
    )
    pairs = zip(grad_biases, shapes.values(), strict=True)
    return grad_x, *(grad.reshape((batch.size, *shape)) for grad, shape in pairs)


def _split(shapes: Shapes, options: Named) -> Split:
    """Forward and backward. Everything broadcasts against the rows, which stay whole."""
    labels = list(broadcast_labels(shapes))
    if labels:
        labels[options["axis"]] = None
    bias_shapes = {f"{name}_shape": labels for name in BIASES if f"{name}_shape" in options}
    return Split(dict.fromkeys(shapes, labels), [labels] * 3, bias_shapes)


def _autocast(call: Autocast) -> None:
    """x keeps its dtype, since the arithmetic is float32's anyway."""
    for name in BIASES:
        dtype = call.dtypes.get(name)
        if dtype in (*SIXTEEN_BIT, "float64") and dtype != call.dtypes["x"]:
            call.dtypes[name] = "float32"


_SOFTMAX = Operator(
    "softmax",
    lambda x, *_: [x],
    batching=lambda batch: _run_on_rows(batch, batch.aligned("x")),
    gradient=FusedGradient(_prepare_gradient, inputs=("x", *BIASES)),
    sharding=_split,
    autocast=_autocast,
)
_SOFTMAX_BACKWARD = Operator(
    "softmax_backward",
    _backward_shapes,
    batching=_batch_backward,
    results=("grad_x", "grad_bias", "grad_second_bias"),
    sharding=_split,
)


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
    `empty_rows="uniform"`. An additive mask, of 0 and -inf, goes in `bias`. `out` may be `x`.
    """
    return _SOFTMAX.run((x, mask, *bias_pair("softmax", bias)), (scale, axis, empty_rows), out)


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
    shapes = padded_to_a_pair("softmax_backward", "bias_shapes", bias_shapes)
    dtypes = padded_to_a_pair("softmax_backward", "bias_dtypes", bias_dtypes)
    options = (scale, axis, *shapes, dtype_name(dtypes[0]), dtype_name(dtypes[1]))
    gradients: tuple[Array, ...] = _SOFTMAX_BACKWARD.run((grad, y, mask), options)
    return gradients
