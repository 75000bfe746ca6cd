"""The Vector benchmark's cases, and the check of their results."""

import numpy as np
import pytest

import warpfuse as wf
from warpfuse.bench import peers
from warpfuse.bench.case import COMPILE, NUMPY, TORCH, WARPFUSE
from warpfuse.bench.check import WrongResultError, check
from warpfuse.bench.families import vector
from warpfuse.bench.frameworks import NumPy, Torch

LENGTH = 32 * vector.operators.WINDOW
SMALL_CASES = [
    *vector.headline((1000,), (7, 33)),
    *vector.remaining_operators(LENGTH),
    *(operator((9, 5), axis=0) for operator in (vector.total, vector.extreme, vector.cumsum)),
    vector.weighted_inner((100,), "c128"),
    vector.inner_widened((100,)),
    vector.inner_with_template((7, 33)),
]


@pytest.mark.parametrize(
    ("case", "library"),
    [(case, library) for case in SMALL_CASES for library in case.spellings],
    ids=lambda value: getattr(value, "name", value),
)
def test_every_spelling_computes_the_same_thing(case, library):
    """CuPy's spellings run on NumPy here, and torch.compile's uncompiled."""
    numpy = framework = NumPy("cpu")
    if library in (TORCH, COMPILE):
        pytest.importorskip("torch")
        framework = Torch("cpu")
    numpy.reseed()
    operands = case.make_operands(numpy)
    plainest = next(iter(case.spellings[NUMPY].values()))
    reference = plainest(np, *(numpy.copy(x, widen=True) for x in operands))
    module = wf if library == WARPFUSE else framework.module
    for spelling in case.spellings[library].values():
        result = spelling(module, *(framework.adopt(x.copy()) for x in operands))
        check(numpy, case, result, reference, peer=False)


@pytest.mark.parametrize(
    ("case", "least_bytes"),
    [
        (vector.inner((10,)), 160 + 8),
        (vector.weighted_inner((10,)), 200 + 8),
        (vector.abs_max_loc((2, 5)), 80 + 2 * (4 + 8)),
        (vector.total((2, 5), axis=0), 40 + 20),
        (vector.cumsum((10,), "f64"), 160),
        (vector.multiply_and_add(10), 240),
        (vector.inner_with_template((2, 5)), 80 + 40 + 16),
    ],
)
def test_least_bytes_count_each_operand_and_result_once(case, least_bytes):
    assert case.least_bytes == least_bytes


@pytest.mark.parametrize(
    ("result", "complaint"),
    [
        ((np.array([1.0, 2.001]), np.array([3, 4])), "relative error"),
        ((np.array([1.0, np.nan]), np.array([3, 4])), "relative error nan"),
        ((np.array([1.0, 2.0]), np.array([3, 5])), "1 of 2 integers"),
        ((np.array([[1.0, 2.0]]), np.array([3, 4])), "shape"),
        (np.array([1.0, 2.0]), "1 outputs instead of 2"),
    ],
)
def test_check_names_what_is_wrong(result, complaint):
    reference = (np.array([1.0, 2.0]), np.array([3, 4]))
    with pytest.raises(WrongResultError, match=complaint):
        check(NumPy("cpu"), vector.max_loc((2, 5)), result, reference, peer=False)


@pytest.mark.parametrize("case", vector.headline((7, 33)), ids=lambda case: case.name)
def test_each_compiled_spelling_is_one_graph(compiled_graphs, case):
    compiled = peers.CompiledTorch("cpu")
    compiled.reseed()
    operands = case.make_operands(compiled)
    (call,) = compiled.bind(case.spellings[COMPILE]).values()
    plainest = next(iter(case.spellings[TORCH].values()))
    reference = plainest(compiled.module, *(compiled.copy(x, widen=True) for x in operands))
    check(compiled, case, call(*operands), reference, peer=True)
    assert len(compiled_graphs) == 1
