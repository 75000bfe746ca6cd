"""Random calls of the operators that only derivatives and batches run."""

import numpy as np

from decode.choices import broadcast_shape, one_of, sometimes
from robustness.call import Call, arrays_in
from robustness.draws.choices import any_layouts, sides, up_to, values
from robustness.draws.matmul import factor_shapes
from softmax.oracle import sum_to_shape
from support import data
from support.dtypes import DTYPES, I64, INEXACT, INTEGERS, widen
from support.tolerances import assert_matches, summation_bound, working_roundoff
from vector import oracle
from vector.cases import as_tuple
from warpfuse import declaration


def _call(rng, name, arrays, options, answers, bound=None):
    """`answers` gives the exact results. Any second one is an index."""

    def run(_, placed):
        return as_tuple(declaration.run(name, *arrays_in(placed).values(), **options))

    def verify(_backend, _held, results):
        dtypes = next(iter(arrays.values())).dtype, I64
        for result, exact, dtype in zip(results, as_tuple(answers()), dtypes, strict=False):
            assert result.dtype == dtype
            assert_matches(result, exact, bound)

    return Call(f"{name} {options}", arrays, any_layouts(rng, arrays), run, verify)


def _series(rng, size, dtypes=INEXACT):
    """Small integers, whose sums are exact; and an axis."""
    shape = sides(rng, one_of(rng, 1, 2, 2, 3, 4), size)
    x = values(rng, data.small_integers, shape, one_of(rng, *dtypes))
    return x, int(rng.integers(len(shape)))


def _indices_along(rng, shape, axis, count, length):
    """Now and then only a few differ, so that many meet."""
    own = [count if i == axis else one_of(rng, side, side, 1) for i, side in enumerate(shape)]
    return rng.integers(
        one_of(rng, length, up_to(rng, length)), size=own, dtype=one_of(rng, *INTEGERS)
    )


def _min_loc(rng, size):
    x, axis = _series(rng, size, DTYPES)

    def answers():
        return oracle.min(x, axis), oracle.max_loc(-widen(x), axis)[1]

    return _call(rng, "min_loc", {"x": x}, {"axis": axis, "keepdims": False}, answers)


def _sign(rng, size):
    x, _ = _series(rng, size)
    bound = summation_bound(1, 1, working_roundoff(x.dtype))
    return _call(rng, "sign", {"x": x}, {}, lambda: widen(x) / np.abs(widen(x)), bound)


def _reverse_cumsum(rng, size):
    x, axis = _series(rng, size)

    def answers():
        return np.flip(oracle.cumsum(np.flip(x, axis), axis), axis)

    return _call(rng, "reverse_cumsum", {"x": x}, {"axis": axis}, answers)


def _take_along_axis(rng, size):
    x, axis = _series(rng, size, DTYPES)
    indices = _indices_along(rng, x.shape, axis, up_to(rng, 2 * x.shape[axis]), x.shape[axis])

    def answers():
        return widen(np.take_along_axis(x, indices, axis))

    return _call(rng, "take_along_axis", {"x": x, "indices": indices}, {"axis": axis}, answers)


def _scatter_add(rng, size):
    x, axis = _series(rng, size)
    length = up_to(rng, 2 * x.shape[axis])
    indices = _indices_along(rng, x.shape, axis, x.shape[axis], length)

    def answers():
        sums = widen(np.zeros((*x.shape[:axis], length, *x.shape[axis + 1 :]), x.dtype))
        places = list(np.indices(x.shape, sparse=True))
        places[axis] = indices
        np.add.at(sums, tuple(places), widen(x))
        return sums

    options = {"length": length, "axis": axis}
    return _call(rng, "scatter_add", {"values": x, "indices": indices}, options, answers)


def _summed_matmul(rng, size):
    dtype, arrays, factors = one_of(rng, *INEXACT), {}, []
    options = {"alpha": one_of(rng, 1, -0.5), "precision": "exact"}
    shapes = factor_shapes(rng, size)
    for name, shape in zip("ab", shapes, strict=True):
        x = values(rng, data.small_integers, shape, dtype)
        transposed = options[f"transpose_{name}"] = sometimes(rng, 0.5)
        conjugated = options[f"conjugate_{name}"] = sometimes(rng, 0.5)
        arrays[name] = x.swapaxes(-1, -2) if transposed else x
        factors.append(widen(x).conj() if conjugated else widen(x))
    batch = np.broadcast_shapes(*(shape[:-2] for shape in shapes))
    options["shape"] = (*broadcast_shape(rng, batch), shapes[0][-2], shapes[1][-1])

    def answers():
        return options["alpha"] * sum_to_shape(np.matmul(*factors), options["shape"])

    return _call(rng, "summed_matmul", arrays, options, answers)


DRAWS = {
    "min_loc": _min_loc,
    "sign": _sign,
    "reverse_cumsum": _reverse_cumsum,
    "take_along_axis": _take_along_axis,
    "scatter_add": _scatter_add,
    "summed_matmul": _summed_matmul,
}
