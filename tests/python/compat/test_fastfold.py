"""FastFold's three functions, against the plain PyTorch expression in float64."""

import numpy as np
import pytest

from frameworks.catalogue import assert_close
from support.backends import on_torch
from support.dtypes import BF16, F16, F32
from support.errors import raises
from warpfuse.compat import fastfold

SCALE = 0.3


def operands(rng, batch, length, dtype):
    """Scores, a mask that empties one sequence, and a different bias for each of the batch."""
    mask = rng.random((batch, 3, length)) < 0.7
    mask[-1, 1] = False
    scores = rng.normal(size=(batch, 3, 2, length, length))
    bias = rng.normal(size=(batch, 1, 2, length, length))
    return scores.astype(dtype), mask.astype(dtype), bias.astype(dtype)


def masked_softmax(scores, mask):
    return scores.masked_fill(mask[:, :, None, None, :] == 0, -1e9).softmax(-1)


CALLS = {
    "softmax": (lambda x, m, b: fastfold.softmax(x), lambda x, m, b: x.softmax(-1)),
    "mask": (
        lambda x, m, b: fastfold.scale_mask_softmax(x, m, SCALE),
        lambda x, m, b: masked_softmax(SCALE * x, m),
    ),
    "mask-and-bias": (
        lambda x, m, b: fastfold.scale_mask_bias_softmax(x, m, b, SCALE),
        lambda x, m, b: masked_softmax(SCALE * x + b, m),
    ),
}


@on_torch
@pytest.mark.parametrize(
    ("batch", "length", "dtype"), [(1, 32, F16), (2, 13, F32), (3, 37, BF16)], ids=str
)
@pytest.mark.parametrize("name", CALLS)
def test_values_and_gradients(backend, rng, name, batch, length, dtype):
    x, mask, bias = map(backend.array, operands(rng, batch, length, dtype))
    cotangent = backend.array(rng.normal(size=x.shape), dtype)

    def results(call, *arrays):
        x, mask, bias = (each.clone().requires_grad_() for each in arrays)
        y = call(x, mask, bias)
        y.backward(cotangent.to(y.dtype))
        return [backend.read(each.detach()) for each in (y, x.grad, bias.grad) if each is not None]

    ours, plain = CALLS[name]
    expected = results(plain, x.double(), mask.double(), bias.double())
    for found, exact in zip(results(ours, x, mask, bias), expected, strict=True):
        assert found.dtype == dtype
        assert_close(found, exact)


def test_an_emptied_sequence_is_uniform_on_every_backend(backend, rng):
    x, mask, bias = operands(rng, 2, 8, F32)
    x[-1, 1] = np.nan
    y = backend.read(fastfold.scale_mask_bias_softmax(*map(backend.array, (x, mask, bias)), SCALE))
    assert set(y[-1, 1].flat) == {1 / 8}


@on_torch
def test_it_compiles_for_any_size(backend, rng):
    torch, call = backend.torch, CALLS["mask-and-bias"][0]
    compiled = torch.compile(call, backend="aot_eager", fullgraph=True, dynamic=True)
    for sizes in [(4, 8), (5, 13)]:
        arrays = [backend.array(x) for x in operands(rng, *sizes, F32)]
        assert torch.equal(compiled(*arrays), call(*arrays))


def test_operands_of_another_layout_are_refused(rng):
    x, mask, bias = operands(rng, 2, 8, F32)
    with raises(ValueError, "scale_mask_softmax", "input", "[B, S, H, N, N]"):
        fastfold.scale_mask_softmax(x[0], mask, SCALE)
    with raises(ValueError, "scale_mask_softmax", "mask", "(2, 3, 8)"):
        fastfold.scale_mask_softmax(x, mask[:, :, :7], SCALE)
    with raises(TypeError, "scale_mask_softmax", "mask", "NoneType"):
        fastfold.scale_mask_softmax(x, None, SCALE)
    with raises(ValueError, "scale_mask_bias_softmax", "bias", "(2, 2, 8, 8)"):
        fastfold.scale_mask_bias_softmax(x, mask, bias[:, 0], SCALE)
