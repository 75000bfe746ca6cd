"""compat.jax_sparse against jax.experimental.sparse, always with traced indices.

Gradients come from finite differences, since JAX's own has been wrong for transposed products.
tests/python/sparse/ runs the same functions on far more patterns, dtypes and layouts.
"""

import importlib
from functools import partial

import numpy as np
import pytest

from frameworks.catalogue import assert_close
from frameworks.drivers import on_jax
from sparse import oracle, patterns
from sparse.conversions import assert_arrays
from sparse.patterns import FORMATS
from support import data
from support.dtypes import BF16, C64, C128, F32, F64, I32, I64
from support.errors import raises
from support.tolerances import assert_matches
from warpfuse.compat import jax_sparse

SHAPE, NNZ = (6, 4), 11

each_format = pytest.mark.parametrize("format", FORMATS)
each_direction = pytest.mark.parametrize("transpose", [False, True])
each_kind = pytest.mark.parametrize(("kind", "columns"), [("spmv", ()), ("spmm", (3,))])


@pytest.fixture
def theirs():
    return importlib.import_module("jax.experimental.sparse")


def random_pattern(rng, format):
    """Unsorted, with a duplicate, a column out of range, and an entry past the last row."""
    row, col = (rng.integers(side, size=NNZ) for side in SHAPE)
    row[1], col[1], col[2], row[3] = row[0], col[0], SHAPE[1], SHAPE[0]
    return patterns.Pattern(row, col, SHAPE).stored_as(format, rng)


def operands(rng, pattern, format, transpose=False, columns=(), dtype=F32):
    """data, the two index arrays, and x."""
    x = data.small_integers(rng, (SHAPE[not transpose], *columns), dtype)
    return [data.small_integers(rng, (pattern.nnz,), dtype), *pattern.indices(format).values(), x]


def ours(format, kind, **options):
    return partial(getattr(jax_sparse, f"{format}_{kind}"), **{"shape": SHAPE} | options)


def exact_product(pattern, transpose, values, x):
    return oracle.matmul(pattern.T if transpose else pattern, values, x)


def run(driver, function, *arrays):
    return driver.staged(function)(*map(driver.array, arrays))


@on_jax
@each_format
@each_direction
@each_kind
def test_products_and_todense_equal_jax_s(driver, theirs, rng, format, transpose, kind, columns):
    """JAX runs on the CPU. It ignores padding only if both its indices are out of range."""
    pattern = random_pattern(rng, format)
    padding = ~pattern.in_range()
    pattern.row[padding], pattern.col[padding] = SHAPE
    pattern = pattern.stored_as(format, rng)
    arrays = operands(rng, pattern, format, transpose, columns, C64 if transpose else F32)
    multiply = getattr(theirs, f"{format}_{'matmat' if columns else 'matvec'}")

    def in_jax(*arrays):
        matrix = getattr(theirs, format.upper())(arrays[:3], shape=SHAPE)
        return multiply(matrix, arrays[3], transpose=transpose), matrix.todense()

    def in_warpfuse(*arrays):
        product = ours(format, kind, transpose=transpose)(*arrays)
        return product, ours(format, "todense")(*arrays[:3])

    with driver.jax.default_device(driver.jax.devices("cpu")[0]):
        references = driver.jax.jit(in_jax)(*arrays)
    for found, expected in zip(run(driver, in_warpfuse, *arrays), references, strict=True):
        assert driver.owns(found)
        np.testing.assert_array_equal(driver.read(found), np.asarray(expected), strict=True)


