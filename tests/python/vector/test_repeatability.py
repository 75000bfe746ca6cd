"""The same inputs give the same bits: run after run, and at any CPU thread count."""

import pytest

from support.backends import once_on_cpu, only_on
from support.dtypes import C64, F32, F64
from support.layouts import PACKED, PADDED
from support.threads import cpu_threads
from support.tolerances import assert_same_bits
from vector.cases import OPERATORS, WITH_DTYPE, typical_case

# Each is large enough to be shared among threads or blocks.
PROBLEMS = [
    ((400003,), -1, PACKED),
    ((3, 70001), -1, PACKED),
    ((50001, 5), 0, PACKED),
    ((700, 301), 0, PACKED),
    ((700, 301), None, PADDED),
]


@once_on_cpu
@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
@pytest.mark.parametrize("name", WITH_DTYPE)
def test_a_hundred_runs(backend, rng, name, dtype):
    for shape, axis, layout in PROBLEMS:
        case = typical_case(name, rng, shape, dtype, axis)
        inputs = case.place(backend, layout)
        first = backend.read(case.call(backend, inputs)[0])
        for run in range(1, 100):
            assert_same_bits(
                backend.read(case.call(backend, inputs)[0]), first, f"run {run}, {case}"
            )


@only_on("numpy")
@pytest.mark.parametrize("dtype", [F32, F64, C64], ids=str)
@pytest.mark.parametrize("name", OPERATORS)
def test_every_thread_count(backend, rng, name, dtype):
    for shape, axis, layout in PROBLEMS:
        case = typical_case(name, rng, shape, dtype, axis)
        with cpu_threads(1):
            alone = case.check(backend, layout)
        for count in range(2, 6):
            with cpu_threads(count):
                results = case.call(backend, case.place(backend, layout))
            for result, expected in zip(results, alone, strict=True):
                assert_same_bits(result, expected, f"{case} on {count} threads")
