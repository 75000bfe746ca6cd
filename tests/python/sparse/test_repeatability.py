"""The same inputs give the same bits: in every run, on any threads or stream, and from a graph."""

import dataclasses
from functools import partial

import pytest

from sparse import oracle, patterns
from sparse.cases import ROUTES, build, densified, product, route_name, sampled, stored_for
from sparse.conversions import assert_arrays
from sparse.patterns import FORMATS
from support import data
from support.backends import on_gpu, once_on_each_device, only_on
from support.dtypes import C64, F32, I32
from support.layouts import Placed, overwrite
from support.streams import late_inputs
from support.threads import cpu_threads, run_together
from support.tolerances import assert_matches, assert_same_bits
from warpfuse.compat import jax_sparse

each_route = pytest.mark.parametrize("route", ROUTES, ids=route_name)
# The others add with atomics on a GPU.
each_ordered_route = pytest.mark.parametrize("route", ROUTES[:5], ids=route_name)
each_format = pytest.mark.parametrize("format", FORMATS)


def skewed(rng):
    """Enough work for several threads, with rows that many of them share."""
    lengths = rng.integers(30, size=5000)
    lengths[[3, 2500, 2501]] = 50_000, 300, 10_000
    return patterns.with_lengths(rng, lengths, 400)


def products(rng, route, make_pattern=skewed):
    stored = stored_for(rng, make_pattern(rng), route)
    return [product(rng, stored, route, width, exact=False) for width in (None, 8)]


def others(rng, format):
    stored = patterns.ragged(rng).stored_as(format, rng)
    return [
        sampled(rng, stored, format, 40, exact=False),
        densified(rng, stored, format, exact=False),
    ]


def with_new_values(rng, case):
    """Without a plan, the pattern changes too."""
    arrays = {name: data.noise(rng, x.shape, x.dtype) for name, x in case.arrays.items()}
    pattern = case.pattern
    if not case.planned:
        rows, columns = (rng.permutation(side) for side in pattern.shape)
        pattern = patterns.Pattern(rows[pattern.row], columns[pattern.col], pattern.shape)
        pattern = pattern.stored_as(case.format, rng)
    return dataclasses.replace(case, arrays=arrays, pattern=pattern, exact=False)


def assert_repeatable(backend, case):
    """Every other run has a new plan."""
    first = case.check(backend)
    for _ in range(3):
        inputs = case.place(backend)
        for _ in range(2):
            assert_same_bits(backend.read(case.call(inputs)), first, str(case))


def assert_same_on_any_threads(backend, case):
    with cpu_threads(1):
        first = case.check(backend)
    for count in (2, 3, 7):
        with cpu_threads(count):
            found = case.call(case.place(backend))
        assert_same_bits(backend.read(found), first, f"{case} on {count} threads")


@once_on_each_device
@each_ordered_route
def test_many_runs_of_a_product(backend, rng, route):
    for case in products(rng, route):
        assert_repeatable(backend, case)


@once_on_each_device
@each_format
def test_many_runs_of_other_operators(backend, rng, format):
    for case in others(rng, format):
        assert_repeatable(backend, case)


@only_on("numpy")
@each_route
def test_products_on_any_number_of_threads(backend, rng, route):
    for case in products(rng, route):
        assert_same_on_any_threads(backend, case)


@only_on("numpy")
@each_format
def test_other_operators_on_any_number_of_threads(backend, rng, format):
    stored = skewed(rng).stored_as(format, rng)
    assert_same_on_any_threads(backend, sampled(rng, stored, format, 8, exact=False))
    for planned in (True, False):
        case = densified(rng, stored, format, planned=planned, exact=False)
        assert_same_on_any_threads(backend, case)


@pytest.mark.parametrize("route", ROUTES[:4], ids=route_name)
def test_several_callers_share_a_matrix(backend, rng, route):
    """They also race to make its transposed plan, each on its own stream."""
    stored = stored_for(rng, patterns.ragged(rng), route)
    case = product(rng, stored, route, 4, C64, exact=False, layouts={})
    xs = [backend.array(data.noise(rng, case.arrays["x"].shape, C64)) for _ in range(4)]
    A, shared = (case.place(backend).matrix for _ in range(2))
    alone = [backend.read(A @ x) for x in xs]

    def work(x):
        if backend.on_gpu:
            backend.stall()
        return [shared @ x for _ in range(5)]

    with cpu_threads(3):
        outcomes = run_together(backend, work, xs)
    for results, expected in zip(outcomes, alone, strict=True):
        for result in results:
            assert_same_bits(backend.read(result), expected)


