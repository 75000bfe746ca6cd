"""Products large enough for every route, forward and backward.

Small integers make each sum exact, so one dropped or repeated term shows at any depth. Noise shows
an accumulator that is too narrow.
"""

import numpy as np
import pytest

from matmul.cases import Outer, nans
from matmul.problems import LARGE_PROBLEMS, LAYOUTS, PROBLEMS, random_problem
from support import data
from support.backends import once_on_each_device
from support.dtypes import BF16, C64, F16, F32, INEXACT

pytestmark = once_on_each_device

each_dtype = pytest.mark.parametrize("dtype", INEXACT, ids=str)
each_problem = pytest.mark.parametrize("problem", PROBLEMS, ids=str)


@each_dtype
@each_problem
def test_forward(backend, rng, problem, dtype):
    problem.forward(rng, dtype).check(backend)
    problem.forward(rng, dtype, exact=True, scaled=True).check(backend)


@each_dtype
@each_problem
def test_backward(backend, rng, problem, dtype):
    problem.backward(rng, dtype).check(backend)
    problem.backward(rng, dtype, exact=True, accumulate=True).check(backend)


@pytest.mark.parametrize("dtype", [BF16, F32], ids=str)
@pytest.mark.parametrize("problem", LARGE_PROBLEMS, ids=str)
def test_large(backend, rng, problem, dtype):
    problem.forward(rng, dtype, exact=True).check(backend)
    problem.backward(rng, dtype, exact=True, accumulate=True).check(backend)


@pytest.mark.parametrize("dtype", [F16, C64], ids=str)
@pytest.mark.parametrize("problem", LARGE_PROBLEMS, ids=str)
def test_large_and_scaled(backend, rng, problem, dtype):
    problem.forward(rng, dtype, exact=True, scaled=True).check(backend)


@each_dtype
@pytest.mark.parametrize("seed", range(4))
def test_random_shapes_and_layouts(backend, seed, dtype):
    rng = np.random.default_rng([seed, INEXACT.index(dtype)])
    for _ in range(12):
        problem, (exact, scaled, accumulate) = random_problem(rng), rng.random(3) < 0.5
        problem.forward(rng, dtype, exact=exact, scaled=scaled).check(backend)
        problem.backward(rng, dtype, exact=exact, accumulate=accumulate).check(backend)


@each_dtype
@pytest.mark.parametrize("layout", ["rows", "columns", "offset"])
@pytest.mark.parametrize("sizes", [(256, 512), (301, 257), (3, 20_001)], ids=str)
def test_outer(backend, rng, sizes, layout, dtype):
    x, y = (data.noise(rng, (size,), dtype) for size in sizes)
    Outer({"x": x, "y": y, "out": nans(sizes, dtype)}, {"out": LAYOUTS[layout](2)}).check(backend)