@on_jax
@each_format
@pytest.mark.parametrize(("nnz", "index_dtype"), [(3, I32), (7, I64), (12, I32)], ids=str)
def test_fromdense_equals_jax_s(driver, theirs, format, nnz, index_dtype):
    dense = np.array([[1, 0, 2, -0.0], [0, 0, 0, 0], [np.nan, 3, 0, 4], [0, 5, 6, 0]], F32)
    function = partial(getattr(jax_sparse, f"{format}_fromdense"), nnz=nnz, index_dtype=index_dtype)
    with driver.jax.default_device(driver.jax.devices("cpu")[0]):
        convert = partial(getattr(theirs, f"{format}_fromdense"), nse=nnz, index_dtype=index_dtype)
        references = driver.jax.tree.leaves(driver.jax.jit(convert)(dense))
    for found, expected in zip(run(driver, function, dense), references, strict=True):
        np.testing.assert_array_equal(driver.read(found), np.asarray(expected), strict=True)


@on_jax
@each_format
@each_direction
def test_one_compilation_serves_any_pattern(driver, rng, format, transpose):
    traces = []

    @driver.jax.jit
    def multiply(*arrays):
        traces.append(None)
        return ours(format, "spmv", transpose=transpose)(*arrays)

    for _ in range(4):
        pattern = random_pattern(rng, format)
        arrays = operands(rng, pattern, format, transpose, dtype=BF16)
        arrays[0][~pattern.in_range()] = np.nan
        found = driver.read(multiply(*map(driver.array, arrays)))
        assert_matches(found, exact_product(pattern, transpose, arrays[0], arrays[3]))
    assert len(traces) == 1


def assert_gradients(driver, rng, function, exact, arrays, chosen):
    """`exact` is `function` on the host, of the arrays that are `chosen` alone."""
    points = [arrays[i] for i in chosen]
    weights = data.noise(rng, exact(*points).shape, points[0].dtype)

    def loss(weights, *arrays):
        return (function(*arrays) * weights).sum().real

    found = run(driver, driver.grad(loss, tuple(i + 1 for i in chosen)), weights, *arrays)
    for i, gradient in enumerate(found):

        def exact_loss(moved, i=i):
            return (exact(*points[:i], moved, *points[i + 1 :]) * weights).sum().real

        expected = oracle.finite_differences(exact_loss, points[i])
        assert_close(driver.own_convention(driver.read(gradient)), expected)


@each_format
@each_direction
@each_kind
def test_gradients_of_products(driver, rng, format, transpose, kind, columns):
    """Padding's is 0."""
    pattern = random_pattern(rng, format)
    arrays = operands(rng, pattern, format, transpose, columns, C128 if columns else F64)
    function = ours(format, kind, transpose=transpose)
    assert_gradients(
        driver, rng, function, partial(exact_product, pattern, transpose), arrays, (0, 3)
    )


@each_format
def test_the_gradient_of_todense(driver, rng, format):
    pattern = random_pattern(rng, format)
    arrays = operands(rng, pattern, format, dtype=C128)[:3]
    exact = partial(oracle.todense, pattern)
    assert_gradients(driver, rng, ours(format, "todense"), exact, arrays, (0,))


@each_format
@pytest.mark.parametrize("nnz", [2, 6])
def test_the_gradient_of_fromdense_reaches_only_what_was_kept(driver, rng, format, nnz):
    """Padding points at element (0, 0), and must add nothing there."""
    dense = np.array([[1.0, 0, 2], [0, 3, 0]])
    kept = np.flatnonzero(dense)[:nnz]
    function = partial(getattr(jax_sparse, f"{format}_fromdense"), nnz=nnz, index_dtype="int32")

    def exact(dense):
        return np.pad(dense.ravel()[kept], (0, nnz - len(kept)))

    assert_gradients(driver, rng, lambda dense: function(dense)[0], exact, [dense], (0,))


