"""Reductions, scans and elementwise operators along an axis. See docs/vector.md."""

from typing import Any

import numpy as np

from warpfuse.arrays import SIXTEEN_BIT, Array, dtype_name
from warpfuse.declaration import Operator
from warpfuse.rules import Autocast, Gradient
from warpfuse.shapes import Axes
from warpfuse.vector_rules import (
    batching,
    result_shapes,
    selection_gradients,
    sharding,
    sum_gradients,
)


def _autocast_sum(call: Autocast) -> None:
    """As for `torch.sum` and `torch.cumsum`, which autocast widens on a GPU only."""
    is_narrow = all(dtype in SIXTEEN_BIT for dtype in call.dtypes.values())
    if is_narrow and call.device == "cuda" and call.options["dtype"] is None:
        call.options["dtype"] = "float32"


def _declare_sum(name: str, gradient: Gradient) -> Operator:
    return Operator(
        name,
        result_shapes.total,
        batching.reduction,
        gradient,
        sharding=sharding.total,
        autocast=_autocast_sum,
    )


def _declare_located_peak(name: str, gradient: Gradient) -> Operator:
    return Operator(
        name,
        result_shapes.located_peak,
        batching.reduction,
        gradient,
        results=("value", "index"),
        sharding=sharding.located_peak,
    )


def _declare_elementwise(name: str, gradient: Gradient | None) -> Operator:
    return Operator(
        name,
        result_shapes.elementwise,
        batching.elementwise,
        gradient,
        sharding=sharding.elementwise,
    )


def _declare_peak(name: str, gradient: Gradient) -> Operator:
    return Operator(
        name, result_shapes.peak, batching.reduction, gradient, sharding=sharding.peak(name)
    )


def _declare_scan(name: str, gradient: Gradient, **more: Any) -> Operator:
    return Operator(
        name,
        result_shapes.scan,
        batching.along_axis,
        gradient,
        sharding=sharding.along_axis,
        **more,
    )


_SUM = _declare_sum("sum", sum_gradients.SUM)
_DOT = _declare_sum("dot", sum_gradients.DOT)
_INNER = _declare_sum("inner", sum_gradients.INNER)
_WEIGHTED_INNER = _declare_sum("weighted_inner", sum_gradients.WEIGHTED_INNER)
_MIN = _declare_peak("min", selection_gradients.MIN)
_MAX = _declare_peak("max", selection_gradients.MAX)
_MAX_LOC = _declare_located_peak("max_loc", selection_gradients.LOCATED_PEAK)
_ABS_MAX_LOC = _declare_located_peak("abs_max_loc", selection_gradients.ABS_MAX_LOC)
_CUMSUM = _declare_scan("cumsum", sum_gradients.CUMSUM, autocast=_autocast_sum)
_SQUARED_NORM = _declare_elementwise("squared_norm", sum_gradients.SQUARED_NORM)
_CORRELATE = _declare_elementwise("correlate", sum_gradients.CORRELATE)
_MULTIPLY_AND_ADD = Operator(
    "multiply_and_add",
    lambda *_: [],
    lambda batch: batch.run(batch.aligned("x")),
    sum_gradients.MULTIPLY_AND_ADD,
    sharding=sharding.elementwise,
)
_TAKE = Operator(
    "take",
    result_shapes.take,
    batching.take,
    selection_gradients.TAKE,
    sharding=sharding.take,
    checks_values=True,
)
_THRESHOLD_AND_CLUSTER = Operator(
    "threshold_and_cluster",
    result_shapes.clusters,
    batching.along_axis,
    selection_gradients.THRESHOLD_AND_CLUSTER,
    results=("values", "indices", "count"),
    sharding=sharding.along_axis,
)

# Only the rules run these.
_declare_located_peak("min_loc", selection_gradients.LOCATED_PEAK)
_declare_elementwise("sign", gradient=None)
_declare_scan("reverse_cumsum", sum_gradients.REVERSE_CUMSUM)
Operator(
    "take_along_axis",
    result_shapes.take_along_axis,
    batching.indexed_along_axis,
    selection_gradients.TAKE_ALONG_AXIS,
    sharding=sharding.take_along_axis,
    checks_values=True,
)
Operator(
    "scatter_add",
    result_shapes.scatter_add,
    batching.indexed_along_axis,
    selection_gradients.SCATTER_ADD,
    sharding=sharding.scatter_add,
)


def sum(
    x: Array, axis: Axes = -1, *, dtype: Any = None, keepdims: bool = False, out: Array = None
) -> Array:
    """The sum along `axis`, at least as accurate as pairwise summation.

    `dtype` sets the result's dtype, and the arithmetic's if it is wider than the operands'.
    """
    return _SUM.run((x,), (axis, dtype_name(dtype), keepdims), out)


