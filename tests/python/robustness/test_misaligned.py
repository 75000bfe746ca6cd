"""A misaligned array goes through a copy, which must keep its axes of stride 0."""

import numpy as np

import warpfuse as wf
from support.backends import only_on
from support.dtypes import F32
from support.errors import raises

pytestmark = only_on("numpy", "torch-cpu", "cupy")


def misaligned_repeats(backend, shape):
    """Zeros, whose first axis has stride 0; and the bytes of one repeat."""
    raw = backend.upload(np.zeros(4 * shape[1] * shape[2] + 1, np.uint8))[1:]
    strides = (0, shape[2], 1)
    if not hasattr(backend, "torch"):
        return backend.view(raw, F32, shape, strides, 0), raw
    flat = backend.torch.frombuffer(raw.numpy(), dtype=backend.dtype(F32))
    return flat.as_strided(shape, strides), raw


def test_a_shared_gradient_gets_the_sum(backend):
    a, grad = backend.array(np.ones((5, 2, 3)), F32), backend.array(np.ones((5, 2, 4)), F32)
    b, _ = misaligned_repeats(backend, (5, 3, 4))
    grad_b, raw = misaligned_repeats(backend, (5, 3, 4))
    wf.matmul_backward(a, b, grad, grad_b=grad_b)
    assert backend.read(raw).view(F32).tolist() == [5 * 2] * 12


def test_an_out_that_overlaps_itself_is_refused(backend):
    out, _ = misaligned_repeats(backend, (5, 3, 4))
    with raises(ValueError, "cumsum", "out", "overlaps"):
        wf.cumsum(backend.array(np.ones((5, 3, 4)), F32), out=out)
