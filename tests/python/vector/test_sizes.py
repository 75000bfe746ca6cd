"""Sizes on both sides of every boundary between kernels, tiles and chunks.

The data are small integers, so results are exact and one dropped element shows at any size.
"""

import math

import numpy as np
import pytest

from support import data
from support.backends import once_on_cpu
from support.dtypes import C64, C128, DTYPES, F16, F32, F64, HALVES, I32
from support.layouts import LAZY, OFFSET, PACKED, PADDED, REVERSED, STEPPED, TRANSPOSED
from vector.cases import (
    ARGUMENTS,
    ELEMENTWISE,
    EXTREMES,
    OPERATORS,
    WITH_DTYPE,
    Case,
    typical_case,
)

pytestmark = once_on_cpu

SHORT = sorted({2**power + step for power in range(1, 15) for step in (-1, 0, 1)} | {777, 12345})
LONG = [2**15 + 1, 2**16, 2**17 - 1, 2**18 + 1, 2**21 + 3]

# Each is a list of (shape, axis).
SWEEPS = {
    "short": [((length,), -1) for length in SHORT],
    "long": [((length,), -1) for length in LONG],
    "rows": [
        (shape, -1)
        for shape in [
            *[(70001, 2), (9001, 3), (3001, 8), (1031, 31), (517, 64), (300, 129), (140, 1000)],
            *[(33, 4097), (7, 16384), (3, 70001), (2, 2**17)],
        ]
    ],
    "columns": [
        *[(shape, 0) for shape in [(300001, 3), (20000, 40), (3000, 700), (3, 70001), (65, 256)]],
        *[((5, 3001, 7), 1), ((300, 17, 33), 1)],
    ],
}


def with_peaks(name, x, axis, places):
    """Put equal extremes at these places along the axis: arrays with one entry for each series."""
    x = x.copy()
    series = x.reshape(-1) if axis is None else np.moveaxis(x, axis, -1)
    for place in places:
        index = np.broadcast_to(place, series.shape[:-1])[..., None]
        np.put_along_axis(series, index, -9 if name in ("min", "abs_max_loc") else 9, -1)
    return x


def exact_cases(name, rng, shape, dtype, axis):
    case = typical_case(name, rng, shape, dtype, axis, exact=True)
    length = math.prod(shape) if axis is None else shape[axis]
    if name in EXTREMES:
        batch = () if axis is None else tuple(np.delete(shape, axis))
        for places in ([length - 1], rng.integers(length, size=(2, *batch))):
            yield Case(name, with_peaks(name, case.operands[0], axis, places), axis=axis)
        return
    yield case
    if name in WITH_DTYPE and dtype in HALVES and length > 256:
        # Rounding a long sum to 16 bits could hide a dropped element.
        yield Case(name, *case.operands, exact=True, dtype=F32, axis=axis)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    ("name", "sweep"),
    [
        (name, sweep)
        for name in OPERATORS
        for sweep in SWEEPS
        # To an elementwise operator, packed rows and columns are one long vector.
        if name not in ELEMENTWISE or sweep in ("short", "long")
    ],
)
def test_packed_and_offset(backend, rng, name, sweep, dtype):
    for shape, axis in SWEEPS[sweep]:
        for case in exact_cases(name, rng, shape, dtype, axis):
            # Held, so that the next call cannot be handed memory with the right answer in it.
            held = case.check(backend, PACKED, PACKED)
            case.check(backend, OFFSET, OFFSET)
            del held


@pytest.mark.parametrize("dtype", [F32, C64, F16], ids=str)
@pytest.mark.parametrize("name", OPERATORS)
def test_large_arrays_whose_axes_do_not_fold(backend, rng, name, dtype):
    for shape, axis in [((37, 41, 53), None), ((3, 30011), None), ((3, 30011), -1), ((9001, 9), 0)]:
        for case in exact_cases(name, rng, shape, dtype, axis):
            for layout in (TRANSPOSED, PADDED, STEPPED, REVERSED, LAZY):
                case.check(backend, layout, layout)


@pytest.mark.parametrize("dtype", [F16, C64, C128], ids=str)
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_operands_that_lie_across_the_result(backend, rng, name, dtype):
    case = typical_case(name, rng, (67, 3, 131), dtype, exact=True)
    for turned in range(len(case.operands)):
        layouts = [TRANSPOSED if i == turned else PACKED for i in range(len(case.operands))]
        case.check(backend, layouts, PACKED)


@pytest.mark.parametrize("dtype", [F32, C64, F16], ids=str)
@pytest.mark.parametrize("name", OPERATORS)
def test_arrays_aligned_unlike_each_other(backend, rng, name, dtype):
    for shape in [(70001,), (9, 4099)]:
        case = typical_case(name, rng, shape, dtype, exact=True)
        count = len(case.operands)
        case.check(backend, PACKED, OFFSET)
        for odd_one in range(count):
            case.check(backend, [OFFSET if i == odd_one else PACKED for i in range(count)], PACKED)


@pytest.mark.parametrize(
    ("x_dtype", "y_dtype"), [(C64, C64), (F32, F32), (C64, F32), (C128, C64), (F64, I32)], ids=str
)
@pytest.mark.parametrize("name", [name for name in OPERATORS if "y" in ARGUMENTS[name]])
def test_a_batch_against_one_broadcast_operand(backend, rng, name, x_dtype, y_dtype):
    for shape, y_shape in [((5, 40001), (40001,)), ((5, 40001), (5, 1)), ((4001, 24), (24,))]:
        case = typical_case(name, rng, y_shape, y_dtype, exact=True)
        x = data.small_integers(rng, shape, x_dtype)
        Case(name, x, *case.operands[1:], exact=True, **case.options).check(backend, PACKED, PACKED)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", ["max_loc", "abs_max_loc"])
def test_a_peak_is_found_at_every_place(backend, name, dtype):
    for length in (37, 531):
        # Row i holds its first maximum at i, and ties with it from there on.
        x = np.triu(np.ones((length, length))).astype(dtype)
        for axis, values in [(-1, x), (0, x.T)]:
            Case(name, values, axis=axis).check(backend)


@pytest.mark.parametrize("dtype", [F32, C64, F16, C128], ids=str)
@pytest.mark.parametrize("window", [1, 2, 31, 32, 257, 4096, 50000, 2**18, 2**40])
def test_windows_of_every_size(backend, rng, window, dtype):
    for shape in [(2**18 + 77,), (9, 10007)]:
        x = data.noise(rng, shape, dtype)
        case = Case("threshold_and_cluster", x, threshold=3.5, window=window)
        case.check(backend, PACKED)
        case.check(backend, OFFSET)
