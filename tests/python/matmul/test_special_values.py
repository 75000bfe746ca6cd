"""Inputs that have broken other libraries, and what precision, empty sums and NaNs must give."""

import numpy as np
import pytest

import warpfuse as wf
from matmul.cases import Backward, Forward, nans
from matmul.problems import BY_NAME, Problem
from support import data
from support.backends import on_torch, once_on_each_device, only_on
from support.dtypes import BF16, C64, C128, F16, F32, F64, HALVES, INEXACT
from support.layouts import OFFSET, PACKED

each_dtype = pytest.mark.parametrize("dtype", INEXACT, ids=str)

NEEDS_13_BITS = 1 + 2.0**-12


def identity_times_13_bits(size, dtype, **options):
    arrays = {"a": np.eye(size, dtype=dtype), "b": np.full((size, size), NEEDS_13_BITS, dtype)}
    return Forward(arrays, options=options, exact=not options)


@once_on_each_device
@pytest.mark.parametrize("dtype", [F32, C64], ids=str)
@pytest.mark.parametrize("size", [4, 16, 129, 256, 1024])
def test_float32_keeps_every_bit(backend, size, dtype):
    forward = identity_times_13_bits(size, dtype)
    forward.check(backend)
    if size <= 256:
        identity, grad = forward.arrays.values()
        Backward({"a": identity, "b": identity, "grad": grad}, exact=True).check(backend)


@once_on_each_device
@pytest.mark.parametrize("dtype", [C64, C128], ids=str)
@pytest.mark.parametrize("size", [16, 129, 512])
def test_a_small_imaginary_part_is_not_lost_beside_a_large_real_one(backend, size, dtype):
    nearly_real = np.full((size, size), 1 + 2.0**-60 * 1j, dtype)
    (out,) = Forward({"a": nearly_real, "b": nearly_real}).check(backend)
    assert (out.imag == size * 2.0**-59).all()


@only_on("torch-cuda")
def test_tf32_is_used_when_it_is_permitted(backend):
    (out,) = identity_times_13_bits(1024, F32, precision="tf32").check(backend)
    assert (out == 1).all()


@once_on_each_device
@each_dtype
@pytest.mark.parametrize("name", ["aligned", "odd", "batched", "deep"])
def test_tf32_costs_no_more_than_its_rounding_and_only_in_float32(backend, rng, name, dtype):
    BY_NAME[name].forward(rng, dtype, precision="tf32").check(backend)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("layout", [PACKED, OFFSET], ids=["packed", "offset"])
@pytest.mark.parametrize("columns", [1, 7, 8])
def test_three_rows_of_depth_five(backend, rng, columns, layout, dtype):
    case = Problem("", (3, 5), (5, columns)).forward(rng, dtype, exact=True)
    case.layouts = dict.fromkeys(case.arrays, layout)
    case.check(backend)


@each_dtype
def test_no_depth_gives_zeros_or_scales_out(backend, dtype):
    factors = {"a": np.ones((2, 3, 0), dtype), "b": np.ones((2, 0, 5), dtype)}
    (out,) = Forward(factors | {"out": nans((2, 3, 5), dtype)}).check(backend)
    assert not out.any()
    old = {"out": np.full((2, 3, 5), 3, dtype)}
    (out,) = Forward(factors | old, options={"beta": 2}).check(backend)
    assert (out == 6).all()


@pytest.mark.parametrize("accumulate", [False, True])
def test_an_empty_batch_adds_nothing_to_a_shared_gradient(backend, accumulate):
    shapes = {"a": (0, 3, 4), "b": (4, 5), "grad": (0, 3, 5), "grad_b": (4, 5)}
    arrays = {name: np.ones(shape, F32) for name, shape in shapes.items()}
    _, grad_b = Backward(arrays, options={"accumulate": accumulate}).check(backend)
    assert (grad_b == accumulate).all()


@once_on_each_device
@pytest.mark.parametrize("dtype", [BF16, F32], ids=str)
@pytest.mark.parametrize("name", ["aligned", "odd", "tiny-odd", "small-odd", "few-rows", "deep"])
def test_a_nan_or_infinity_stays_in_its_own_row_and_column(backend, rng, name, dtype):
    """So no kernel pads a tile with a neighbour's values and counts on a zero to cancel them."""
    case = BY_NAME[name].forward(rng, dtype, exact=True)
    case.arrays["a"][..., 1, 0] = np.nan
    case.arrays["b"][..., -1, 0] = np.inf
    with np.errstate(invalid="ignore"):
        (out,) = case.check(backend)
    assert np.isfinite(out[..., 2:, 1:]).all()


