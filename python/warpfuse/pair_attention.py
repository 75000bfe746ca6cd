"""Attention with biases and a mask that never stores its scores. See docs/pair-attention.md."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, Literal

from warpfuse.arrays import SIXTEEN_BIT, Array, Arrays, Options, Shape
from warpfuse.biases import BIASES, bias_pair, padded_to_a_pair
from warpfuse.declaration import Operator
from warpfuse.rules import (
    Autocast,
    Batch,
    FusedGradient,
    Labels,
    Named,
    Pullback,
    Shapes,
    Split,
    broadcast_labels,
)
from warpfuse.shapes import broadcast

_FACTORS = ("q", "k", "v")


def _forward_shapes(q: Shape, k: Shape, v: Shape, *arguments: Any) -> list[Shape]:
    *_, heads_last, return_state = arguments
    if heads_last:
        q, k, v = [[*x[:-3], x[-2], x[-3], x[-1]] for x in (q, k, v)]
    batch, queries = broadcast(q[:-2], k[:-2], v[:-2]), q[-2]
    out = [*batch[:-1], queries, batch[-1], q[-1]] if heads_last else [*batch, queries, q[-1]]
    return [out, [*batch, queries, 2]] if return_state else [out]


def _backward_shapes(_grad: Shape, q: Shape, k: Shape, v: Shape, *arguments: Any) -> list[Shape]:
    _out, _state, _mask, bias, second_bias, *_, for_bias, for_second_bias = arguments
    wanted = (bias if for_bias else None, second_bias if for_second_bias else None)
    return [q, k, v, *(shape for shape in wanted if shape is not None)]


def _prepare_gradient(
    inputs: Arrays, options: Options, results: Arrays, needed: tuple[bool, ...]
) -> tuple[Pullback, Arrays]:
    q, k, v, mask, bias, second_bias = inputs
    for_bias, for_second_bias = needed[-2:]
    backward_options = (*options[:-1], for_bias, for_second_bias)
    given = mask is not None, bias is not None, second_bias is not None

    def pullback(grads: Arrays, q: Array, k: Array, v: Array, *saved: Array) -> Arrays:
        out, state, *rest = saved
        terms = [rest.pop(0) if is_given else None for is_given in given]
        found = _BACKWARD.run((grads[0], q, k, v, out, state, *terms), backward_options)
        grad_bias = found[3] if for_bias else None
        return *found[:3], None, grad_bias, found[-1] if for_second_bias else None

    return pullback, (q, k, v, *results, *compress((mask, bias, second_bias), given))


def _batch_forward(batch: Batch) -> Arrays:
    """The mask and the biases cannot add an axis to the scores, so one factor must have it."""
    return batch.run(batch.aligned("q") if batch.batched.isdisjoint(_FACTORS) else batch.aligned())


def _batch_backward(batch: Batch) -> Arrays:
    """Each example gets gradients of its own."""
    biases = [name for name in BIASES if name in batch.inputs and batch.options[f"for_{name}"]]
    wanted = (*_FACTORS, *biases)
    found = batch.run(batch.aligned("grad", "out", "state", *wanted))
    pairs = zip(found, wanted, strict=True)
    return tuple(grad.reshape((batch.size, *batch.shape(name))) for grad, name in pairs)


def _labels(shapes: Shapes, options: Named) -> dict[str, Labels]:
    """Of every array of both passes. A softmax needs all its keys."""
    *batch, heads = broadcast_labels(shapes)
    by_query, by_key = (*batch, heads, "queries", None), (*batch, heads, None, None)
    labels: dict[str, Labels] = dict.fromkeys(("state", "mask", *BIASES), by_query)
    if options["heads_last"]:
        by_query, by_key = (*batch, "queries", heads, None), (*batch, None, heads, None)
    return labels | dict.fromkeys(("q", "out", "grad"), by_query) | {"k": by_key, "v": by_key}


def _split_forward(shapes: Shapes, options: Named) -> Split:
    labels = _labels(shapes, options)
    return Split(labels, [labels["out"], labels["state"]])


def _split_backward(shapes: Shapes, options: Named) -> Split:
    labels = _labels(shapes, options)
    return Split(labels, [labels[name] for name in (*_FACTORS, *BIASES)])


def _autocast(call: Autocast) -> None:
    """A float32 bias is left alone, since the scores are float32's anyway."""
    for name in _FACTORS:
        if call.dtypes[name] in (*SIXTEEN_BIT, "float32"):
            call.dtypes[name] = call.dtype
    for name in BIASES:
        if call.dtypes.get(name) in SIXTEEN_BIT:
            call.dtypes[name] = call.dtype


