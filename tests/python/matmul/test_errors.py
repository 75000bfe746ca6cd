"""Bad arguments raise an error that names the operator and the argument, and write nothing."""

import os
import subprocess
import sys

import numpy as np
import pytest

import warpfuse as wf
from support.backends import only_on
from support.dtypes import BF16, C64, F16, F32, F64, I32
from support.errors import assert_call_refused, raises
from support.layouts import Layout, Placed

A, B, OUT = (2, 3, 4), (4, 5), (2, 3, 5)
GOOD = {
    "matmul": {"a": A, "b": B, "out": OUT},
    "matmul_plan": {"a": A, "b": B, "out": OUT},
    "matmul_backward": {"a": A, "b": B, "grad": OUT, "grad_a": A, "grad_b": B},
    "outer": {"x": (3,), "y": (5,), "out": (3, 5)},
}

with_options = pytest.mark.parametrize("name", ["matmul", "matmul_plan"])
with_factors = pytest.mark.parametrize("name", ["matmul", "matmul_plan", "matmul_backward"])
each_array = pytest.mark.parametrize(
    ("name", "argument"), [(name, argument) for name in GOOD for argument in GOOD[name]]
)
each_output = pytest.mark.parametrize(
    ("name", "argument"),
    [
        ("matmul", "out"),
        ("outer", "out"),
        ("matmul_backward", "grad_a"),
        ("matmul_backward", "grad_b"),
    ],
)


def ones(shape, dtype=F32):
    return np.ones(shape, dtype)


def assert_refused(backend, name, error, mentions, **changes):
    """Spoil a good call with these arguments, of which host arrays go to the back end."""
    arguments = {key: ones(shape) for key, shape in GOOD[name].items()} | changes
    assert_call_refused(backend, getattr(wf, name), name, error, mentions, arguments)


@pytest.mark.parametrize("dtype", [I32, np.dtype(bool)], ids=str)
@pytest.mark.parametrize("name", GOOD)
def test_an_unsupported_dtype(backend, name, dtype):
    arrays = {key: ones(shape, dtype) for key, shape in GOOD[name].items()}
    assert_refused(backend, name, TypeError, [next(iter(arrays)), dtype.name], **arrays)


@each_array
def test_dtypes_that_differ(backend, name, argument):
    for dtype in (F64, BF16, C64):
        odd = {argument: ones(GOOD[name][argument], dtype)}
        assert_refused(backend, name, TypeError, [argument, dtype.name, "float32"], **odd)


@each_array
def test_something_that_is_not_an_array(backend, name, argument):
    assert_refused(backend, name, TypeError, [argument, "list"], **{argument: [1.0]})


@with_factors
@pytest.mark.parametrize("shape", [(5, 4), (3,), (1, 5), (2, 0, 5)], ids=str)
def test_depths_that_differ(backend, name, shape):
    assert_refused(backend, name, ValueError, ["b", str(shape), "4", str(A)], b=ones(shape))


@with_factors
@pytest.mark.parametrize("shape", [(3, 4, 5), (0, 4, 5)], ids=str)
def test_batches_that_do_not_broadcast(backend, name, shape):
    assert_refused(backend, name, ValueError, [str(shape), str(A), "broadcast"], b=ones(shape))


@with_factors
@pytest.mark.parametrize("argument", ["a", "b"])
def test_a_factor_without_dimensions(backend, name, argument):
    assert_refused(backend, name, ValueError, [argument, "()"], **{argument: ones(())})


def test_too_many_dimensions(backend):
    assert_refused(backend, "matmul", ValueError, ["a", "17", "16"], a=ones((1,) * 14 + A))


@each_output
def test_an_output_of_another_shape(backend, name, argument):
    shape = GOOD[name][argument]
    for wrong in (shape[1:], (7, *shape), shape[::-1], (*shape[:-1], 1)):
        mentions = [argument, str(wrong), str(shape)]
        assert_refused(backend, name, ValueError, mentions, **{argument: ones(wrong)})


@pytest.mark.parametrize("given", [{}, {"grad_a": None}, {"grad_a": None, "grad_b": None}], ids=len)
def test_a_grad_that_only_broadcasts_to_the_product(backend, given):
    mentions = ["grad", "(3, 5)", str(OUT)]
    assert_refused(backend, "matmul_backward", ValueError, mentions, grad=ones((3, 5)), **given)


