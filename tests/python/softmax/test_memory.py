"""Scratch stays small beside x: no full-size temporary, and no expanded mask or bias."""

import math

import numpy as np
import pytest

import warpfuse as wf
from support.backends import only_on
from support.dtypes import BF16, F32
from support.memory import scratch_bytes

CONSTANT_SCRATCH = 512 << 10
# Workers that split a bias's gradient each keep sums of their own.
PARTIAL_SUMS = 32 << 20

# Shape, mask, bias.
PROBLEMS = [
    ((128, 8, 256, 256), (128, 1, 1, 256), (1, 8, 256, 256)),
    ((301, 4, 301, 301), (301, 1, 1, 301), (1, 4, 301, 301)),
    ((2**21, 32), (32,), (32,)),
    ((2048, 50257), (2048, 1), (50257,)),
    ((16, 2**22), (2**22,), (1,)),
]


@only_on("torch-cuda")
@pytest.mark.parametrize("dtype", [BF16, F32], ids=str)
@pytest.mark.parametrize(("shape", "mask_shape", "bias_shape"), PROBLEMS, ids=str)
def test_scratch_is_a_fraction_of_x(backend, dtype, shape, mask_shape, bias_shape):
    x = backend.full(shape, 1, dtype)
    mask, bias = backend.full(mask_shape, 1, np.dtype(bool)), backend.full(bias_shape, 1, dtype)
    limit = math.prod(shape) / 8 + mask.nbytes + bias.nbytes + CONSTANT_SCRATCH
    for axis in (-1, 0):
        options = {"mask": mask, "axis": axis}
        assert scratch_bytes(backend, wf.softmax, x, bias=bias, **options) <= limit
        assert scratch_bytes(backend, wf.softmax_backward, x, x, **options) <= limit
        with_bias = scratch_bytes(
            backend, wf.softmax_backward, x, x, bias_shapes=[bias_shape], **options
        )
        assert with_bias <= limit + PARTIAL_SUMS
