"""Bad arguments raise an error that names the operator and the argument, and write nothing."""

import numpy as np
import pytest

import warpfuse as wf
from softmax.cases import typical_case
from support.backends import only_on
from support.dtypes import BF16, C64, F16, F32, F64, I32
from support.errors import assert_call_refused, raises
from support.layouts import Layout, Placed

SHAPE = (4, 6)


def assert_refused(backend, name, error, mentions, **changes):
    """Spoil a good call with these arguments, of which host arrays go to the back end."""
    ones = np.ones(SHAPE, F32)
    good = (
        {"x": ones, "bias": ones, "out": ones} if name == "softmax" else {"grad": ones, "y": ones}
    )
    arguments = good | {"mask": ones} | changes
    assert_call_refused(backend, getattr(wf, name), name, error, mentions, arguments)


def ones(shape=SHAPE, dtype=F32):
    return np.ones(shape, dtype)


both_operators = pytest.mark.parametrize("name", ["softmax", "softmax_backward"])


@pytest.mark.parametrize("dtype", [I32, C64, np.dtype(bool)], ids=str)
def test_an_unsupported_dtype(backend, dtype):
    bad = ones(dtype=dtype)
    assert_refused(backend, "softmax", TypeError, ["x", dtype.name], x=bad)
    assert_refused(backend, "softmax", TypeError, ["bias", dtype.name], bias=bad)
    assert_refused(backend, "softmax_backward", TypeError, ["y", dtype.name], grad=bad, y=bad)


@both_operators
def test_a_complex_mask(backend, name):
    assert_refused(backend, name, TypeError, ["mask", "complex64"], mask=ones(dtype=C64))


@pytest.mark.parametrize(("dtype", "other"), [(F32, F64), (F32, F16), (F16, BF16)], ids=str)
def test_dtypes_that_disagree(backend, dtype, other):
    good, bad = ones(dtype=dtype), ones(dtype=other)
    for argument, changes in [
        ("bias", {"bias": bad, "out": good}),
        ("bias[1]", {"bias": [good, bad], "out": good}),
        ("out", {"out": bad}),
    ]:
        assert_refused(backend, "softmax", TypeError, [argument, other.name], x=good, **changes)
    assert_refused(backend, "softmax_backward", TypeError, ["grad", other.name], grad=bad, y=good)
    bias = {"bias_shapes": [SHAPE], "bias_dtypes": [other.name]}
    assert_refused(backend, "softmax_backward", TypeError, [other.name], grad=good, y=good, **bias)


@pytest.mark.parametrize("shape", [(5,), (6, 4), (2, 4, 6), (1, 4, 6), (0, 6)], ids=str)
def test_a_shape_that_does_not_fit(backend, shape):
    for argument in ("mask", "bias", "out"):
        assert_refused(backend, "softmax", ValueError, [argument], **{argument: ones(shape)})
    assert_refused(backend, "softmax", ValueError, ["bias[1]"], bias=[ones(), ones(shape)])
    for argument in ("mask", "grad"):
        assert_refused(
            backend, "softmax_backward", ValueError, [argument], **{argument: ones(shape)}
        )
    assert_refused(backend, "softmax_backward", ValueError, ["bias[0]"], bias_shapes=[shape])


def test_x_and_grad_do_not_broadcast(backend):
    row = ones((1, 6))
    assert_refused(backend, "softmax", ValueError, ["mask"], x=row, bias=None)
    assert_refused(backend, "softmax_backward", ValueError, ["grad"], grad=row)


def test_three_biases(backend):
    assert_refused(backend, "softmax", ValueError, ["bias", "3"], bias=[ones()] * 3)
    assert_refused(
        backend, "softmax_backward", ValueError, ["bias_shapes"], bias_shapes=[SHAPE] * 3
    )


@both_operators
@pytest.mark.parametrize("axis", [2, -3])
def test_an_axis_out_of_range(backend, name, axis):
    assert_refused(backend, name, ValueError, ["axis", str(axis)], axis=axis)


@both_operators
@pytest.mark.parametrize("scale", [np.nan, np.inf, -np.inf, 1e39])
def test_a_scale_that_is_not_finite(backend, name, scale):
    assert_refused(backend, name, ValueError, ["scale"], scale=scale)


@both_operators
@pytest.mark.parametrize(("option", "value"), [("scale", "1"), ("scale", 1j), ("axis", 1.5)])
def test_an_option_of_the_wrong_type(backend, name, option, value):
    assert_refused(backend, name, TypeError, [option], **{option: value})


def test_an_unknown_choice_for_empty_rows(backend):
    assert_refused(backend, "softmax", ValueError, ["empty_rows", "uniform"], empty_rows="nan")


@both_operators
def test_a_mask_that_is_no_array(backend, name):
    assert_refused(backend, name, TypeError, ["mask"], mask=[True] * 6)


def test_an_out_that_overlaps_itself(backend):
    expanded = np.broadcast_to(ones(SHAPE[1:]), SHAPE)
    assert_refused(backend, "softmax", ValueError, ["out"], out=expanded)


@only_on("numpy")
def test_a_read_only_out(backend):
    out = Placed(backend, ones(), Layout(read_only=True))
    assert_refused(backend, "softmax", ValueError, ["out", "read-only"], out=out)


@pytest.mark.parametrize("argument", ["x", "mask", "bias"])
def test_an_out_that_partly_overlaps_an_input(backend, argument):
    shared = Placed(backend, ones((5, 6)))
    arguments = {"x": backend.array(ones()), argument: shared.array[1:]}
    with raises(ValueError, "softmax", "out", argument):
        wf.softmax(**arguments, out=shared.array[:-1])
    shared.assert_unchanged()


@pytest.mark.parametrize("target", ["x", "mask", "bias"])
@pytest.mark.parametrize("shape", [(50, 7), (9, 301), (2, 70001)], ids=str)
def test_an_out_that_is_exactly_an_input_works(backend, rng, shape, target):
    case = typical_case(rng, shape, F32, shape, [shape])
    case.operands["mask"] = case.mask.astype(F32)
    case.check_in_place(backend, target=target)
