"""Random calls of the Softmax operators."""

from functools import partial

import numpy as np

import warpfuse as wf
from decode.choices import broadcast_shape, one_of, sometimes
from robustness.call import Call, arrays_in
from robustness.draws.choices import any_axis, any_layouts, any_shape, sides, values, with_nans
from softmax.cases import Forward, exact_backward, scores_with_heavy_ends, typical_case
from support import data
from support.dtypes import F32, F64, MASK_DTYPES, REALS, limits
from support.layouts import poison
from warpfuse.compat import fastfold


def any_mask(rng, shape, dtype):
    if sometimes(rng):
        return None
    mask_dtype = one_of(rng, np.bool_, np.bool_, dtype, one_of(rng, *MASK_DTYPES))
    return values(rng, data.random_mask, shape, mask_dtype)


def _case(rng, size):
    shape, dtype = any_shape(rng, size, True), one_of(rng, *REALS)
    axis, scale = any_axis(rng, len(shape)), one_of(rng, 1.0, 1.0, 0.3, -1.7, 0.0, 12.5)
    if shape and scale:
        x = scores_with_heavy_ends(rng, shape, dtype, axis, scale)
    else:
        x = values(rng, data.noise, shape, dtype)
    if x.flags.writeable and sometimes(rng, 0.1):
        with_nans(rng, x)[rng.random(shape) < 0.2] = -np.inf
    biases = [
        values(rng, data.noise, broadcast_shape(rng, shape), one_of(rng, dtype, F32))
        for _ in range(one_of(rng, 0, 1, 1, 2))
    ]
    mask = any_mask(rng, broadcast_shape(rng, shape), dtype)
    empty_rows = one_of(rng, "zero", "uniform")
    return Forward(x, mask, biases, scale=scale, axis=axis, empty_rows=empty_rows)


def _verify(case, written, backend, held, results):
    assert all(results[0] is held[name].array for name in written)
    case.verify(backend, results)


def _softmax(rng, size):
    case = _case(rng, size)
    arrays = dict(case.operands)
    written = one_of(rng, (), ("out",), ("x",) if case.x.flags.writeable else ())
    if "out" in written:
        arrays["out"] = poison(case.x.shape, case.x.dtype)

    def run(_, placed):
        out = placed[written[0]].array if written else None
        return case.run(**arrays_in(placed) | {"out": out})

    layouts = any_layouts(rng, arrays, written)
    description = f"{case} into {written}"
    return Call(description, arrays, layouts, run, partial(_verify, case, written), written)


def _softmax_backward(rng, size):
    forward = _case(rng, size)
    shape, dtype = forward.x.shape, forward.x.dtype
    # Up to this size, the sums of small integers are exact in float32.
    if forward.x.size <= 2**16 and sometimes(rng):
        mask = None if forward.mask is None else forward.mask.shape
        shapes = [bias.shape for bias in forward.biases]
        case = exact_backward(rng, shape, dtype, mask, shapes, axis=forward.options["axis"])
    else:
        case = forward.backward(values(rng, data.noise, shape, dtype))
        # XLA's threads read such numbers as 0.
        y = case.operands["y"] = np.array(case.operands["y"])
        y[y.astype(F64) < limits(F64 if dtype == F64 else F32).smallest_normal] = 0
    layouts, verify = any_layouts(rng, case.operands), partial(_verify, case, ())
    return Call(repr(case), case.operands, layouts, lambda _, placed: case.call(placed), verify)


def _fastfold(function, terms, rng, size):
    """`terms` counts the mask and the bias."""
    batch, rows, heads, _, _ = sides(rng, 5, size)
    (keys,) = sides(rng, 1, (size / (batch * rows * heads)) ** 0.5)
    dtype, shape = one_of(rng, *REALS), (batch, rows, heads, keys, keys)
    mask = (batch, rows, 1, 1, keys) if terms else None
    biases, scale = [(batch, 1, *shape[2:])] * (terms == 2), (0.3,) * (terms > 0)
    case = typical_case(rng, shape, dtype, mask, biases, scale=(*scale, 1)[0], empty_rows="uniform")
    arrays = dict(case.operands)
    if terms:
        arrays["mask"] = case.mask.reshape(batch, rows, keys).astype(dtype)

    def run(_, placed):
        return (function(*arrays_in(placed).values(), *scale),)

    description = f"fastfold.{function.__name__}: {case}"
    return Call(description, arrays, any_layouts(rng, arrays), run, partial(_verify, case, ()))


DRAWS = {
    wf.softmax: _softmax,
    wf.softmax_backward: _softmax_backward,
    fastfold.softmax: partial(_fastfold, fastfold.softmax, 0),
    fastfold.scale_mask_softmax: partial(_fastfold, fastfold.scale_mask_softmax, 1),
    fastfold.scale_mask_bias_softmax: partial(_fastfold, fastfold.scale_mask_bias_softmax, 2),
}