@each_format
@each_direction
@pytest.mark.parametrize(
    "mapped", [(0, 1, 2, 3), (1, 2), (0,), (3,)], ids=["all", "indices", "data", "x"]
)
def test_vmap_and_its_gradients(driver, rng, format, transpose, mapped):
    """An argument that is not mapped gets the sum of the examples' gradients."""
    each = [random_pattern(rng, format) for _ in range(3)]
    each = each if 1 in mapped else each[:1] * 3
    examples = [operands(rng, pattern, format, transpose, dtype=F64) for pattern in each]
    arrays = [
        np.stack(x) if i in mapped else x[0] for i, x in enumerate(zip(*examples, strict=True))
    ]
    axes = tuple(0 if i in mapped else None for i in range(4))
    function = driver.vmap(ours(format, "spmv", transpose=transpose), axes)

    def exact(values, x):
        values, x = (np.broadcast_to(array, (3, array.shape[-1])) for array in (values, x))
        return np.stack([exact_product(each[i], transpose, values[i], x[i]) for i in range(3)])

    assert_matches(driver.read(run(driver, function, *arrays)), exact(arrays[0], arrays[3]))
    assert_gradients(driver, rng, function, exact, arrays, (0, 3))


@each_format
def test_vmap_to_sparse_and_back(driver, rng, format):
    dense = data.noise(rng, (3, *SHAPE), F32) * (rng.random((3, *SHAPE)) < 0.4)
    dense[1] = 0

    def there_and_back(dense):
        arrays = getattr(jax_sparse, f"{format}_fromdense")(dense, nnz=24, index_dtype="int32")
        return ours(format, "todense")(*arrays)

    assert_matches(driver.read(run(driver, driver.vmap(there_and_back), dense)), dense)


def batched_coo(rng, transpose, dtype):
    """coo_spmm of three matrices, its arguments, and its exact function of data and x."""
    each = [random_pattern(rng, "coo") for _ in range(3)]
    *entries, x = zip(*(operands(rng, p, "coo", transpose, (2,), dtype) for p in each), strict=True)

    def exact(values, x):
        shares = values.reshape(3, NNZ)
        return np.stack([exact_product(each[i], transpose, shares[i], x[i]) for i in range(3)])

    function = ours("coo", "spmm", transpose=transpose, shape=(3, *SHAPE))
    return function, [*map(np.concatenate, entries), np.stack(x)], exact


@each_direction
@pytest.mark.parametrize("dtype", [BF16, F32, C128], ids=str)
def test_a_batch_of_coo_matrices(backend, rng, transpose, dtype):
    function, arrays, exact = batched_coo(rng, transpose, dtype)
    found = function(*map(backend.array, arrays))
    assert backend.owns(found)
    assert_matches(backend.read(found), exact(arrays[0], arrays[3]))


@each_direction
def test_the_gradients_of_a_batch_of_coo_matrices(driver, rng, transpose):
    function, arrays, exact = batched_coo(rng, transpose, F64)
    assert_gradients(driver, rng, function, exact, arrays, (0, 3))


def test_a_batch_needs_equal_shares_and_a_matrix_for_each(backend, rng):
    function, arrays, _ = batched_coo(rng, False, F32)
    *entries, x = map(backend.array, arrays)
    with raises(ValueError, "coo_spmm", "data", "(32,)", "3"):
        function(*(array[1:] for array in entries), x)
    with raises(ValueError, "coo_spmm", "x", "(2, 4, 2)", "3"):
        function(*entries, x[1:])


@each_format
def test_the_functions_chain_in_any_framework(backend, rng, format):
    dense, x = np.array([[0, 2, 0], [3, 0, 4]], F32), data.small_integers(rng, (3, 2), F32)
    function = getattr(jax_sparse, f"{format}_fromdense")
    arrays = function(backend.array(dense), nnz=5, index_dtype=backend.dtype(I64))
    assert_arrays(backend, arrays, *oracle.fromdense(dense, format, 5))
    found = ours(format, "spmm", shape=(2, 3))(*arrays, backend.array(x))
    assert_matches(backend.read(found), dense @ x)
    assert_matches(backend.read(ours(format, "todense", shape=(2, 3))(*arrays)), dense)
