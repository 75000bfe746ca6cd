"""Random calls of the Vector operators."""

from functools import partial

import numpy as np

import warpfuse as wf
from decode.choices import one_of, sometimes
from robustness.call import Call
from robustness.draws.choices import (
    any_axis,
    any_layouts,
    any_shape,
    sides,
    up_to,
    usually,
    values,
    with_nans,
)
from support import data
from support.dtypes import DTYPES, INTEGERS, kind
from support.layouts import poison
from vector.cases import ARGUMENTS, EXTREMES, SUMS, WITH_OUT, Case


def _call(rng, case):
    names = (*ARGUMENTS[case.name], "factor")[: len(case.operands)]
    arrays = dict(zip(names, case.operands, strict=True))
    written = ("x",) if case.name == "multiply_and_add" else ()
    if case.name in WITH_OUT and sometimes(rng, 0.5):
        arrays["out"], written = poison(case.expected[0].shape, case.result_dtypes[0]), ("out",)

    def run(backend, placed):
        out = {"out": placed["out"].array} if "out" in placed else {}
        return case.call(backend, [placed[name] for name in names], **out)

    def verify(backend, held, results):
        assert all(results[0] is held[name].array for name in written)
        case.verify(backend, results)

    return Call(repr(case), arrays, any_layouts(rng, arrays, written), run, verify, written)


def _dtype_of_kind(rng, lowest=0, highest=2):
    return one_of(rng, *(dtype for dtype in DTYPES if lowest <= kind(dtype) <= highest))


def _operands(rng, size, name, exact=False):
    shape, dtype, mixed = any_shape(rng, size, True), one_of(rng, *DTYPES), sometimes(rng)
    operands = []
    for argument in ARGUMENTS[name]:
        generate = data.small_integers if exact else data.noise
        if argument == "w":
            generate = data.powers_of_two if exact else data.divisors
        own_shape = usually(rng, shape) if operands else shape
        operands.append(values(rng, generate, own_shape, one_of(rng, *DTYPES) if mixed else dtype))
    if name != "weighted_inner" and sometimes(rng, 0.5):
        operands.reverse()
    return operands


def _one_axis(rng, rank):
    return None if sometimes(rng, 0.15) else any_axis(rng, rank)


def _axes(rng, rank):
    if not sometimes(rng, 0.2):
        return _one_axis(rng, rank)
    return tuple(int(axis) for axis in rng.permutation(rank) if sometimes(rng, 0.7))


def _comparable(rng, size):
    """Noise, or values with many ties, and perhaps NaNs."""
    shape, dtype = any_shape(rng, size), one_of(rng, *DTYPES)
    if dtype not in INTEGERS and sometimes(rng, 0.15):
        return with_nans(rng, data.small_integers(rng, shape, dtype))
    return values(rng, one_of(rng, data.noise, data.small_integers), shape, dtype)


def _sum(name, rng, size):
    # In a long sum of noise, one lost term would be within the bound.
    exact = sometimes(rng, 0.5)
    operands = _operands(rng, size, name, exact)
    rank, options = np.broadcast(*operands).ndim, {}
    if sometimes(rng, 0.2):
        options["dtype"] = _dtype_of_kind(rng, kind(Case(name, *operands).result_dtypes[0]))
    if name == "cumsum":
        options["axis"] = _one_axis(rng, rank)
    else:
        options |= {"axis": _axes(rng, rank), "keepdims": sometimes(rng, 0.2)}
    return _call(rng, Case(name, *operands, exact=exact, **options))


def _extreme(name, rng, size):
    x = _comparable(rng, size)
    return _call(rng, Case(name, x, axis=_axes(rng, x.ndim), keepdims=sometimes(rng, 0.2)))


def _elementwise(name, rng, size):
    return _call(rng, Case(name, *_operands(rng, size, name)))


def _multiply_and_add(rng, size):
    x = data.noise(rng, any_shape(rng, size, True), one_of(rng, *DTYPES))

    def operand():
        dtype = one_of(rng, x.dtype, _dtype_of_kind(rng, highest=kind(x.dtype)))
        return values(rng, data.noise, usually(rng, x.shape), dtype)

    if sometimes(rng):
        return _call(rng, Case("multiply_and_add", x, operand(), operand()))
    factor = one_of(rng, *[-3, 0.3, 0.7 - 1.1j][: kind(x.dtype) + 1])
    return _call(rng, Case("multiply_and_add", x, operand(), factor=factor))


def _take(rng, size):
    x = values(rng, data.noise, any_shape(rng, size), one_of(rng, *DTYPES))
    axis = _one_axis(rng, x.ndim)
    length = x.size if axis is None or x.ndim == 0 else x.shape[axis]
    count = one_of(rng, length, up_to(rng, 2 * length))

    def generate(rng, shape, dtype):
        return rng.integers(-length, length, shape, dtype)

    shape = sides(rng, one_of(rng, 1, 1, 1, 0, 2, 3), count, True)
    indices = values(rng, generate, shape, one_of(rng, *INTEGERS))
    return _call(rng, Case("take", x, indices, axis=axis))


def _threshold_and_cluster(rng, size):
    x = _comparable(rng, size)
    axis = _one_axis(rng, x.ndim)
    length = x.size if axis is None or x.ndim == 0 else x.shape[axis]
    options = {"threshold": one_of(rng, 2.5, 0, -1.0, 3, 3.9), "window": up_to(rng, 2 * length)}
    return _call(rng, Case("threshold_and_cluster", x, axis=axis, **options))


DRAWS = {
    **{getattr(wf, name): partial(_sum, name) for name in (*SUMS, "cumsum")},
    **{getattr(wf, name): partial(_extreme, name) for name in EXTREMES},
    wf.squared_norm: partial(_elementwise, "squared_norm"),
    wf.correlate: partial(_elementwise, "correlate"),
    wf.multiply_and_add: _multiply_and_add,
    wf.take: _take,
    wf.threshold_and_cluster: _threshold_and_cluster,
}
