"""GPU memory beyond the results, as PyTorch's allocator counts it."""

import math

import pytest

import warpfuse as wf
from support.backends import only_on
from support.dtypes import C64, C128, F16, F32, F64, I32, I64
from support.memory import scratch_bytes
from vector.cases import ARGUMENTS, ELEMENTWISE, REDUCTIONS, SUMS

pytestmark = only_on("torch-cuda")

CONSTANT_SCRATCH = 512 * 1024


def assert_little_scratch(backend, name, operands, stored_bytes, **options):
    scratch = scratch_bytes(backend, getattr(wf, name), *operands, **options)
    problem = [(x.dtype, tuple(x.shape), x.stride()) for x in operands]
    assert scratch <= stored_bytes / 100 + CONSTANT_SCRATCH, (problem, options)


def test_the_measure_sees_a_temporary(backend):
    x = backend.full((2**20,), 1, F32)
    assert scratch_bytes(backend, lambda: (x * x).sum()) >= x.nbytes


@pytest.mark.parametrize("dtype", [F16, F32, C128, I32], ids=str)
@pytest.mark.parametrize("name", [*REDUCTIONS, "cumsum"])
def test_scratch_is_a_hundredth_of_the_input(backend, name, dtype):
    shapes = [(1000,), (2**24,), (128, 2**16), (2**21, 3), (300001, 3), (20000, 40), (3000, 700)]
    for shape in [*shapes, (64, 2**16), (40, 500, 300)]:
        operands = [backend.full(shape, 1, dtype) for _ in ARGUMENTS[name]]
        stored_bytes = sum(x.nbytes for x in operands)
        for views in (operands, [x.transpose(0, -1) for x in operands]):
            for axis in (*range(len(shape)), None):
                assert_little_scratch(backend, name, views, stored_bytes, axis=axis)


@pytest.mark.parametrize("name", [*SUMS, "cumsum"])
def test_operands_are_not_copied_to_convert_or_conjugate_them(backend, name):
    operands = [backend.full((2**22,), 1, dtype).conj() for dtype in (C64, F32, F64)]
    operands = operands[: len(ARGUMENTS[name])]
    stored_bytes = sum(x.nbytes for x in operands)
    assert_little_scratch(backend, name, operands, stored_bytes, dtype="complex128")


@pytest.mark.parametrize("name", [*REDUCTIONS, "cumsum", *ELEMENTWISE, "take"])
def test_broadcast_operands_are_not_expanded(backend, name):
    shape = (2048, 4096)
    row, column = backend.full(shape[1:], 1, C64), backend.full((shape[0], 1), 1, F32)
    match name:
        case "multiply_and_add":
            operands = [backend.full(shape, 1, C64), row, column]
        case "take":
            operands = [row, backend.full(shape[1:], 1, I64).expand(shape)]
        case _:
            operands = [row.expand(shape), column, row][: len(ARGUMENTS[name])]
    # Scratch may grow with the work to be done; an expanded operand would be far past the limit.
    assert_little_scratch(backend, name, operands, math.prod(shape) * C64.itemsize)