@pytest.mark.parametrize("size", [3, 256])
def test_with_alpha_0_the_factors_are_not_read(backend, size):
    factor, out = backend.array(nans((size, size), F32)), backend.array(np.ones((size, size), F32))
    assert (backend.read(wf.matmul(factor, factor, out=out, alpha=0, beta=2)) == 2).all()


@once_on_each_device
@pytest.mark.parametrize("size", [2, 64, 256])
def test_float16_sums_may_pass_its_range_before_alpha(backend, size):
    factor = np.full((size, size), 1024, F16)
    case = Forward({"a": factor, "b": factor}, options={"alpha": 2.0**-20}, exact=True)
    assert (case.check(backend)[0] == size).all()


@once_on_each_device
@pytest.mark.parametrize("layout", [PACKED, OFFSET], ids=["packed", "offset"])
def test_a_shared_gradient_is_rounded_once(backend, layout):
    """In bfloat16, adding 3 again and again stops at 1024."""
    shapes = {"a": (3, 1000, 1, 8), "b": (8, 8), "grad": (3, 1000, 1, 8), "grad_b": (8, 8)}
    arrays = {name: np.ones(shape, BF16) for name, shape in shapes.items()}
    arrays["a"] = np.broadcast_to(arrays["a"][0], shapes["a"])
    case = Backward(arrays, {"grad": layout}, {"accumulate": True}, exact=True)
    assert (case.check(backend)[1] == BF16.type(3001)).all()


@pytest.mark.parametrize("accumulate", [False, True])
@pytest.mark.parametrize("b_shape", [(4, 5), (1, 4, 5), (6, 4, 5)], ids=str)
def test_an_expanded_gradient_receives_the_sum_once(backend, rng, b_shape, accumulate):
    a, grad, b, old = (
        data.small_integers(rng, shape, F32) for shape in [(6, 3, 4), (6, 3, 5), (4, 5), (4, 5)]
    )
    arrays = {"a": a, "b": np.broadcast_to(b, b_shape), "grad": grad}
    arrays["grad_b"] = np.broadcast_to(old, (6, 4, 5))
    _, grad_b = Backward(arrays, options={"accumulate": accumulate}, exact=True).check(backend)
    assert (grad_b == np.einsum("bmk,bmn->kn", a, grad) + accumulate * old).all()


@only_on("numpy")
def test_arrays_that_go_through_a_copy_keep_their_meaning(backend):
    def swapped(values, shape):
        array = np.broadcast_to(np.array(values, F64.newbyteorder()), shape)
        array.flags.writeable = True
        return array

    a, b, grad_b = swapped([[[1]], [[2]]], (2, 1, 1)), swapped(3, (2, 1, 1)), swapped(4, (2, 1, 1))
    wf.matmul_backward(a, b, a, grad_b=grad_b, accumulate=True)
    assert grad_b.ravel().tolist() == [9, 9]
    out = swapped([[[1]], [[10]]], (2, 1, 1))
    assert wf.matmul(a, b, out=out, beta=2).ravel().tolist() == [5, 26]


@on_torch
def test_lazy_conjugates_and_their_imaginary_parts(backend, rng):
    values = data.small_integers(rng, (20, 20), C64)
    z = backend.array(values)
    assert (backend.read(wf.matmul(z.mH, z)) == values.conj().T @ values).all()
    assert (backend.read(wf.matmul(z.conj().imag, z.real)) == -values.imag @ values.real).all()


def test_outer_does_not_conjugate(backend):
    z = backend.array([1j, 2], C128)
    assert backend.read(wf.outer(z, z)).tolist() == [[-1, 2j], [2j, 4]]


def test_numpy_scalars_scale_like_numbers(backend):
    z, out = backend.array([[1, 2]], C64), backend.array([1], C64)
    wf.matmul(z, z[0], out=out, alpha=np.complex64(2j), beta=np.float32(3))
    assert backend.read(out).tolist() == [3 + 10j]


def test_out_may_lie_between_the_elements_of_an_input(backend):
    both = backend.array([[1, 0, 2, 0], [3, 0, 4, 0]], F32)
    wf.matmul(both[:, ::2], both[:, ::2], out=both[:, 1::2])
    assert backend.read(both).tolist() == [[1, 7, 2, 10], [3, 15, 4, 22]]
