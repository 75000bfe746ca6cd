"""PyCBC's 24 back-end functions, called directly. Nothing here needs PyCBC."""

import math
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import warpfuse as wf
from warpfuse.compat import pycbc as back_end

LENGTH = 1003
REAL = ["float32", "float64"]
FLOATING = [*REAL, "complex64", "complex128"]
INTEGER = ["int32", "uint32", "int64"]


@pytest.fixture
def xp(device):
    return pytest.importorskip("cupy") if device == "cuda" else np


def holder(data):
    """As much of a PyCBC Array as the functions see."""
    return SimpleNamespace(_data=data, data=data)


def host(array):
    return array if isinstance(array, np.ndarray) else array.get()


def sample(dtype, seed=0):
    random = np.random.default_rng(seed)
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo("int32" if dtype == "int64" else dtype)
        return random.integers(limits.min, limits.max, LENGTH).astype(dtype)
    real, imaginary = random.standard_normal((2, LENGTH))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def double(array):
    return array.astype(np.result_type(array, np.float64))


def assert_number(result, expected, tolerance):
    assert type(result) is type(expected.item())
    assert result == pytest.approx(expected, rel=tolerance, abs=tolerance)


def assert_bare_array(result, xp, expected, tolerance=0):
    assert isinstance(result, xp.ndarray)
    assert result.dtype == expected.dtype
    np.testing.assert_allclose(host(result), expected, rtol=tolerance, atol=tolerance)


def rounding(dtype):
    return 500 * float(np.finfo(dtype).eps)


@pytest.mark.parametrize(
    "dtypes", [*zip(FLOATING, FLOATING, strict=True), ("float32", "complex64")], ids="-".join
)
def test_inner_products(xp, dtypes):
    x, y = sample(dtypes[0]), sample(dtypes[1], seed=1)
    weight = (1 + abs(sample(dtypes[0], seed=2))).astype(x.real.dtype)
    array, other = holder(xp.asarray(x)), xp.asarray(y)
    products = double(x).conj() * y

    # A tolerance that single-precision arithmetic cannot meet.
    assert_number(back_end.inner(array, other), products.sum(), 1e-12)
    assert_number(back_end.weighted_inner(array, other, None), products.sum(), 1e-12)
    weighted = back_end.weighted_inner(array, other, xp.asarray(weight))
    assert_number(weighted, (products / weight).sum(), 1e-12)

    assert_number(back_end.vdot(array, other), products.sum(), rounding(y.dtype))
    assert_number(back_end.dot(array, other), (double(x) * y).sum(), rounding(y.dtype))


@pytest.mark.parametrize("dtype", FLOATING + INTEGER)
def test_sum_is_a_double(xp, dtype):
    x = sample(dtype)
    assert_number(back_end.sum(holder(xp.asarray(x))), double(x).sum(), 1e-12)


@pytest.mark.parametrize("dtype", FLOATING)
def test_cumsum_and_squared_norm(xp, dtype):
    x = sample(dtype)
    array = holder(xp.asarray(x))
    assert_bare_array(back_end.cumsum(array), xp, double(x).cumsum().astype(dtype), rounding(dtype))
    assert_bare_array(back_end.squared_norm(array), xp, x.real**2 + x.imag**2, rounding(dtype))


@pytest.mark.parametrize("dtype", REAL + INTEGER)
def test_extremes(xp, dtype):
    x = sample(dtype)
    array = holder(xp.asarray(x))
    assert_number(back_end.max(array), x.max(), 0)
    assert_number(back_end.min(array), x.min(), 0)
    value, index = back_end.max_loc(array)
    assert_number(value, x.max(), 0)
    assert_number(index, x.argmax(), 0)


@pytest.mark.parametrize("dtype", FLOATING)
def test_largest_magnitude(xp, dtype):
    x = sample(dtype)
    x[[700, 900]] = -1e20  # A tie, and one whose square overflows in single precision.
    array = holder(xp.asarray(x))
    magnitude, index = back_end.abs_max_loc(array)
    assert_number(magnitude, abs(x[700]), rounding(dtype))
    assert_number(index, np.int64(700), 0)
    assert_number(back_end.abs_arg_max(array), np.int64(700), 0)


def test_nan_is_the_maximum_and_nothing_has_none(xp):
    value, index = back_end.max_loc(holder(xp.asarray([1.0, math.nan, 3.0])))
    assert math.isnan(value)
    assert index == 1
    with pytest.raises(ValueError, match="max_loc"):
        back_end.max_loc(holder(xp.zeros(0)))


@pytest.mark.parametrize("dtype", FLOATING)
def test_multiply_and_add_writes_through_a_view(xp, dtype):
    x, y = sample(dtype), sample(dtype, seed=1)
    factor = x[0]  # PyCBC passes a NumPy scalar of the array's precision.
    whole = xp.array(x)
    view = whole[::2]
    assert back_end.multiply_and_add(holder(view), xp.asarray(y)[::2], factor) is view
    x[::2] += factor * y[::2]
    assert_bare_array(whole, xp, x, rounding(dtype))