def cases_of(rng, kind):
    if kind not in FORMATS:
        return products(rng, kind) + products(rng, kind, patterns.ragged)
    without_plan = densified(rng, patterns.ragged(rng), kind, planned=False)
    return [*others(rng, kind), without_plan]


each_kind = pytest.mark.parametrize(
    "kind", [*ROUTES, *FORMATS], ids=[*map(route_name, ROUTES), "csr-others", "coo-others"]
)


@on_gpu
@each_kind
def test_a_side_stream(backend, rng, kind):
    for old in cases_of(rng, kind):
        new = with_new_values(rng, old)
        with late_inputs(backend, old, new) as inputs:
            new.verify(backend, inputs, new.call(inputs))


@on_gpu
@each_format
def test_building_a_matrix_on_a_side_stream(backend, rng, format):
    """Until the stall ends, the index arrays hold what no matrix may."""
    case = product(rng, skewed(rng).stored_as(format, rng), (format, "A.T", True), layouts={})
    inputs, sources = case.place(backend), case.place(backend)
    for placed in inputs.values():
        placed.buffer[...] = 0xFF
    backend.synchronize()
    with backend.side_stream():
        backend.stall()
        overwrite(inputs, sources)
        inputs.matrix = case.matrix_on(inputs)
        case.verify(backend, inputs, case.call(inputs))


@on_gpu
@each_format
def test_a_plan_made_on_a_busy_stream_serves_another_at_once(backend, rng, format):
    case = product(rng, skewed(rng).stored_as(format, rng), (format, "A.T", True), layouts={})
    case.check(backend)
    # Another pattern, so that no freed block holds this plan already.
    case = product(rng, skewed(rng).stored_as(format, rng), (format, "A.T", True), layouts={})
    inputs = case.place(backend)
    backend.synchronize()
    first, second = backend.side_stream(), backend.side_stream()
    with first:
        backend.stall()
        early = case.call(inputs)
    with second:
        late = case.call(inputs)
    backend.synchronize()
    for result in (early, late):
        case.verify(backend, inputs, result)


@only_on("torch-cuda")
@each_kind
def test_capture_then_new_values_then_replay(backend, rng, kind):
    for captured in cases_of(rng, kind):
        inputs = captured.place(backend)
        captured.call(inputs)
        graph, result = backend.capture(partial(captured.call, inputs))
        # Twice, because the second replay meets the scratch that the first one left.
        for _ in range(2):
            case = with_new_values(rng, captured)
            overwrite(inputs, case.place(backend))
            graph.replay()
            case.verify(backend, inputs, result)


@only_on("torch-cuda")
@each_format
def test_a_capture_needs_the_transposed_plan_first(backend, rng, format):
    pattern = patterns.ragged(rng)
    values, x = (data.small_integers(rng, (n,), F32) for n in (pattern.nnz, pattern.shape[0]))
    A, on_device = build(backend, pattern, values, format), backend.array(x)
    with pytest.raises(RuntimeError, match=r"prepare\(transpose=True\)"):
        backend.capture(lambda: (on_device + 1, A.T @ on_device))
    A.prepare(transpose=True)
    graph, result = backend.capture(lambda: A.T @ on_device)
    graph.replay()
    assert_matches(backend.read(result), oracle.matmul(pattern.T, values, x))


@only_on("torch-cuda")
@each_format
def test_fromdense_with_a_given_nnz_is_captured(backend, rng, format):
    def mostly_zeros():
        return data.noise(rng, (70, 90), F32) * (rng.random((70, 90)) < 0.1)

    placed, function = Placed(backend, mostly_zeros()), getattr(jax_sparse, f"{format}_fromdense")
    graph, arrays = backend.capture(lambda: function(placed.array, nnz=630, index_dtype=I32))
    for _ in range(2):
        dense = mostly_zeros()
        overwrite({"x": placed}, {"x": Placed(backend, dense)})
        graph.replay()
        assert_arrays(backend, arrays, *oracle.fromdense(dense, format, 630))
