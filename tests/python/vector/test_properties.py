"""Every operator agrees with the oracle over random shapes, axes, dtypes and layouts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import data
from support.dtypes import DTYPES, INTEGERS, kind
from support.strategies import (
    arrays,
    axis_sets,
    layouts,
    rarely,
    rngs,
    shapes,
    shapes_that_broadcast_to,
    single_axes,
)
from vector.cases import ARGUMENTS, EXTREMES, SUMS, Case

dtypes = st.sampled_from(DTYPES)
generators = st.sampled_from([data.noise, data.small_integers])


def dtypes_of_kind(lowest=0, highest=2):
    return st.sampled_from([dtype for dtype in DTYPES if lowest <= kind(dtype) <= highest])


def with_nans(rng, shape, dtype):
    values = data.small_integers(rng, shape, dtype)
    if dtype not in INTEGERS:
        values[rng.random(shape) < 2 / (values.size + 4)] = np.nan
    return values


@st.composite
def broadcasting_operands(draw, name):
    """Half the time of one dtype, and else of any mixture."""
    shape = draw(shapes(min_side=draw(st.sampled_from([1, 1, 1, 0]))))
    operand_dtypes = st.just(draw(dtypes)) if draw(st.booleans()) else dtypes
    operands = []
    for argument in ARGUMENTS[name]:
        generate = data.divisors if argument == "w" else data.noise
        own_shape = draw(shapes_that_broadcast_to(shape))
        operands.append(draw(arrays(generate, own_shape, draw(operand_dtypes))))
    return operands


@st.composite
def comparable_arrays(draw):
    """Noise, or values with many ties, and perhaps NaNs."""
    generate = with_nans if draw(rarely) else draw(generators)
    return draw(arrays(generate, draw(shapes()), draw(dtypes)))


def draw_result_dtype(draw, name, operands):
    if not draw(rarely):
        return None
    return draw(dtypes_of_kind(lowest=kind(Case(name, *operands).result_dtypes[0])))


def check_in_any_layout(draw, backend, case):
    in_place = case.name == "multiply_and_add"
    first = draw(layouts(writable=in_place))
    # Operands that share a layout fold into fewer dimensions, and so take other paths.
    others = layouts() if draw(st.booleans()) else st.just(first)
    operand_layouts = [first, *(draw(others) for _ in case.operands[1:])]
    case.check(backend, operand_layouts, draw(st.none() | layouts(writable=True)))


@pytest.mark.parametrize("name", SUMS)
@given(source=st.data())
def test_sums(backend, name, source):
    draw = source.draw
    operands = draw(broadcasting_operands(name))
    axis = draw(axis_sets(np.broadcast(*operands).ndim))
    dtype = draw_result_dtype(draw, name, operands)
    case = Case(name, *operands, axis=axis, dtype=dtype, keepdims=draw(rarely))
    check_in_any_layout(draw, backend, case)


@pytest.mark.parametrize("name", EXTREMES)
@given(x=comparable_arrays(), source=st.data())
def test_extremes(backend, name, x, source):
    draw = source.draw
    case = Case(name, x, axis=draw(axis_sets(x.ndim)), keepdims=draw(rarely))
    check_in_any_layout(draw, backend, case)


@given(source=st.data())
def test_cumsum(backend, source):
    draw = source.draw
    (x,) = draw(broadcasting_operands("cumsum"))
    dtype = draw_result_dtype(draw, "cumsum", [x])
    case = Case("cumsum", x, axis=draw(single_axes(x.ndim)), dtype=dtype)
    check_in_any_layout(draw, backend, case)


@pytest.mark.parametrize("name", ["squared_norm", "correlate"])
@given(source=st.data())
def test_elementwise(backend, name, source):
    draw = source.draw
    check_in_any_layout(draw, backend, Case(name, *draw(broadcasting_operands(name))))


@pytest.mark.parametrize("factor_is_array", [False, True], ids=["number", "array"])
@given(shape=shapes(), dtype=dtypes, rng=rngs, source=st.data())
def test_multiply_and_add(backend, factor_is_array, shape, dtype, rng, source):
    draw = source.draw
    x = data.noise(rng, shape, dtype)
    fitting_dtypes = st.just(dtype) | dtypes_of_kind(highest=kind(dtype))

    def operand():
        return draw(arrays(data.noise, draw(shapes_that_broadcast_to(shape)), draw(fitting_dtypes)))

    if factor_is_array:
        case = Case("multiply_and_add", x, operand(), operand())
    else:
        factor = draw(st.sampled_from([-3, 0.3, 0.7 - 1.1j][: kind(dtype) + 1]))
        case = Case("multiply_and_add", x, operand(), factor=factor)
    check_in_any_layout(draw, backend, case)


@given(shape=shapes(), dtype=dtypes, source=st.data())
def test_take(backend, shape, dtype, source):
    draw = source.draw
    x = draw(arrays(data.noise, shape, dtype))
    axis = draw(single_axes(x.ndim))
    length = x.size if axis is None or x.ndim == 0 else shape[axis]

    def valid_indices(rng, shape, dtype):
        return rng.integers(-length, length, shape, dtype)

    index_shape = draw(st.sampled_from([(7,), (), (1,), (37,), (2, 3), (3, 1, 2), (0,)]))
    indices = draw(arrays(valid_indices, index_shape, draw(st.sampled_from(INTEGERS))))
    check_in_any_layout(draw, backend, Case("take", x, indices, axis=axis))


@given(
    x=comparable_arrays(),
    threshold=st.sampled_from([2.5, 0, -1.0, 3, 3.9]),
    window=st.sampled_from([2, 1, 3, 5, 16, 33, 200, 5000]),
    source=st.data(),
)
def test_threshold_and_cluster(backend, x, threshold, window, source):
    axis = source.draw(single_axes(x.ndim))
    case = Case("threshold_and_cluster", x, threshold=threshold, window=window, axis=axis)
    check_in_any_layout(source.draw, backend, case)
