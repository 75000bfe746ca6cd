"""Any format, pattern, view, batch, layout and mix of dtypes agrees with the oracle."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from sparse import oracle, patterns
from sparse.cases import VIEWS, Case, Product, ProductFromTheLeft, Sampled, ToDense
from sparse.conversions import check_conversion, check_fromdense
from sparse.patterns import FORMATS, INDEX_NAMES
from support import data, strategies
from support.dtypes import DTYPES, INEXACT, INTEGERS
from support.strategies import rarely, rngs
from support.tolerances import assert_matches

dtypes, index_dtypes, formats = map(st.sampled_from, (INEXACT, INTEGERS, FORMATS))
sides = st.sampled_from([5, 3, 17, 2, 40, 1, 8, 131, 7, 33, 0])
widths = st.sampled_from([3, 1, 2, 4, 8, 5, 16, 17, 33, 64, 0])
batches = st.sampled_from([(), (), (), (3,), (2,), (1,), (2, 3), (3, 1, 2), (0,)])
many_examples = settings(max_examples=3 * settings.default.max_examples)


@st.composite
def any_pattern(draw, format):
    rng, shape = draw(rngs), (draw(sides), draw(sides))
    if 0 in shape:
        return patterns.of_entries([], shape)
    one_long_row = (np.arange(shape[0]) == rng.integers(shape[0])) * 700
    choices = [
        patterns.uniform(rng, shape, 3),
        patterns.power_law(rng, shape, 300),
        patterns.banded(shape, [-2, 0, 1]),
        patterns.uniform(rng, shape, 20),
        patterns.with_lengths(rng, one_long_row, shape[1]),
        patterns.with_lengths(rng, rng.integers(8, size=shape[0]) // 7, shape[1]),
    ]
    pattern = choices[draw(st.integers(0, len(choices) - 1))]
    if draw(st.booleans()):
        pattern = pattern.distinct()
    order = draw(st.sampled_from(["rows", "none", "columns"])) if format == "coo" else "rows"
    if order == "none":
        return pattern.shuffled(rng)
    return pattern.by_rows() if order == "rows" else pattern.T.by_rows().T


def draw_values(draw, batch, shape, dtype):
    own = draw(strategies.shapes_that_broadcast_to(batch))
    return draw(strategies.arrays(data.noise, (*own, *shape), dtype))


def draw_partner(draw, dtype, others):
    return draw(st.sampled_from(others)) if draw(st.integers(0, 2)) == 2 else dtype


def draw_case(draw, kind, draw_operands, planned=True):
    """`draw_operands` takes the viewed matrix's shape, the batch and the values' dtype."""
    format, dtype = draw(formats), draw(dtypes)
    pattern = draw(any_pattern(format))
    widths = draw(index_dtypes), draw(index_dtypes)
    if planned:
        view, batch = draw(st.sampled_from([*VIEWS])), draw(batches)
    else:
        view, batch = draw(st.sampled_from(["A", "A.T"] if kind is Product else ["A"])), ()
        if draw(st.booleans()):
            pattern = patterns.with_padding(draw(rngs), pattern, format, far=2**31 - 1)
    values = draw_values(draw, batch if draw(st.booleans()) else (), (pattern.nnz,), dtype)
    case = kind(pattern, {"data": values}, format, view, planned, widths)
    case.arrays |= draw_operands(case.viewed()[0].shape, batch, dtype)
    for name in (*case.arrays, *INDEX_NAMES[format]):
        case.layouts[name] = draw(strategies.layouts())
    if planned and kind is not Case and draw(st.booleans()):
        case.layouts["out"] = draw(strategies.layouts(writable=True))
    return case


@st.composite
def products(draw, kind, planned=True):
    def draw_x(shape, batch, dtype):
        dtype = draw_partner(draw, dtype, DTYPES)
        matrix = (shape[1], draw(widths)) if kind is Product else (draw(widths), shape[0])
        if draw(st.integers(0, 2)) == 2:
            return {"x": draw_values(draw, (), (shape[kind is Product],), dtype)}
        return {"x": draw_values(draw, batch if draw(st.booleans()) else (), matrix, dtype)}

    return draw_case(draw, kind, draw_x, planned)


@st.composite
def samplings(draw):
    def draw_factors(shape, batch, dtype):
        depth = draw(widths)
        return {
            name: draw_values(draw, batch, (side, depth), draw_partner(draw, dtype, INEXACT))
            for name, side in zip("uv", shape, strict=True)
        }

    return draw_case(draw, Sampled, draw_factors)


@st.composite
def matrices(draw, kind, planned=True):
    return draw_case(draw, kind, lambda *_: {}, planned)


@st.composite
def dense_matrices(draw):
    rng, shape = draw(rngs), (draw(sides), draw(sides | st.just(1031)))
    dense = data.noise(rng, shape, draw(dtypes))
    dense[rng.random(shape) >= draw(st.sampled_from([0.3, 0.02, 1, 0]))] = 0
    return np.broadcast_to(dense[:1], shape) if draw(rarely) else dense


@many_examples
@given(case=products(Product))
def test_a_times_x(backend, case):
    case.check(backend)


@given(case=products(ProductFromTheLeft))
def test_x_times_a(backend, case):
    case.check(backend)


@many_examples
@given(case=products(Product, planned=False))
def test_products_without_a_plan(backend, case):
    case.check(backend)


@given(case=samplings())
def test_sddmm(backend, case):
    case.check(backend)


@given(case=matrices(ToDense))
def test_todense(backend, case):
    case.check(backend)


@given(case=matrices(ToDense, planned=False))
def test_todense_without_a_plan(backend, case):
    case.check(backend)


@given(case=matrices(Case), format=formats)
def test_conversions(backend, case, format):
    check_conversion(backend, case, format)


@given(
    dense=dense_matrices(),
    format=formats,
    nnz=st.sampled_from([None, None, 7, 100, 5000, 1, 0]),
    index_dtype=index_dtypes,
    planned=st.booleans(),
    layout=strategies.layouts(),
)
def test_fromdense(backend, dense, format, nnz, index_dtype, planned, layout):
    A = check_fromdense(backend, dense, format, nnz, index_dtype, planned=planned, layout=layout)
    if planned:
        kept = patterns.Pattern(*np.nonzero(dense != 0), dense.shape).select(slice(nnz))
        assert_matches(backend.read(A.todense()), oracle.todense(kept, dense[kept.row, kept.col]))
