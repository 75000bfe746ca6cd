"""The oracle's gradients are those of its own product."""

import numpy as np
import pytest

from matmul import oracle
from matmul.cases import product_shape
from support import data
from support.dtypes import C128

SHAPES = [((3,), (3,)), ((3,), (2, 3, 4)), ((2, 4, 3), (3,)), ((2, 1, 4, 3), (5, 3, 2))]


@pytest.mark.parametrize(("a_shape", "b_shape"), SHAPES, ids=str)
def test_each_gradient_is_the_adjoint_of_the_product(rng, a_shape, b_shape):
    a, step_a, b, step_b = (data.noise(rng, s, C128) for s in (a_shape, a_shape, b_shape, b_shape))
    grad = data.noise(rng, product_shape(a_shape, b_shape), C128)
    grad_a, grad_b = oracle.matmul_backward(a, b, grad)
    assert (grad_a.shape, grad_b.shape) == (a_shape, b_shape)
    assert np.vdot(grad_a, step_a) == pytest.approx(np.vdot(grad, oracle.matmul(step_a, b)))
    assert np.vdot(grad_b, step_b) == pytest.approx(np.vdot(grad, oracle.matmul(a, step_b)))
