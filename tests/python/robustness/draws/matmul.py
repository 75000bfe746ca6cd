"""Random calls of the Matmul operators."""

import numpy as np

import warpfuse as wf
from decode.choices import one_of, sometimes
from matmul.cases import Backward, Forward, Outer, nans, product_shape
from robustness.call import Call
from robustness.draws.choices import any_layouts, sides, usually, values
from support import data
from support.dtypes import COMPLEXES, HALVES, INEXACT


def _written(case):
    return tuple(name for name in case.outputs if name in case.arrays)


def call_of(case):
    def run(_, placed):
        return case.call(placed)

    description = f"{case.operator} {case.options}"
    return Call(description, case.arrays, case.layouts, run, case.verify, _written(case))


def _call(rng, case):
    case.layouts = any_layouts(rng, case.arrays, _written(case))
    return call_of(case)


def factor_shapes(rng, size):
    """The largest of the three arrays has about `size` elements."""
    rank = one_of(rng, 0, 0, 1, 1, 2, 3)
    shares = rng.dirichlet([one_of(rng, 0.6, 4)] * (4 if rank else 3))
    shares /= 1 - min(shares[:3])
    rows, depth, columns, *matrices = (sides(rng, 1, size**share)[0] for share in shares)
    batch = sides(rng, rank, *matrices, True) if rank else ()
    if sometimes(rng, 0.01):
        depth = 0
    return (*usually(rng, batch), rows, depth), (*usually(rng, batch), depth, columns)


def _shapes_or_vectors(rng, size):
    a, b = factor_shapes(rng, size)
    return tuple(a[-1:] if sometimes(rng, 0.07) else shape for shape in (a, b))


def _arithmetic(rng):
    """The dtype, and whether it is exact: in a deep sum of noise, a lost term would not show."""
    exact = sometimes(rng, 0.5)
    return one_of(rng, *HALVES, *INEXACT), exact, data.small_integers if exact else data.noise


def _scalar(rng, dtype, *usual):
    """Each keeps small integers exact."""
    return one_of(rng, *usual, -1, 2, 0.5, *([1j, 0.5 - 2j] if dtype in COMPLEXES else []))


def _precision(rng):
    return "tf32" if sometimes(rng, 0.2) else "exact"


def _matmul(rng, size):
    (dtype, exact, generate), (a, b) = _arithmetic(rng), _shapes_or_vectors(rng, size)
    arrays = {"a": values(rng, generate, a, dtype), "b": values(rng, generate, b, dtype)}
    options = {"alpha": _scalar(rng, dtype, *[1] * 6), "precision": _precision(rng)}
    if sometimes(rng, 0.6):
        options["beta"], shape = _scalar(rng, dtype, *[0] * 5, 1), product_shape(a, b)
        arrays["out"] = generate(rng, shape, dtype) if options["beta"] else nans(shape, dtype)
    return _call(rng, Forward(arrays, options=options, exact=exact))


def _matmul_backward(rng, size):
    (dtype, exact, generate), (a, b) = _arithmetic(rng), _shapes_or_vectors(rng, size // 2)
    shapes, accumulate = {"a": a, "b": b, "grad": product_shape(a, b)}, sometimes(rng, 0.5)
    arrays = {name: values(rng, generate, shape, dtype) for name, shape in shapes.items()}
    for name, operand in zip(Backward.outputs, (arrays["a"], arrays["b"]), strict=True):
        if sometimes(rng):
            continue
        # Where the operand is expanded, its gradient may be too.
        shape = list(operand.shape)
        for axis in range(operand.ndim - 2):
            if operand.size and operand.strides[axis] == 0 and sometimes(rng, 0.5):
                shape[axis] = 1
        old = generate(rng, shape, dtype) if accumulate else nans(shape, dtype)
        arrays[name] = np.broadcast_to(old, operand.shape)
    options = {"accumulate": accumulate, "precision": _precision(rng)}
    return _call(rng, Backward(arrays, options=options, exact=exact))


def _outer(rng, size):
    dtype = one_of(rng, *INEXACT)
    arrays = {
        name: values(rng, data.noise, sides(rng, one_of(rng, 1, 1, 1, 0, 2, 3), count, True), dtype)
        for name, count in zip("xy", sides(rng, 2, size), strict=True)
    }
    if sometimes(rng, 0.5):
        arrays["out"] = nans((arrays["x"].size, arrays["y"].size), dtype)
    return _call(rng, Outer(arrays))


DRAWS = {wf.matmul: _matmul, wf.matmul_backward: _matmul_backward, wf.outer: _outer}
