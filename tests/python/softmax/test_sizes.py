"""Row lengths and counts on both sides of every size at which a kernel might change its ways."""

import math

import numpy as np
import pytest

import warpfuse as wf
from softmax.cases import attention_case, exact_backward, typical_case
from support import data
from support.backends import once_on_cpu
from support.dtypes import BF16, F16, F32, F64, REALS
from support.layouts import OFFSET, PACKED, PADDED, REVERSED, STEPPED, TRANSPOSED, Layout, Placed
from support.tolerances import assert_matches

pytestmark = once_on_cpu

each_dtype = pytest.mark.parametrize("dtype", REALS, ids=str)
each_itemsize = pytest.mark.parametrize("dtype", [BF16, F32, F64], ids=str)


def around_round_sizes(least, most):
    """Each 2^k and 3·2^k in this range, and its two neighbours."""
    sizes = sorted(factor << k for factor in (2, 3) for k in range(24))
    return [size + step for size in sizes if least <= size <= most for step in (-1, 0, 1)]


SHORT = [*range(1, 41), *around_round_sizes(48, 512), 301]
MEDIUM = around_round_sizes(768, 2**15)
LONG = [*around_round_sizes(3 * 2**14, 2**18), 50257]
VERY_LONG = around_round_sizes(3 * 2**17, 2**20)


def plain(rng, rows, length, dtype):
    return typical_case(rng, (rows, length), dtype)


def masked(rng, rows, length, dtype):
    return typical_case(rng, (rows, length), dtype, mask=(length,), scale=0.3)


def masked_and_biased(rng, rows, length, dtype):
    shape = (rows, length)
    return typical_case(rng, shape, dtype, mask=shape, biases=[(length,)], scale=0.3)


def twice_biased(rng, rows, length, dtype):
    shape = (rows, length)
    return typical_case(rng, shape, dtype, biases=[(length,), shape], bias_dtype=F32)


KINDS = [plain, masked, masked_and_biased, twice_biased]


@each_dtype
@pytest.mark.parametrize("kind", KINDS)
def test_a_few_short_rows(backend, rng, dtype, kind):
    for length in SHORT:
        kind(rng, 9, length, dtype).check_both_ways(backend, rng)


@each_dtype
@pytest.mark.parametrize("kind", KINDS)
def test_a_few_medium_rows(backend, rng, dtype, kind):
    for length in MEDIUM:
        kind(rng, 2, length, dtype).check_both_ways(backend, rng)


@each_itemsize
@pytest.mark.parametrize("kind", [plain, masked_and_biased])
def test_a_few_long_rows(backend, rng, dtype, kind):
    for length in LONG:
        kind(rng, 2, length, dtype).check_both_ways(backend, rng)


@pytest.mark.parametrize(("dtype", "kind"), [(BF16, plain), (F32, masked_and_biased)])
def test_one_very_long_row(backend, rng, dtype, kind):
    for length in VERY_LONG:
        kind(rng, 1, length, dtype).check_both_ways(backend, rng)


