"""The oracle's own checks: values worked out by hand, and finite differences."""

import numpy as np
import pytest

from softmax import oracle
from softmax.cases import typical_case
from support import data
from support.dtypes import F64


def test_known_values():
    x, bias = np.log([1.0, 4, 9, 16]), np.log([1.0, 1, 7, 0.5])
    y = oracle.softmax(x, np.array([1, 1, 0, 1]), [bias], scale=0.5)
    assert y == pytest.approx([0.2, 0.4, 0, 0.4])


def test_gradients_match_finite_differences(rng):
    case = typical_case(rng, (2, 3, 4), F64, (2, 1, 4), [(3, 4), (2, 1, 4)], scale=0.3, axis=1)
    grad = data.noise(rng, case.x.shape, F64)
    arguments, step = [case.x, *case.biases], 1e-6

    def loss(x, *biases):
        with np.errstate(invalid="ignore"):
            return np.sum(grad * oracle.softmax(x, case.mask, biases, **case.options))

    for place, gradient in enumerate(case.backward(grad).expected):
        direction = data.noise(rng, gradient.shape, F64)
        ahead, behind = (
            loss(*(x + h * direction if i == place else x for i, x in enumerate(arguments)))
            for h in (step, -step)
        )
        slope = np.sum(gradient * direction)
        assert (ahead - behind) / (2 * step) == pytest.approx(slope, abs=1e-7)
