"""`matmul_plan` tells what a call does, and no call takes more memory than it states."""

import numpy as np
import pytest

import warpfuse as wf
from matmul.cases import product_shape
from matmul.problems import BY_NAME, LAYOUTS, Problem
from support.backends import only_on
from support.dtypes import BF16, F32
from support.memory import scratch_bytes

each_dtype = pytest.mark.parametrize("dtype", [BF16, F32], ids=str)


def blank(backend, shape, dtype, layout="rows"):
    """An array whose values do not matter."""
    strides, start, extent = backend.expressible(LAYOUTS[layout](len(shape))).arrange(shape)
    buffer = backend.full((extent * dtype.itemsize,), 0, np.dtype(np.uint8))
    return backend.view(buffer, dtype, shape, strides, start)


def blanks(backend, problem, dtype):
    shapes = {"a": problem.a, "b": problem.b, "out": product_shape(problem.a, problem.b)}
    pairs = zip(shapes.items(), problem.layouts, strict=True)
    return {name: blank(backend, shape, dtype, layout) for (name, shape), layout in pairs}


def test_planning_writes_nothing(backend, rng):
    case = BY_NAME["odd"].forward(rng, F32, scaled=True)
    placed = case.place(backend)
    plan = case.plan(placed)
    assert isinstance(plan, wf.MatmulPlan)
    assert list(map(type, plan)) == [str, bool, bool, bool, int, int]
    assert plan.route
    assert plan.splits >= 1
    placed["out"].assert_unchanged()


def test_an_empty_product_has_nothing_to_do(backend):
    plan = wf.matmul_plan(blank(backend, (0, 3, 4), F32), blank(backend, (4, 5), F32))
    assert plan == ("empty", False, False, False, 1, 0)


@each_dtype
def test_an_absent_out_is_row_major(backend, dtype):
    arrays = blanks(backend, BY_NAME["large-odd"], dtype)
    assert wf.matmul_plan(arrays["a"], arrays["b"]) == wf.matmul_plan(**arrays)


@each_dtype
def test_a_batch_over_a_shared_operand_is_planned_as_one_matrix(backend, dtype):
    b = blank(backend, (256, 128), dtype)
    stacked, tall = (blank(backend, shape, dtype) for shape in [(8, 4, 16, 256), (512, 256)])
    assert wf.matmul_plan(stacked, b) == wf.matmul_plan(tall, b)


@pytest.mark.parametrize("out", ["rows", "columns"])
@pytest.mark.parametrize("awkward", ["a", "b"])
def test_packing_speaks_of_the_callers_operands(backend, awkward, out):
    """A column-major out makes the back end multiply the transposes, with a and b swapped."""
    layouts = ("stepped", "rows", out) if awkward == "a" else ("rows", "stepped", out)
    square = (2048, 2048)
    plan = wf.matmul_plan(**blanks(backend, Problem("", square, square, layouts), F32))
    assert (plan.packs_a, plan.packs_b, plan.packs_out) == (awkward == "a", awkward == "b", False)
    assert plan.scratch_bytes > 0


@each_dtype
def test_a_broadcast_operand_is_not_expanded(backend, dtype):
    a, b = blank(backend, (512, 8, 1, 64), dtype), blank(backend, (8, 64, 64), dtype)
    assert wf.matmul_plan(a, b).scratch_bytes < 512 * b.nbytes / 8


@only_on("torch-cuda")
@each_dtype
def test_a_call_takes_no_more_memory_than_its_plan_states(backend, dtype):
    for problem in (*BY_NAME.values(), Problem("", (512, 8, 1, 64), (8, 64, 64))):
        arrays = blanks(backend, problem, dtype)
        stated = wf.matmul_plan(**arrays).scratch_bytes
        assert scratch_bytes(backend, wf.matmul, **arrays) <= stated, problem


@only_on("torch-cuda")
@each_dtype
def test_a_shared_gradient_is_not_stored_for_each_matrix(backend, dtype):
    a, b = blank(backend, (4096, 8, 1, 64), dtype), blank(backend, (8, 64, 64), dtype)
    assert scratch_bytes(backend, wf.matmul_backward, a, b, a) < 4096 * b.nbytes / 4


@only_on("torch-cuda")
def test_the_problems_of_these_tests_take_every_route(backend):
    plans = [
        wf.matmul_plan(**blanks(backend, problem, dtype))
        for problem in BY_NAME.values()
        for dtype in (BF16, F32)
    ]
    hopper_routes = {"warpgroups"} if wf.info().cards[0].kernels == "hopper" else set()
    routes = {"direct", "shallow", "tiles", "whole", "cublaslt", *hopper_routes}
    assert {plan.route for plan in plans} == routes
    for field in ("packs_a", "packs_b", "packs_out"):
        assert any(getattr(plan, field) for plan in plans), field
    assert any(plan.splits > 1 for plan in plans)