@pytest.mark.parametrize(
    ("dtype", "kind", "rows", "length"),
    [(F32, plain, 1, 2**22 + 3), (F16, masked_and_biased, 2, 1500001), (F64, masked, 1, 2000003)],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_rows_of_millions(backend, rng, dtype, kind, rows, length):
    kind(rng, rows, length, dtype).check_both_ways(backend, rng)


def check_repeated(backend, case, repeats):
    """Run a case with its full-size operands stacked many times, for the oracle's price of once.

    If the least and the greatest of the copies of a result are right, they all are.
    """
    full_size = next(iter(case.operands.values())).shape
    inputs = {
        name: Placed(backend, np.repeat(x[None], repeats, 0) if x.shape == full_size else x)
        for name, x in case.operands.items()
    }
    stacked, *grad_biases = map(backend.read, case.call(inputs))
    # Floats of one sign are ordered as their bits are, and NumPy compares integers much faster.
    for integer, extreme in [("i", np.min), ("i", np.max), ("u", np.min), ("u", np.max)]:
        bits = extreme(stacked.view(f"{integer}{stacked.itemsize}"), 0)
        assert_matches(bits.view(stacked.dtype), case.expected[0], case.bounds[0], f"{case}")
    for place, grad_bias in enumerate(grad_biases, 1):
        expected, bound = (repeats * x[place] for x in (case.expected, case.bounds))
        assert_matches(grad_bias, expected, bound, f"result {place} of {case}")


def check_many_rows(backend, rng, kind, rows, length, dtype):
    distinct = 7 if length < 2**12 else 3
    forward = kind(rng, distinct, length, dtype)
    for case in (forward, forward.backward(data.noise(rng, forward.x.shape, dtype))):
        check_repeated(backend, case, math.ceil(rows / distinct))


@each_itemsize
@pytest.mark.parametrize("kind", [plain, masked_and_biased])
def test_many_short_rows(backend, rng, dtype, kind):
    """More than fill a GPU, and many tasks for a CPU's threads."""
    elements = 2**22 if backend.on_gpu else 2**17
    for length in SHORT:
        check_many_rows(backend, rng, kind, min(elements // length, 300000), length, dtype)


@each_itemsize
@pytest.mark.parametrize("kind", [plain, masked_and_biased])
def test_many_medium_rows(backend, rng, dtype, kind):
    for length in MEDIUM:
        rows = max(2**22 // length, 270) if backend.on_gpu else 66
        check_many_rows(backend, rng, kind, rows, length, dtype)


@pytest.mark.parametrize("dtype", [BF16, F32], ids=str)
@pytest.mark.parametrize("kind", [plain, masked_and_biased])
def test_many_long_rows(backend, rng, dtype, kind):
    for length in (50257, 65537, 131072, 262144):
        check_many_rows(backend, rng, kind, 135 if backend.on_gpu else 66, length, dtype)


@pytest.mark.parametrize("dtype", [F16, F32, F64], ids=str)
def test_a_leading_or_middle_axis(backend, rng, dtype):
    for length in (2, 15, 16, 33, 256, 257, 1025, 5000):
        for columns in (2, 15, 16, 45, 300)[: 5 if length < 1000 else 4]:
            shape = (2, length, columns)
            for mask, biases in [(None, []), (shape[1:], [(length, 1), shape[1:]])]:
                case = typical_case(rng, shape, dtype, mask, biases, axis=1)
                case.check_both_ways(backend, rng)
    typical_case(rng, (70001, 3), dtype, (70001, 1), axis=0).check_both_ways(backend, rng)


@pytest.mark.parametrize("layout", [TRANSPOSED, PADDED, STEPPED, REVERSED], ids=str)
@pytest.mark.parametrize("dtype", [BF16, F32], ids=str)
def test_long_rows_in_other_layouts(backend, rng, dtype, layout):
    for rows, length in [(37, 301), (19, 4099), (2, 70001)]:
        case = masked_and_biased(rng, rows, length, dtype)
        case.check_both_ways(backend, rng, layout)
        case.check(backend, layout, out_layout=PACKED)
        case.check_in_place(backend, layout)


@each_itemsize
def test_operands_whose_rows_and_columns_are_swapped(backend, rng, dtype):
    for shape in [(35, 9), (35, 250), (35, 257), (35, 490), (7, 2300), (300, 70), (33, 4111)]:
        forward = typical_case(rng, shape, dtype, shape, [shape[1:], shape])
        backward = forward.backward(data.noise(rng, shape, dtype))
        forward.check(backend, PACKED, out_layout=TRANSPOSED)
        for case in (forward, backward):
            for name in case.operands:
                case.check(backend, {name: TRANSPOSED})


@each_dtype
@pytest.mark.parametrize("length", [13, 64, 301, 2048, 20001])
def test_operands_aligned_unlike_each_other(backend, rng, dtype, length):
    forward = masked_and_biased(rng, 3, length, dtype)
    backward = forward.backward(data.noise(rng, forward.x.shape, dtype))
    for shift in range(1, 16 // dtype.itemsize):
        for name in ("x", "mask", "bias"):
            forward.check(backend, {name: Layout(offset=shift)}, out_layout=PACKED)
        forward.check(backend, PACKED, out_layout=Layout(offset=shift))
        forward.check_in_place(backend, Layout(offset=shift))
        for name in ("grad", "y", "mask"):
            backward.check(backend, {name: Layout(offset=shift)})


@each_dtype
def test_attention_scores(backend, rng, dtype):
    for n, heads, s in [(1, 1, 1), (5, 3, 13), (70, 2, 32), (33, 2, 37), (9, 2, 64), (2, 2, 301)]:
        for bias_dtype in {dtype, F32}:
            case = attention_case(rng, n, heads, s, dtype, bias_dtype=bias_dtype)
            case.check_both_ways(backend, rng)
    attention_case(rng, 17, 2, 45, dtype).check_both_ways(backend, rng, OFFSET)


# Shape, mask, biases. Few bias rows for many rows: workers must split each sum between them.
SHARED_BIASES = [
    ((600, 2, 13, 13), (600, 1, 1, 13), [(1, 2, 13, 13)]),
    ((301, 1, 33, 33), (301, 1, 1, 33), [(1, 1, 33, 33)]),
    ((130, 1, 64, 64), (130, 1, 1, 64), [(64, 64), (130, 1, 1, 64)]),
    ((24, 1, 131, 131), (24, 1, 1, 131), [(1, 1, 131, 131)]),
    ((2, 70, 2, 24, 24), (2, 70, 1, 1, 24), [(2, 1, 2, 24, 24)]),
    ((3, 5, 7, 11, 40), (5, 1, 1, 40), [(5, 1, 11, 40), (3, 1, 7, 1, 40)]),
    ((40001, 5), None, [(5,)]),
    ((9001, 32), (9001, 32), [(32,), (9001, 1)]),
    ((300, 1031), None, [(1031,)]),
    ((35, 9001), (9001,), [(1, 9001)]),
]


@each_dtype
@pytest.mark.parametrize(("shape", "mask", "biases"), SHARED_BIASES, ids=str)
def test_no_term_of_a_bias_gradient_is_lost(backend, rng, dtype, shape, mask, biases):
    case = exact_backward(rng, shape, dtype, mask, biases, scale=0.5)
    case.check(backend)
    case.check(backend, TRANSPOSED)


def test_a_bias_gradient_rounds_once(backend):
    """In bf16's own arithmetic, 256 + 1 is 256."""
    rows = 30000
    y = np.full((rows, 2), 0.5, BF16)
    grad = np.tile(np.array([2, -2], BF16), (rows, 1))
    _, grad_bias = wf.softmax_backward(backend.array(grad), backend.array(y), bias_shapes=[(2,)])
    assert_matches(backend.read(grad_bias), np.array([rows, -rows], F64))


@pytest.mark.parametrize("empty_rows", ["zero", "uniform"])
@pytest.mark.parametrize("shape", [(0,), (0, 5), (5, 0), (3, 0, 4), (0, 0)], ids=str)
def test_empty_dimensions(backend, rng, shape, empty_rows):
    bias_shapes = [shape, tuple(max(length, 1) for length in shape)]
    for axis in range(len(shape)):
        case = typical_case(rng, shape, F32, shape, bias_shapes, axis=axis, empty_rows=empty_rows)
        case.check_both_ways(backend, rng)
