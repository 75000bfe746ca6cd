"""A plan is no larger than the index arrays, and no call takes memory beyond its job."""

import tracemalloc

import numpy as np
import pytest

import warpfuse as wf
from sparse import patterns
from sparse.cases import ROUTES, build, product, route_name, stored_for
from sparse.conversions import arrays_of
from sparse.patterns import FORMATS
from support.backends import once_on_each_device, only_on
from support.dtypes import F32, I32, I64, INTEGERS
from support.memory import scratch_bytes

PATTERNS = {
    "band": lambda _: patterns.banded((70_000, 70_000), [-300, -1, 0, 1, 300]),
    "few-columns": lambda rng: patterns.uniform(rng, (5000, 5000), 8),
    "scattered": lambda rng: patterns.uniform(rng, (70_000, 70_000), 4),
    "power-law": lambda rng: patterns.power_law(rng, (20_000, 20_000), 2000),
    "few-rows": lambda rng: patterns.uniform(rng, (25, 10_000), 5000),
}


def assert_within_budget(A, transposed):
    index_bytes = sum(array.nbytes for array in arrays_of(A)[1:])
    assert 0 < (A.T if transposed else A).plan_bytes <= (1 + transposed) * index_bytes


@once_on_each_device
@pytest.mark.parametrize("index_dtype", INTEGERS, ids=str)
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", PATTERNS)
def test_a_plan_is_no_larger_than_the_index_arrays(backend, rng, name, format, index_dtype):
    stored = PATTERNS[name](rng).stored_as(format, rng)
    A = build(backend, stored, np.ones(stored.nnz, F32), format, (index_dtype,) * 2)
    for transposed in (False, True):
        assert_within_budget(A, transposed)


@once_on_each_device
def test_the_plan_of_a_large_unsorted_matrix_with_one_entry_a_row(backend, rng):
    """Its row starts and its order fill the budget, but for the one start too many."""
    rows = 2**20 + 5
    row = np.append(rng.permutation(rows), rng.integers(rows, size=20))
    stored = patterns.Pattern(row, rng.integers(rows, size=len(row)), (rows, rows))
    case = product(rng, stored, ("coo", "A", True))
    inputs = case.place(backend)
    assert_within_budget(inputs.matrix, False)
    case.verify(backend, inputs, case.call(inputs))


def bytes_beyond_the_result(backend, work):
    if backend.on_gpu:
        return scratch_bytes(backend, work)
    tracemalloc.start()
    try:
        result = work()
        return tracemalloc.get_traced_memory()[1] - result.nbytes
    finally:
        tracemalloc.stop()


@once_on_each_device
def test_the_measure_sees_a_temporary(backend):
    x = backend.full((2**20,), 1, F32)
    assert bytes_beyond_the_result(backend, lambda: (x * x).sum()) >= x.nbytes


@once_on_each_device
@pytest.mark.parametrize("route", ROUTES, ids=route_name)
def test_a_product_keeps_no_term_for_each_entry_and_column(backend, rng, route):
    stored, width = stored_for(rng, patterns.uniform(rng, (300, 300), 400), route), 128
    case = product(rng, stored, route, width, layouts={})
    inputs = case.place(backend)
    case.call(inputs)
    terms = stored.nnz * width * F32.itemsize
    assert bytes_beyond_the_result(backend, lambda: case.call(inputs)) < terms / 16


@once_on_each_device
@pytest.mark.parametrize("format", FORMATS)
def test_nothing_is_expanded_and_nothing_dense_is_made(backend, format):
    side, width, batch = 30_000, 16, 8
    A = build(backend, patterns.banded((side, side), [0]), np.ones(side, F32), format)
    A.prepare(transpose=True)
    buffer = backend.array(np.ones(width, F32).view(np.uint8))
    x = backend.view(buffer, F32, (batch, side, width), (0, 0, 1), 0)
    for work in (lambda: A @ x, lambda: A.T @ x, lambda: wf.sparse.sddmm(A, x, x)):
        assert bytes_beyond_the_result(backend, work) < batch * side * width * F32.itemsize / 4


@only_on("torch-cuda")
def test_new_values_and_views_share_the_plans(backend, rng):
    pattern = patterns.ragged(rng)
    A = build(backend, pattern, np.ones(pattern.nnz, F32), "csr", (I32, I64))
    A.prepare(transpose=True)
    before = backend.torch.cuda.memory_allocated()
    others = [B.prepare(transpose=True) for B in (A.T, A.H, A.T.T, A.with_data(A.data))]
    assert backend.torch.cuda.memory_allocated() <= before, others