# warpfuse.compat.evoformer runs it too, for the sake of `heads_last`.
ATTENTION = Operator(
    "pair_bias_attention",
    _forward_shapes,
    batching=_batch_forward,
    gradient=FusedGradient(_prepare_gradient, (*_FACTORS, *BIASES), state_flag="return_state"),
    results=("out", "state"),
    sharding=_split_forward,
    autocast=_autocast,
)
_BACKWARD = Operator(
    "pair_bias_attention_backward",
    _backward_shapes,
    batching=_batch_backward,
    results=tuple(f"grad_{name}" for name in (*_FACTORS, *BIASES)),
    sharding=_split_backward,
)


def pair_bias_attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    mask: Array = None,
    bias: Array | Sequence[Array] = None,
    scale: float | None = None,
    empty_rows: Literal["zero", "uniform"] = "zero",
    return_state: bool = False,
    out: Array = None,
) -> Any:
    """`softmax(scale * q @ kᵀ + bias) @ v` over the entries where `mask` is nonzero.

    Returns `out`, [...,H,Sq,D], or `(out, state)`. The scores are never stored.

    Args:
        q: [...,H,Sq,D], with D at most 128.
        k, v: [...,H,Sk,D], in q's dtype. The leading axes of all three broadcast together.
        mask: broadcasts to [...,H,Sq,Sk]. A masked entry has weight 0, whatever the bias holds.
            An additive mask, of 0 and -inf, goes in `bias`.
        bias: one array or a pair, each in q's dtype or float32, broadcast like the mask.
        scale: of q @ kᵀ; by default D^-½.
        empty_rows: a query whose keys are all masked gives zeros, or the mean of v if "uniform".
        return_state: also return what `pair_bias_attention_backward` needs. It has no gradient.
        out: where to write the result, if there is only one.
    """
    inputs = (q, k, v, mask, *bias_pair("pair_bias_attention", bias))
    results = ATTENTION.run(inputs, (scale, empty_rows, False, return_state), out)
    return results if return_state or out is not None else results[0]


def _wanted_biases(bias: Any, bias_grads: Any) -> tuple[Any, ...]:
    if not isinstance(bias_grads, (tuple, list)):
        return bias_grads, bias_grads
    count = len(bias) if isinstance(bias, (tuple, list)) else int(bias is not None)
    if len(bias_grads) != count:
        raise ValueError(
            f"{_BACKWARD.name}: bias_grads has {len(bias_grads)} entries; "
            f"expected a bool, or {count}: one for each bias"
        )
    return padded_to_a_pair(_BACKWARD.name, "bias_grads", bias_grads)


def pair_bias_attention_backward(
    grad: Array,
    q: Array,
    k: Array,
    v: Array,
    out: Array,
    state: Array,
    *,
    mask: Array = None,
    bias: Array | Sequence[Array] = None,
    scale: float | None = None,
    empty_rows: Literal["zero", "uniform"] = "zero",
    bias_grads: bool | Sequence[bool] = True,
) -> tuple[Array, ...]:
    """From the gradient of `out`, `(grad_q, grad_k, grad_v, *grad_biases)`.

    `out` and `state` are the results of a forward call on this device, and the other arguments
    are that call's. `bias_grads`, one bool or one for each bias, says whose gradients to compute
    and return. Each gradient has its input's shape and dtype.
    """
    inputs = (grad, q, k, v, out, state, mask, *bias_pair(_BACKWARD.name, bias))
    options = (scale, empty_rows, False, *_wanted_biases(bias, bias_grads))
    gradients: tuple[Array, ...] = _BACKWARD.run(inputs, options)
    return gradients
