"""Worked examples, which pin the oracle too; defaults; result types; odd shapes."""

import itertools

import numpy as np
import pytest

import warpfuse as wf
from support import data
from support.backends import on_torch, only_on
from support.dtypes import BF16, C64, C128, DTYPES, F16, F32, F64, I32, I64, promote
from support.layouts import PACKED, TRANSPOSED, Layout
from support.tolerances import assert_matches, assert_same_bits
from vector.cases import (
    EXTREMES,
    OPERATORS,
    REDUCTIONS,
    WITH_DTYPE,
    WITH_OUT,
    Case,
    as_tuple,
    typical_case,
)

X, Y = [1 + 2j, 3 - 4j], [2, 1j]
GRID = [[1.0, 5, -7], [5, 2, 0]]
EXAMPLES = [
    ("inner", [X, Y], {}, [-2 - 1j]),
    ("dot", [X, Y], {}, [6 + 7j]),
    ("weighted_inner", [X, Y, [2.0, 0.5]], {}, [-7 + 4j]),
    ("sum", [GRID], {}, [[-1, 7]]),
    ("min", [GRID], {"axis": 0}, [[1, 2, -7]]),
    ("max", [GRID], {"keepdims": True}, [[[5], [5]]]),
    ("max_loc", [GRID], {"axis": None}, [5, 1]),
    ("abs_max_loc", [GRID], {}, [[7, 5], [2, 0]]),
    ("abs_max_loc", [GRID], {"axis": (1, 0)}, [7, 2]),
    ("cumsum", [GRID], {}, [[[1, 6, -1], [5, 7, 7]]]),
    ("cumsum", [GRID], {"axis": None}, [[1, 6, -1, 4, 6, 6]]),
    ("squared_norm", [X], {}, [[5, 25]]),
    ("correlate", [X, Y], {}, [[2 - 4j, -4 + 3j]]),
    ("multiply_and_add", [X, Y], {"factor": 1j}, [[1 + 4j, 2 - 4j]]),
    ("take", [GRID, [-1, 0]], {}, [[[-7, 1], [0, 5]]]),
]


@pytest.mark.parametrize(
    ("name", "operands", "options", "answers"), EXAMPLES, ids=[example[0] for example in EXAMPLES]
)
def test_worked_example(backend, name, operands, options, answers):
    case = Case(name, *map(np.array, operands), exact=True, **options)
    assert [expected.tolist() for expected in case.expected] == answers
    case.check(backend)


CLUSTERS = {  # name: series, threshold, window, the indices kept
    "the sample itself is returned": ([0, -5, 1, 0, 0, 4], 2, 2, [1, 5]),
    "a larger neighbour objects": ([3, 0, 4, 0, 3, 0], 2, 2, [2]),
    "equal windows keep the leftmost": ([4, 0, 4, 0, 4, 0], 2, 2, [0]),
    "a dropped neighbour still objects": ([5, 4, 3], 2, 1, [0]),
    "a window's first largest counts": ([1, -4, 4], 2, 3, [1]),
    "the last window may be short": ([1, 1, 1, 6], 2, 3, [3]),
    "the threshold itself is not enough": ([2, 0, 0, 0, 3, 0], 2, 2, [4]),
    "the threshold is not rounded to f32": ([0.1], 0.1, 1, [0]),
    "a negative threshold is not squared": ([0, 0], -1, 2, [0]),
    "nothing is above infinity": ([np.inf], np.inf, 1, []),
    "a NaN drops its neighbours": ([5, 0, 5, np.nan, 5, 0, 5], 2, 1, [0, 6]),
    "a NaN hides its own window's peak": ([9, np.nan], 2, 2, []),
}


