"""Rows so short that several share a vector or a block, where one could leak into the next."""

import numpy as np
import pytest

from support.backends import once_on_cpu
from support.dtypes import C64, C128, F16, F32, F64, I32, I64, INTEGERS
from support.layouts import LAZY, PACKED, PADDED, STEPPED
from vector.cases import EXTREMES, Case, typical_case

pytestmark = once_on_cpu

LENGTHS = [*range(1, 20), 31, 32, 33, 48, 49, 96, 97]
SUMS = ["sum", "dot", "inner", "cumsum"]


@pytest.mark.parametrize("dtype", [F16, F32, F64, C64, C128, I64], ids=str)
@pytest.mark.parametrize("name", SUMS)
def test_sums_of_every_length(backend, rng, name, dtype):
    for length in LENGTHS:
        case = typical_case(name, rng, (5, length), dtype, exact=True)
        for layout in (PACKED, PADDED, STEPPED, LAZY):
            case.check(backend, layout, layout)


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
@pytest.mark.parametrize("name", ["sum", "cumsum"])
def test_an_infinity_counts_once_and_in_its_own_row(backend, name, dtype):
    for length in LENGTHS:
        x = np.ones((2 * length, length), dtype)
        np.fill_diagonal(x[::2], np.inf)
        Case(name, x, exact=True, axis=-1).check(backend, PACKED)


@pytest.mark.parametrize("dtype", [F16, F32, F64, C64, C128, I32, I64], ids=str)
@pytest.mark.parametrize("name", EXTREMES)
def test_peaks_among_ties_and_special_values(backend, rng, name, dtype):
    if dtype in INTEGERS:
        values = [-1, 0, 1, np.iinfo(dtype).max, np.iinfo(dtype).min]
    else:
        values = [-1, -0.0, 0.0, 1, np.inf, -np.inf, np.nan, -np.nan]
    values = np.array(values, dtype)
    for length in LENGTHS:
        # Each row draws from the first few, or every one would hold a NaN.
        choices = rng.integers(1, len(values), size=(40, 1), endpoint=True)
        case = Case(name, values[rng.integers(choices, size=(40, length))], axis=-1)
        for layout in (PACKED, PADDED):
            case.check(backend, layout)
