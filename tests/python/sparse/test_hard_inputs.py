"""Inputs that have broken other libraries.

Those past 2^31 are in test_huge.py, and streams and graphs are in test_repeatability.py.
"""

import numpy as np
import pytest

import warpfuse as wf
from frameworks.drivers import JaxDriver
from sparse import oracle, patterns
from sparse.cases import ROUTES, build, product, route_name
from sparse.patterns import FORMATS
from support import data
from support.backends import on_torch, once_on_each_device
from support.dtypes import C64, C128, F32, F64
from support.errors import raises
from support.layouts import OFFSET, TRANSPOSED
from support.tolerances import assert_matches
from warpfuse.compat import jax_sparse

each_route = pytest.mark.parametrize("route", ROUTES, ids=route_name)
each_format = pytest.mark.parametrize("format", FORMATS)
with_and_without_plan = pytest.mark.parametrize("planned", [True, False])


def multiplier(driver, pattern, format, planned, transpose=False):
    """(data, x) -> A @ x, or A.T @ x."""
    if planned:
        A = build(driver, pattern, np.ones(pattern.nnz, F32), format).prepare(transpose=True)
        return lambda values, x: (A.T if transpose else A).with_data(values) @ x
    indices = [driver.array(array) for array in pattern.indices(format).values()]

    def multiply(values, x):
        function = getattr(jax_sparse, f"{format}_{'spmv' if x.ndim == 1 else 'spmm'}")
        return function(values, *indices, x, transpose=transpose, shape=pattern.shape)

    return multiply


@each_format
@with_and_without_plan
@pytest.mark.parametrize(("columns", "dtype"), [((), F64), ((4,), C128)], ids=["vector", "matrix"])
def test_the_values_gradient_of_a_transposed_product(driver, rng, format, planned, columns, dtype):
    pattern = patterns.of_entries([(0, 2), (0, 1), (1, 0), (1, 2)], (2, 3))
    values, x, weights = (data.noise(rng, s, dtype) for s in [(4,), (2, *columns), (3, *columns)])
    multiply = multiplier(driver, pattern, format, planned, transpose=True)
    on_device = driver.array(x), driver.array(weights)

    def loss(values):
        return (multiply(values, on_device[0]) * on_device[1]).sum().real

    found = driver.read(driver.staged(driver.grad(loss))(driver.array(values)))
    expected = oracle.finite_differences(
        lambda values: (oracle.matmul(pattern.T, values, x) * weights).sum().real, values
    )
    np.testing.assert_allclose(driver.own_convention(found), expected, atol=1e-8)


def peak_bytes(driver, function, *arrays):
    """The results, and no less than the most memory that the call held at once."""
    if isinstance(driver, JaxDriver):
        compiled = driver.staged(function).lower(*arrays).compile()
        sizes = compiled.memory_analysis()
        return compiled(*arrays), sizes.temp_size_in_bytes + sizes.output_size_in_bytes
    if driver.device == "cuda":
        cuda = driver.torch.cuda
        cuda.reset_peak_memory_stats()
        before = cuda.memory_allocated()
        return function(*arrays), cuda.max_memory_allocated() - before
    with driver.torch.autograd.profiler.profile(profile_memory=True) as profile:
        results = function(*arrays)
    return results, sum(max(each.self_cpu_memory_usage, 0) for each in profile.function_events)


@each_format
@with_and_without_plan
@pytest.mark.parametrize(
    ("pattern", "width"),
    [
        (patterns.banded((110_000, 110_000), [0]), 2),
        (patterns.banded((400, 400), range(-400, 400)), 128),
    ],
    ids=["identity", "long-rows"],
)
def test_backward_builds_nothing_dense(driver, rng, format, planned, pattern, width):
    """Nor anything of size nnz * columns."""
    values = np.ones(pattern.nnz, F32)
    x, cotangent = (data.small_integers(rng, (side, width), F32) for side in pattern.shape)
    multiply = multiplier(driver, pattern, format, planned)

    def gradients(values, x, cotangent):
        return driver.vjp(multiply, values, x)[1](cotangent)

    found, peak = peak_bytes(driver, gradients, *map(driver.array, (values, x, cotangent)))
    assert values.nbytes <= peak < 20 * (values.nbytes + x.nbytes)
    dense_is_small = width > 2
    exact = (cotangent @ x.T).ravel() if dense_is_small else (cotangent * x).sum(1)
    assert_matches(driver.read(found[0]), exact)
    assert_matches(driver.read(found[1]), 0 * x + cotangent.sum(0) if dense_is_small else cotangent)


@each_format
@with_and_without_plan
def test_vmap_over_20_vectors(driver, rng, format, planned):
    pattern = patterns.banded((110_000, 110_000), [0])
    values, xs = (data.small_integers(rng, shape, F32) for shape in [(110_000,), (20, 110_000)])
    multiply, on_device = multiplier(driver, pattern, format, planned), driver.array(values)
    found = driver.staged(driver.vmap(lambda x: multiply(on_device, x)))(driver.array(xs))
    assert_matches(driver.read(found), values * xs)


@each_route
def test_a_transposed_x_and_values_expanded_from_one_scalar(backend, rng, route):
    stored = patterns.ragged(rng).stored_as(route[0], rng)
    case = product(rng, stored, route, 7, layouts={"x": TRANSPOSED, "data": OFFSET})
    case.check(backend)
    case.arrays["data"] = np.broadcast_to(F32.type(3), stored.nnz)
    case.check(backend)


@on_torch
@each_format
@with_and_without_plan
@pytest.mark.parametrize(
    "view", [lambda z: z.conj(), lambda z: z.conj().imag], ids=["conj", "imag"]
)
def test_pytorch_s_lazy_conjugates(backend, rng, format, planned, view):
    pattern = patterns.uniform(rng, (9, 7), 3)
    values, x = (data.small_integers(rng, shape, C64) for shape in [(pattern.nnz,), (7, 3)])
    found = multiplier(backend, pattern, format, planned)(
        *(view(backend.array(z)) for z in (values, x))
    )
    assert_matches(backend.read(found), oracle.matmul(pattern, view(values), view(x)))
    A = wf.sparse.fromdense(view(backend.array(x)), format)
    assert_matches(backend.read(A.todense()), view(x))


@once_on_each_device
@each_route
def test_5_by_5_times_1_048_561_columns(backend, rng, route):
    """One more than 16 columns for each of the 65,535 blocks along a grid's second dimension."""
    pattern = patterns.of_entries([(0, 4), (0, 1), (2, 2), (4, 0)], (5, 5))
    case = product(rng, pattern, route, 1_048_561)
    inputs = case.place(backend)
    dense = oracle.todense(*case.viewed()).astype(F32)
    np.testing.assert_array_equal(backend.read(case.call(inputs)), dense @ case.arrays["x"])


@each_route
def test_a_repeated_entry_adds(backend, rng, route):
    case = product(rng, patterns.of_entries([(0, 0)] * 3, (2, 2)), route)
    case.arrays["data"][:], case.arrays["x"][:] = [1, 2, 4], [10, 100]
    assert case.check(backend).tolist() == [70, 0]


@each_format
def test_an_index_equal_to_the_shape(backend, format):
    pattern, values = patterns.of_entries([(0, 0), (0, 0), (1, 2)], (2, 2)), np.ones(3, F32)
    with raises(IndexError, f"sparse.{format}", "2"):
        build(backend, pattern, values, format)
    multiply = multiplier(backend, pattern, format, planned=False)
    found = multiply(backend.array(values), backend.array([10, 100], F32))
    assert backend.read(found).tolist() == [20, 0]
