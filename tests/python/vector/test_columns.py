"""Series that run down the columns of a panel, at each edge of a vector and of a group of lines."""

import numpy as np
import pytest

from support import data
from support.backends import once_on_cpu
from support.dtypes import C64, C128, F16, F32, F64, I32, I64
from support.layouts import LAZY, PACKED, PADDED, REVERSED, STEPPED, TRANSPOSED
from vector.cases import EXTREMES, WITH_DTYPE, Case, typical_case

pytestmark = once_on_cpu

SHAPES = [
    *[(2, 15, columns) for columns in (2, 3, 4, 7, 8, 15, 16, 31, 33)],
    *[(2, lines, 19) for lines in (1, 2, 3, 8, 9, 23)],
    *[(1, 9, 2063), (1, 2051, 5), (2, 300, 70)],
]


@pytest.mark.parametrize("dtype", [F16, F32, F64, C64, C128, I64], ids=str)
@pytest.mark.parametrize("name", WITH_DTYPE)
def test_sums(backend, rng, name, dtype):
    for shape in SHAPES:
        case = typical_case(name, rng, shape, dtype, axis=1, exact=True)
        for layout in (PACKED, PADDED, STEPPED, LAZY):
            case.check(backend, layout, layout)


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_an_infinity_stays_in_its_column(backend, dtype):
    x = np.ones((31, 62), dtype)
    np.fill_diagonal(x[:, ::2], np.inf)
    Case("sum", x, exact=True, axis=0).check(backend, PACKED)


@pytest.mark.parametrize("dtype", [F16, F32, F64, C64, I32, I64], ids=str)
@pytest.mark.parametrize("name", EXTREMES)
def test_peaks_among_ties(backend, rng, name, dtype):
    for shape in SHAPES:
        case = Case(name, data.small_integers(rng, shape, dtype), axis=1)
        for layout in (PACKED, PADDED, REVERSED, TRANSPOSED):
            case.check(backend, layout)


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
@pytest.mark.parametrize("name", EXTREMES)
def test_peaks_among_special_values(backend, rng, name, dtype):
    values = np.array([-np.inf, -0.0, 0.0, 1, np.inf, np.nan, -np.nan], dtype)
    # Each column draws from the first few, or every one would hold a NaN.
    choices = rng.integers(1, len(values), size=67, endpoint=True)
    Case(name, values[rng.integers(choices, size=(19, 67))], axis=0).check(backend, PACKED)