@each_output
def test_an_output_that_overlaps_itself(backend, name, argument):
    """A gradient may repeat only along the batch, and only where its operand does."""
    shape = GOOD[name][argument]
    repeated = {argument: np.broadcast_to(ones(shape[1:]), shape)}
    assert_refused(backend, name, ValueError, [argument, "overlaps itself"], **repeated)


@only_on("numpy")
@each_output
def test_a_read_only_output(backend, name, argument):
    frozen = Placed(backend, ones(GOOD[name][argument]), Layout(read_only=True))
    assert_refused(backend, name, ValueError, [argument, "read-only"], **{argument: frozen})


@pytest.mark.parametrize(
    ("name", "output", "other"),
    [
        ("matmul", "out", "a"),
        ("matmul", "out", "b"),
        *(("matmul_backward", "grad_a", other) for other in ("a", "b", "grad")),
        *(("matmul_backward", "grad_b", other) for other in ("a", "b", "grad", "grad_a")),
    ],
)
def test_an_output_that_overlaps_another_array(backend, name, output, other):
    arrays = {key: ones((4, 4)) for key in GOOD[name]}
    arrays[output] = arrays[other] = Placed(backend, ones((4, 4)))
    assert_refused(backend, name, ValueError, [output, "overlaps", other], **arrays)


def test_an_outer_product_over_its_own_factor(backend):
    out = Placed(backend, ones((4, 4)))
    with raises(ValueError, "outer", "out", "overlaps", "y"):
        wf.outer(backend.array(ones(4)), out.array[3], out=out.array)
    out.assert_unchanged()


def test_beta_without_out(backend):
    assert_refused(backend, "matmul", ValueError, ["beta", "out"], out=None, beta=1)


@with_options
@pytest.mark.parametrize("option", ["alpha", "beta"])
@pytest.mark.parametrize(
    ("value", "error", "mention"),
    [
        (1j, TypeError, "complex"),
        (np.complex64(1), TypeError, "complex"),
        ("2", TypeError, "str"),
        (None, TypeError, "NoneType"),
        (np.nan, ValueError, "finite"),
        (1e39, ValueError, "float32"),
    ],
)
def test_a_bad_scalar(backend, name, option, value, error, mention):
    assert_refused(backend, name, error, [option, mention], **{option: value})


def test_scalars_have_the_range_of_the_computing_type(backend):
    x = backend.array([2**-12], F16)
    assert backend.read(wf.matmul(x, x, alpha=2**30)) == 64


@with_factors
def test_a_bad_precision(backend, name):
    assert_refused(backend, name, ValueError, ["precision", "'fast'", "'tf32'"], precision="fast")
    assert_refused(backend, name, TypeError, ["precision", "int"], precision=32)


@only_on("torch-cpu", "torch-cuda", "cupy")
@with_factors
def test_a_mix_of_frameworks(backend, name):
    arrays = {key: backend.array(ones(shape)) for key, shape in GOOD[name].items()}
    with raises(TypeError, name, "b", "ndarray"):
        getattr(wf, name)(**arrays | {"b": ones(B)})


@only_on("torch-cuda")
@with_factors
def test_a_mix_of_devices(backend, name):
    arrays = {key: backend.array(ones(shape)) for key, shape in GOOD[name].items()}
    with raises(ValueError, name, "b", "cpu"):
        getattr(wf, name)(**arrays | {"b": arrays["b"].cpu()})


WITHOUT_CUBLASLT = """
import cupy, numpy as np, warpfuse as wf
a, out = (cupy.asarray(np.full((2048, 2048), value, np.float32)) for value in (1, 7))
try:
    wf.matmul(a, a, out=out)
except RuntimeError as error:
    print(error)
assert (out.get() == 7).all()
"""


@only_on("cupy")
def test_a_missing_cublaslt_says_what_to_install(backend, tmp_path):
    environment = os.environ | {"WARPFUSE_CUBLASLT": str(tmp_path / "libcublasLt.so.13")}
    command = [sys.executable, "-c", WITHOUT_CUBLASLT]
    assert "nvidia-cublas" in subprocess.check_output(command, text=True, env=environment)
