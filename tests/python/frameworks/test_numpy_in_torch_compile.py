"""Under `torch.compile`, a NumPy array claims to have every attribute that a tensor has."""

import numpy as np
import pytest

import warpfuse as wf
from frameworks.catalogue import INFERENCE, TYPICAL, Example, normal
from support.dtypes import F32, F64
from warpfuse.compat import evoformer, paddle

torch = pytest.importorskip("torch")

CONVERTING = (
    Example("pack_keys", lambda _, k: paddle.pack_keys(k), (normal(3, 8),)),
    Example(
        "threshold-array",
        lambda lib, x, threshold: lib.threshold_and_cluster(x, threshold, 2),
        (normal(9), lambda _rng, _: np.array(0.5, F32)),
    ),
    Example(
        "float64-bias",
        lambda _, x, bias: evoformer.DS4Sci_EvoformerAttention(x, x, x, [bias]),
        (normal(1, 2, 3, 2, 4), normal(1, 2, 1, 1, 3, dtype=F64)),
    ),
)


@pytest.mark.parametrize("example", TYPICAL + INFERENCE + CONVERTING, ids=str)
def test_a_call_gives_what_it_does_outside(example, rng):
    operands = example.operands(rng, F32)
    found = torch.compile(example.run, backend="eager")(*(x.copy() for x in operands))
    for array, expected in zip(found, example.run(*operands), strict=True):
        assert type(array) is type(expected)
        np.testing.assert_array_equal(array, expected, strict=True)


def test_an_array_that_must_be_copied():
    swapped = np.arange(4, dtype=F32.newbyteorder())
    assert torch.compile(lambda: wf.cumsum(swapped), backend="eager")().tolist() == [0, 1, 3, 6]