@pytest.mark.parametrize("dtype", [F32, C64], ids=str)
@pytest.mark.parametrize("rule", CLUSTERS)
def test_clustering_rule(backend, rule, dtype):
    series, threshold, window, kept = CLUSTERS[rule]
    x = np.array(series, dtype)
    case = Case("threshold_and_cluster", x, threshold=threshold, window=window)
    values, indices, count = case.expected
    spare = -(-len(series) // window) - len(kept)
    assert values.tolist() == x[kept].tolist() + [0] * spare
    assert indices.tolist() == kept + [-1] * spare
    assert count == len(kept)
    case.check(backend)


def test_vdot_and_weighted_inner_without_weights_are_inner(backend, rng):
    for dtype in (C64, F32):
        x, y = (backend.array(data.noise(rng, (3, 500), dtype)) for _ in range(2))
        for result in (wf.vdot(x, y), wf.weighted_inner(x, y), wf.weighted_inner(x, y, None)):
            assert_same_bits(backend.read(result), backend.read(wf.inner(x, y)))


def test_the_promotion_rule():
    assert [promote(I32, F32), promote(I32, I64), promote(F64, C64)] == [F64, I64, C128]
    assert [promote(BF16, other) for other in (BF16, F16, F32, I32)] == [BF16, F32, F32, F64]


@pytest.mark.parametrize("name", ["inner", "dot", "weighted_inner", "correlate"])
def test_every_pair_of_dtypes(backend, rng, name):
    for first, second in itertools.product(DTYPES, repeat=2):
        x, y = data.noise(rng, (2, 37), first), data.divisors(rng, (2, 37), second)
        Case(name, *((x, x, y) if name == "weighted_inner" else (x, y))).check(backend)


@pytest.mark.parametrize("dtype", [F64, BF16, C64], ids=str)
@pytest.mark.parametrize("name", WITH_DTYPE)
def test_dtype_may_be_a_name_or_numpys(backend, rng, name, dtype):
    case = typical_case(name, rng, (2, 9), F32)
    for spelling in (dtype.name, dtype, dtype.type):
        (result,) = case.call(backend, case.place(backend), dtype=spelling)
        assert backend.read(result).dtype == dtype


@pytest.mark.parametrize("factor", [2, 2.0, np.float32(2), np.int64(2), np.complex64(2)], ids=repr)
def test_factor_may_be_any_number(backend, factor):
    x = backend.array([1, 1j], C64)
    wf.multiply_and_add(x, backend.array([3, 4], C64), factor)
    assert_matches(backend.read(x), [7, 8 + 1j])


def test_numpy_scalars_serve_as_options(backend, rng):
    options = {"threshold": np.float32(2.5), "window": np.int32(3)}
    typical_case("threshold_and_cluster", rng, (9, 4), F32, np.int64(0), **options).check(backend)
    typical_case("sum", rng, (9, 4), F32, np.int64(0)).check(backend)


@pytest.mark.parametrize("name", OPERATORS)
def test_empty_dimensions(backend, rng, name):
    for shape in [(0,), (0, 3), (3, 0), (2, 0, 5), (0, 0), (0, 100000)]:
        for axis in (0, -1, None):
            if name in EXTREMES and (axis is None or shape[axis] == 0):
                continue
            for dtype in (F32, C64, I32):
                case = typical_case(name, rng, shape, dtype, axis)
                case.check(backend)
                case.check(backend, TRANSPOSED, PACKED)


@pytest.mark.parametrize("name", [name for name in OPERATORS if name != "take"])
def test_a_0d_array_is_one_element(backend, rng, name):
    for axis in (0, -1, None):
        typical_case(name, rng, (), C64, axis).check(backend)


@pytest.mark.parametrize("name", OPERATORS)
def test_sixteen_dimensions(backend, rng, name):
    shape = (2, 1, 2, 2, 3, 2, 1, 2, 2, 2, 2, 1, 2, 2, 2, 3)
    axes = [4, None, *([tuple(range(0, 16, 2))] if name in REDUCTIONS else [])]
    scrambled = Layout(order=tuple(range(15, -1, -1)), padding=1)
    for axis in axes:
        typical_case(name, rng, shape, F32, axis).check(backend, scrambled, PACKED)


@pytest.mark.parametrize("name", [name for name in OPERATORS if name != "multiply_and_add"])
def test_a_result_never_shares_its_input(backend, rng, name):
    case = typical_case(name, rng, (4, 1), F32)
    inputs = case.place(backend)
    results = case.call(backend, inputs)
    for placed in inputs:
        placed.array[...] = 0
    case.verify(backend, results)


@on_torch
@pytest.mark.parametrize("name", OPERATORS)
def test_the_conjugate_of_a_tensor_and_its_imaginary_part(backend, rng, name):
    for dtype in (C64, F32):
        case = typical_case(name, rng, (3, 1000), dtype)
        inputs = case.place(backend)
        x = case.operands[0]
        if dtype == C64:
            inputs[0].array = backend.array(x.conj()).conj()
        else:
            inputs[0].array = backend.array(7 - 1j * x).conj().imag
        assert inputs[0].array.is_conj() or inputs[0].array.is_neg()
        case.verify(backend, case.call(backend, inputs))


def misaligned(values):
    buffer = np.empty(values.nbytes + 1, np.uint8)
    return np.ndarray(values.shape, values.dtype, buffer, offset=1)


def byte_swapped(values):
    return np.empty(values.shape, values.dtype.newbyteorder())


def structured_field(values):
    return np.empty(values.shape, [("tag", "u1", 3), ("value", values.dtype)])["value"]


def field_with_a_stride_of_one_and_a_half(values):
    fields = [("value", values.dtype), ("tag", "u1", values.itemsize // 2)]
    return np.empty(values.shape, fields)["value"]


@only_on("numpy")
@pytest.mark.parametrize(
    "allocate", [misaligned, byte_swapped, structured_field, field_with_a_stride_of_one_and_a_half]
)
@pytest.mark.parametrize("name", OPERATORS)
def test_storage_that_only_numpy_has(backend, rng, name, allocate):
    for dtype in (F32, C128, I64):
        case = typical_case(name, rng, (3, 100), dtype)
        operands = [allocate(x) for x in case.operands]
        for operand, values in zip(operands, case.operands, strict=True):
            operand[...] = values
        outs = [{}]
        if name in WITH_OUT:
            outs.append({"out": allocate(case.expected[0].astype(case.result_dtypes[0]))})
        for out in outs:
            results = as_tuple(getattr(wf, name)(*operands, **case.options, **out))
            written = operands[0] if name == "multiply_and_add" else out.get("out")
            assert written is None or results[0] is written
            case.verify(backend, [r.astype(r.dtype.newbyteorder("=")) for r in results])


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "uint16", "uint32", "uint64"])
def test_take_moves_dtypes_that_have_no_arithmetic_here(backend, rng, dtype):
    x, indices = rng.integers(0, 100, (5, 48)).astype(dtype), np.array([4, -5, 2, 2])
    for axis in (0, 1):
        result = backend.read(wf.take(backend.array(x), backend.array(indices), axis))
        np.testing.assert_array_equal(result, np.take(x, indices, axis), strict=True)


@only_on("numpy", "cupy")
def test_complex_numbers_aligned_only_to_their_parts(backend):
    floats = backend.array(np.arange(10), "float32")
    z = floats[1:9].view("complex64")
    assert backend.read(wf.sum(z[::2])) == 6 + 8j
    assert wf.multiply_and_add(z, z, 1) is z
    assert backend.read(floats).tolist() == [0, 2, 4, 6, 8, 10, 12, 14, 16, 9]