@pytest.mark.parametrize("dtype", ["float32", "complex128", "uint32"])
def test_take_accepts_indices_from_anywhere(xp, dtype):
    x = sample(dtype)
    array = holder(xp.asarray(x))
    wanted = [5, 0, LENGTH - 1, 5]
    for indices in (
        wanted,
        [5, -LENGTH, -1, 5],
        np.array(wanted, np.uint32),
        xp.asarray(wanted, dtype=np.int32),
        holder(np.array(wanted)),
        holder(xp.asarray(wanted, dtype=np.uint32)),
    ):
        assert_bare_array(back_end.take(array, indices), xp, x[wanted])
    assert_bare_array(back_end.take(array, []), xp, x[:0])


def test_take_refuses_bad_host_indices(xp):
    array = holder(xp.zeros(4))
    for outside in (4, -5):
        with pytest.raises(IndexError, match="take"):
            back_end.take(array, [0, outside])
    with pytest.raises(TypeError, match="indices must be integers, got float64"):
        back_end.take(array, [1.5])


@pytest.mark.parametrize("dtype", FLOATING + INTEGER)
def test_allocation(xp, device, dtype):
    for length in (0, 7, 7.0):
        expected = np.zeros(int(length), dtype)
        assert_bare_array(back_end.zeros(length, dtype, device=device), xp, expected)
    array = holder(back_end.empty(7, dtype, device=device))
    assert back_end.ptr(array) % 32 == 0
    array.data.fill(3)
    back_end.clear(array)
    assert_bare_array(array.data, xp, np.zeros(7, dtype))


def test_allocation_defaults_and_errors():
    assert_bare_array(back_end.zeros(3), np, np.zeros(3))
    with pytest.raises(ValueError, match="empty: length must not be negative, got -1"):
        back_end.empty(-1)
    with pytest.raises(ValueError, match="got 'gpu'"):
        back_end.zeros(3, device="gpu")


def test_ptr_points_at_a_view_s_first_element(xp):
    data = xp.zeros(8, np.complex64)
    assert back_end.ptr(holder(data[3:])) - back_end.ptr(holder(data)) == 3 * data.itemsize


def test_reading(xp):
    x = sample("complex64")
    array = holder(xp.asarray(x))
    assert_bare_array(back_end.numpy(array), np, x)
    assert (back_end.numpy(array) is x) == (xp is np)
    assert_number(back_end._getvalue(array, -2), x[-2], 0)
    assert_number(back_end._getvalue(array, np.uint32(3)), x[3], 0)
    assert_bare_array(back_end._getvalue(array, [4, 2]), np, x[[4, 2]])
    for outside in (LENGTH, [LENGTH]):
        with pytest.raises(IndexError):
            back_end._getvalue(array, outside)


def test_copying(xp):
    original = xp.asarray([1.0, 2.0, 3.0, 4.0])
    duplicate = back_end._copy_base_array(original)
    back_end._copy(holder(duplicate), duplicate[1:], duplicate[:-1])
    assert_bare_array(duplicate, xp, np.array([1.0, 1.0, 2.0, 3.0]))
    assert_bare_array(original, xp, np.array([1.0, 2.0, 3.0, 4.0]))


def test_moving(xp, device):
    x = sample("float32")
    moved = back_end._to_device(x, device=device)
    assert_bare_array(moved, xp, x)
    assert_bare_array(back_end._to_device(moved, device="cpu"), np, x)
    assert back_end._scheme_matches_base_array(moved, device=device)
    assert back_end._scheme_matches_base_array(x, device=device) == (device == "cpu")
    assert not back_end._scheme_matches_base_array([1.0], device=device)


def test_without_pycbc_only_the_scheme_fails():
    program = """
import sys
sys.modules["pycbc"] = None
from warpfuse.compat.pycbc import Scheme, zeros
print(zeros(2))
Scheme()
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.stdout == "[0. 0.]\n"
    assert "ImportError: compat.pycbc: Scheme needs PyCBC" in run.stderr


def test_a_scheme_refuses_a_device_that_it_cannot_use(monkeypatch):
    with pytest.raises(ValueError, match='must be "cpu" or "cuda"'):
        back_end.Scheme("gpu")

    monkeypatch.setattr(wf, "cuda_available", lambda: True)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match="needs CuPy"):
        back_end.Scheme("cuda")

    monkeypatch.setattr(wf, "cuda_available", lambda: False)
    monkeypatch.setattr(wf, "info", lambda: SimpleNamespace(cuda_off_reason="no driver"))
    with pytest.raises(RuntimeError, match="is off: no driver"):
        back_end.Scheme("cuda")
