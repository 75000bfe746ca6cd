"""Random calls of the Sparse operators. Each builds its matrix too, and so surveys and plans."""

import math
from functools import partial

import numpy as np

import warpfuse as wf
from decode.choices import one_of, sometimes
from robustness.call import Call, arrays_in
from robustness.draws.choices import aligned, any_layouts, sides, up_to, usually, values
from sparse import oracle, patterns
from sparse.cases import VIEWS, Case, Inputs, Product, ProductFromTheLeft, Sampled, ToDense
from sparse.conversions import arrays_of, assert_arrays
from sparse.patterns import FORMATS, INDEX_NAMES
from support import data
from support.dtypes import DTYPES, INEXACT, INTEGERS
from support.layouts import poison
from support.tolerances import assert_matches
from warpfuse.compat import jax_sparse


def _pattern(rng, format, entries, shape=None):
    if shape is None:
        rows = max(round(entries / up_to(rng, one_of(rng, 30, 3000))), 1)
        shape = (rows, one_of(rng, rows, rows, up_to(rng, max(int(entries), 2))))
    if 0 in shape or sometimes(rng, 0.02):
        return patterns.of_entries([], shape)
    mean = max(round(entries / shape[0]), 1)
    match one_of(rng, "uniform", "even", "power law", "banded", "one long row", "mostly empty"):
        case "uniform":
            pattern = patterns.uniform(rng, shape, mean)
        case "even":
            pattern = patterns.with_lengths(rng, [mean] * shape[0], shape[1])
        case "power law":
            pattern = patterns.power_law(rng, shape, min(30 * mean**2, int(entries) + 1))
        case "banded":
            reach = mean * up_to(rng, 300)
            pattern = patterns.banded(shape, np.unique(rng.integers(-reach, reach, mean)))
        case "one long row":
            lengths = rng.integers(mean + 1, size=shape[0])
            lengths[rng.integers(shape[0])] = entries // 2
            pattern = patterns.with_lengths(rng, lengths, shape[1])
        case _:
            lengths = (rng.random(shape[0]) < 0.1) * 8 * mean
            pattern = patterns.with_lengths(rng, lengths, shape[1])
    if sometimes(rng, 0.5):
        pattern = patterns.Pattern(*np.divmod(np.unique(_places(pattern)), shape[1]), shape)
    order = one_of(rng, "rows", "none", "columns") if format == "coo" else "rows"
    if order == "columns":
        return pattern.T.by_rows().T
    return pattern if order == "rows" else pattern.shuffled(rng)


def _places(pattern):
    return pattern.row * pattern.shape[1] + pattern.col


def _batch(rng):
    return one_of(rng, (3,), (2,), (1,), (2, 3), (0,)) if sometimes(rng, 0.2) else ()


def _values(rng, case, batch, shape, dtype):
    generate = data.small_integers if case.exact else data.noise
    return values(rng, generate, (*usually(rng, batch), *shape), dtype)


def _case(rng, kind, entries, batch=(), planless_format=None, shape=None):
    """With its values, but no other operand yet."""
    format, planned = planless_format or one_of(rng, *FORMATS), planless_format is None
    pattern = _pattern(rng, format, entries / max(math.prod(batch), 1), shape)
    views = VIEWS if planned else ["A", "A.T"] if kind is Product else ["A"]
    if not planned and sometimes(rng):
        pattern = patterns.with_padding(rng, pattern, format, far=2**31 - 1)
    widths = one_of(rng, *INTEGERS), one_of(rng, *INTEGERS)
    case = kind(
        pattern, {}, format, one_of(rng, *views), planned, widths, exact=sometimes(rng, 0.5)
    )
    own_batch = batch if sometimes(rng, 0.5) else ()
    case.arrays["data"] = _values(rng, case, own_batch, (pattern.nnz,), one_of(rng, *INEXACT))
    return case


def _partner(rng, case, others):
    return one_of(rng, *others) if sometimes(rng, 0.25) else case.arrays["data"].dtype


def _arrays_and_layouts(rng, case, written=()):
    arrays = case.arrays | case.pattern.indices(case.format, case.index_dtypes)
    if written:
        arrays["out"] = poison(case.shape, case.dtype)
    layouts = any_layouts(rng, arrays, written)
    # The framework conjugates the values of such a view.
    return arrays, aligned(layouts, "data") if case.view in ("A.H", "A.conj()") else layouts


def _call(rng, case):
    written = ("out",) if case.planned and sometimes(rng, 0.6) else ()

    def run(_, placed):
        inputs = Inputs(placed)
        if case.planned:
            inputs.matrix = case.matrix_on(inputs)
        return (case.call(inputs),)

    def verify(backend, held, results):
        case.verify(backend, held, *results)

    arrays, layouts = _arrays_and_layouts(rng, case, written)
    return Call(str(case), arrays, layouts, run, verify, written, uses_atomics=not case.planned)


def _width(rng, size):
    return 0 if sometimes(rng, 0.01) else up_to(rng, min(size, 600))


def _product(rng, size, planless_format=None, by_vector=None):
    planned = planless_format is None
    kind = ProductFromTheLeft if planned and sometimes(rng, 0.25) else Product
    by_vector = sometimes(rng, 0.4) if by_vector is None else by_vector
    batch, width = _batch(rng) if planned else (), 3 if by_vector else _width(rng, size)
    case = _case(rng, kind, size / max(width, 3), batch, planless_format)
    depth = case.viewed()[0].shape[kind is Product]
    shape = (depth,) if by_vector else (depth, width) if kind is Product else (width, depth)
    dtype = _partner(rng, case, DTYPES)
    case.arrays["x"] = _values(rng, case, () if by_vector else batch, shape, dtype)
    return _call(rng, case)