def dot(
    x: Array,
    y: Array,
    axis: Axes = -1,
    *,
    dtype: Any = None,
    keepdims: bool = False,
    out: Array = None,
) -> Array:
    """The sum of `x * y` along `axis`, without conjugation. The operands broadcast."""
    return _DOT.run((x, y), (axis, dtype_name(dtype), keepdims), out)


def inner(
    x: Array,
    y: Array,
    axis: Axes = -1,
    *,
    dtype: Any = None,
    keepdims: bool = False,
    out: Array = None,
) -> Array:
    """The sum of `conj(x) * y` along `axis`. The operands broadcast."""
    return _INNER.run((x, y), (axis, dtype_name(dtype), keepdims), out)


vdot = inner


def weighted_inner(
    x: Array,
    y: Array,
    w: Array = None,
    axis: Axes = -1,
    *,
    dtype: Any = None,
    keepdims: bool = False,
    out: Array = None,
) -> Array:
    """The sum of `conj(x) * y / w` along `axis`. Without `w` this is `inner`."""
    return _WEIGHTED_INNER.run((x, y, w), (axis, dtype_name(dtype), keepdims), out)


def min(x: Array, axis: Axes = -1, *, keepdims: bool = False, out: Array = None) -> Array:
    """The smallest value along `axis`, or NaN if there is one."""
    return _MIN.run((x,), (axis, keepdims), out)


def max(x: Array, axis: Axes = -1, *, keepdims: bool = False, out: Array = None) -> Array:
    """The largest value along `axis`, or NaN if there is one."""
    return _MAX.run((x,), (axis, keepdims), out)


def max_loc(x: Array, axis: Axes = -1, *, keepdims: bool = False) -> tuple[Array, Array]:
    """The largest value along `axis` and its int64 index. The first tie or NaN wins."""
    value, index = _MAX_LOC.run((x,), (axis, keepdims))
    return value, index


def abs_max_loc(x: Array, axis: Axes = -1, *, keepdims: bool = False) -> tuple[Array, Array]:
    """The largest magnitude along `axis` and its int64 index. The first tie or NaN wins."""
    magnitude, index = _ABS_MAX_LOC.run((x,), (axis, keepdims))
    return magnitude, index


def cumsum(x: Array, axis: int | None = -1, *, dtype: Any = None, out: Array = None) -> Array:
    """The inclusive running sum along `axis`. None flattens. `out` may be `x`."""
    return _CUMSUM.run((x,), (axis, dtype_name(dtype)), out)


def squared_norm(x: Array, *, out: Array = None) -> Array:
    """`x.real**2 + x.imag**2`, as a real array."""
    return _SQUARED_NORM.run((x,), (), out)


def correlate(x: Array, y: Array, *, out: Array = None) -> Array:
    """`conj(x) * y`, element by element. `out` may be `x` or `y`."""
    return _CORRELATE.run((x, y), (), out)


def multiply_and_add(x: Array, y: Array, factor: complex | Array) -> Array:
    """Do `x += factor * y` and return `x`. For JAX, return the updated array instead.

    `factor` is a number, or an array on x's device; like `y`, it broadcasts to x's shape.
    """
    if isinstance(factor, np.generic):
        factor = factor.item()
    if not isinstance(factor, (int, float, complex)) and hasattr(factor, "shape"):
        return _MULTIPLY_AND_ADD.run((x, y, factor), (0,))
    return _MULTIPLY_AND_ADD.run((x, y, None), (factor,))


def take(x: Array, indices: Array, axis: int | None = -1, *, out: Array = None) -> Array:
    """Gather along `axis`, as `numpy.take` does. Negative indices count from the end.

    An index out of range raises IndexError on the CPU. On the GPU it gives 0, unless the
    environment has WARPFUSE_CHECK=1.
    """
    return _TAKE.run((x, indices), (axis,), out)


def threshold_and_cluster(
    x: Array, threshold: float | Array, window: int, axis: int | None = -1
) -> tuple[Array, Array, Array]:
    """Find the local peaks of `abs(x)` above a threshold, as `(values, indices, count)`.

    Each series is cut into windows. A window's first largest sample is kept if its magnitude is
    above `threshold`, above the left window's largest and not below the right's. `values` and
    `indices` have a slot for each window: `count` kept samples in order, then 0 and -1.
    """
    if not isinstance(threshold, (int, float)) and hasattr(type(threshold), "detach"):
        threshold = threshold.detach()  # An option may not need a gradient, and this one's is zero.
    values, indices, count = _THRESHOLD_AND_CLUSTER.run((x,), (threshold, window, axis))
    return values, indices, count