def _coo_spmm(rng, size):
    """It alone takes a batch of patterns."""
    if sometimes(rng, 0.5):
        return _product(rng, size, "coo", by_vector=False)
    batch, entries, width = sides(rng, 3, size)
    shape, transpose = (up_to(rng, entries + 3), up_to(rng, entries + 3)), sometimes(rng, 0.5)
    dtype, index_dtype = one_of(rng, *INEXACT), one_of(rng, *INTEGERS)
    # The last of each is out of range, and so padding.
    row, col = (rng.integers(side + 1, size=(batch, entries), dtype=index_dtype) for side in shape)
    stored = data.small_integers(rng, (batch, entries), dtype)
    x = values(rng, data.small_integers, (batch, shape[not transpose], width), dtype)
    arrays = {"data": stored.ravel(), "row": row.ravel(), "col": col.ravel(), "x": x}
    options = {"transpose": transpose, "shape": (batch, *shape)}

    def run(_, placed):
        return (jax_sparse.coo_spmm(**arrays_in(placed), **options),)

    def verify(_backend, _held, results):
        # As one matrix, with the batch down its diagonal.
        inside = (row < shape[0]) & (col < shape[1])
        first = np.arange(batch)[:, None]
        places = ((first * side + own)[inside] for side, own in zip(shape, (row, col), strict=True))
        whole = patterns.Pattern(*places, (batch * shape[0], batch * shape[1]))
        exact = oracle.matmul(whole.T if transpose else whole, stored[inside], x.reshape(-1, width))
        assert results[0].dtype == dtype
        assert_matches(results[0], exact.reshape(batch, -1, width))

    layouts = any_layouts(rng, arrays)
    return Call(f"coo_spmm {options}", arrays, layouts, run, verify, uses_atomics=True)


def _sddmm(rng, size):
    batch, depth = _batch(rng), _width(rng, size)
    case = _case(rng, Sampled, size / max(depth, 3), batch)
    for name, side in zip("uv", case.viewed()[0].shape, strict=True):
        case.arrays[name] = _values(rng, case, batch, (side, depth), _partner(rng, case, INEXACT))
    return _call(rng, case)


def _todense(rng, size, planless_format=None):
    batch = () if planless_format else _batch(rng)
    shape = sides(rng, 2, size / max(math.prod(batch), 1), True)
    entries = size / (3 * up_to(rng, 100))
    return _call(rng, _case(rng, ToDense, entries, batch, planless_format, shape))


def _conversion(format, rng, size):
    """Duplicates stay, and so does the order within a row. COO keeps the whole order."""
    case = _case(rng, Case, size / 3, _batch(rng))

    def run(_, placed):
        return tuple(arrays_of(getattr(case.matrix_on(placed), f"to{format}")()))

    def verify(backend, _, results):
        pattern, stored = case.viewed()
        order = np.argsort(pattern.row, kind="stable") if format == "csr" else slice(None)
        assert_arrays(backend, results, stored[..., order], pattern.select(order).indices(format))

    return Call(f"to{format} of {case}", *_arrays_and_layouts(rng, case), run, verify)


def _fromdense(rng, size, planless_format=None):
    format, index_dtype = planless_format or one_of(rng, *FORMATS), one_of(rng, *INTEGERS)

    def generate(rng, shape, dtype):
        dense = data.noise(rng, shape, dtype)
        dense[rng.random(shape) >= one_of(rng, 0.3, 0.3, 0.02, 1, 0)] = 0
        return dense

    arrays = {"x": values(rng, generate, sides(rng, 2, size, True), one_of(rng, *INEXACT))}
    found = int(np.count_nonzero(arrays["x"] != 0))
    nnz = one_of(rng, found if planless_format else None, int(rng.integers(2 * found + 9)))

    def run(_, placed):
        if planless_format:
            function = getattr(jax_sparse, f"{format}_fromdense")
            return function(placed["x"].array, nnz=nnz, index_dtype=index_dtype)
        return tuple(arrays_of(wf.sparse.fromdense(placed["x"].array, format, nnz, index_dtype)))

    def verify(backend, _, results):
        assert [x.dtype for x in results] == [arrays["x"].dtype, index_dtype, index_dtype]
        assert_arrays(backend, results, *oracle.fromdense(arrays["x"], format, nnz))

    name = f"{format}_fromdense" if planless_format else f"fromdense to {format}"
    description = f"{name}, nnz={nnz}, {index_dtype} {INDEX_NAMES[format]}"
    return Call(description, arrays, any_layouts(rng, arrays), run, verify)


DRAWS = {
    wf.sparse.matmul: _product,
    wf.sparse.sddmm: _sddmm,
    wf.sparse.fromdense: _fromdense,
    wf.sparse.Matrix.todense: _todense,
    wf.sparse.Matrix.tocsr: partial(_conversion, "csr"),
    wf.sparse.Matrix.tocoo: partial(_conversion, "coo"),
    **{
        getattr(jax_sparse, f"{format}_{name}"): partial(draw, planless_format=format)
        for format in FORMATS
        for name, draw in {
            "spmv": partial(_product, by_vector=True),
            "spmm": partial(_product, by_vector=False),
            "todense": _todense,
            "fromdense": _fromdense,
        }.items()
    },
    jax_sparse.coo_spmm: _coo_spmm,
}
