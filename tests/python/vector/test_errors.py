"""Bad arguments raise an error that names the operator and the argument, and write nothing."""

import numpy as np
import pytest

import warpfuse as wf
from support.backends import load_backend, on_gpu, only_on
from support.dtypes import C64, F32, F64, I32, I64, INTEGERS
from support.errors import raises
from support.layouts import Layout, Placed
from support.tolerances import assert_matches
from vector.cases import (
    ARGUMENTS,
    EXTREMES,
    OPERATORS,
    REDUCTIONS,
    WITH_AXIS,
    WITH_DTYPE,
    WITH_OUT,
    typical_case,
)

SHAPE = (4, 6)
EVERY_ARGUMENT = [(name, argument) for name in OPERATORS for argument in ARGUMENTS[name]]
LATER_ARGUMENTS = [(name, argument) for name, argument in EVERY_ARGUMENT if argument != "x"]


def assert_refused(backend, name, error, mentions, *, operand_dtype=F32, **changes):
    """Spoil a good call, `out` included, with these arguments; nothing may be written."""
    case = typical_case(name, np.random.default_rng(0), SHAPE, operand_dtype)
    placed = dict(zip(ARGUMENTS[name], case.place(backend), strict=True))
    if name in WITH_OUT:
        placed["out"] = case.place_output(backend)
    arguments = case.options | placed | changes
    arrays = {key: value for key, value in arguments.items() if isinstance(value, Placed)}
    with raises(error, name, *mentions) as caught:
        getattr(wf, name)(**arguments | {key: value.array for key, value in arrays.items()})
    for value in arrays.values():
        value.assert_unchanged()
    return caught.value


def ones(backend, shape, dtype=F32):
    return Placed(backend, np.ones(shape, dtype))


def good_values(argument):
    return np.ones(SHAPE[-1], I64) if argument == "indices" else np.ones(SHAPE, F32)


@pytest.mark.parametrize(("name", "argument"), [a for a in EVERY_ARGUMENT if a != ("take", "x")])
def test_an_unsupported_dtype(backend, name, argument):
    for dtype in ["bool", "int8", "uint8", "int16", "uint32"]:
        bad = Placed(backend, good_values(argument).astype(dtype))
        assert_refused(backend, name, TypeError, [argument], **{argument: bad})


@only_on("numpy")
@pytest.mark.parametrize("dtype", ["longdouble", "object", "U3", "datetime64[s]", "f4,f4"])
def test_a_dtype_that_only_numpy_has(backend, dtype):
    assert_refused(backend, "sum", TypeError, ["x"], x=np.zeros(SHAPE, dtype))


@pytest.mark.parametrize(("name", "argument"), EVERY_ARGUMENT)
def test_a_list_is_not_an_array(backend, name, argument):
    bad = good_values(argument).tolist()
    assert_refused(backend, name, TypeError, [argument, "list"], **{argument: bad})


@only_on("numpy")
@pytest.mark.parametrize(("name", "argument"), EVERY_ARGUMENT)
def test_a_masked_array(backend, name, argument):
    bad = np.ma.masked_array(good_values(argument), mask=True)
    assert_refused(backend, name, TypeError, [argument], **{argument: bad})


@only_on("torch-cpu", "torch-cuda", "cupy")
@pytest.mark.parametrize(
    ("name", "argument"), [*LATER_ARGUMENTS, ("cumsum", "out"), ("multiply_and_add", "factor")]
)
def test_mixed_frameworks(backend, name, argument):
    assert_refused(backend, name, TypeError, [argument], **{argument: good_values(argument)})


@only_on("torch-cuda")
@pytest.mark.parametrize(("name", "argument"), [*LATER_ARGUMENTS, ("cumsum", "out")])
def test_mixed_devices(backend, name, argument):
    on_host = Placed(load_backend("torch-cpu"), good_values(argument))
    assert_refused(backend, name, ValueError, [argument], **{argument: on_host})


@pytest.mark.parametrize(("name", "argument"), [p for p in LATER_ARGUMENTS if p[0] != "take"])
def test_shapes_that_do_not_broadcast(backend, name, argument):
    bad = ones(backend, (4, 5))
    assert_refused(backend, name, ValueError, [argument, "5", "6"], **{argument: bad})


@pytest.mark.parametrize(("name", "argument"), EVERY_ARGUMENT)
def test_more_than_sixteen_dimensions(backend, name, argument):
    values = good_values(argument)
    bad = Placed(backend, values.reshape((1,) * (17 - values.ndim) + values.shape))
    assert_refused(backend, name, ValueError, [argument, "16", "17"], **{argument: bad})


@pytest.mark.parametrize("axis", [2, -3, 2**32])
@pytest.mark.parametrize("name", WITH_AXIS)
def test_an_axis_out_of_range(backend, name, axis):
    error = assert_refused(backend, name, ValueError, ["axis", str(axis)], axis=axis)
    assert isinstance(error, IndexError)


@pytest.mark.parametrize("name", WITH_AXIS)
def test_an_axis_of_the_wrong_type(backend, name):
    for axis in (1.0, "0", *([] if name in REDUCTIONS else [(0, 1)])):
        assert_refused(backend, name, TypeError, ["axis"], axis=axis)


@pytest.mark.parametrize("name", REDUCTIONS)
def test_a_repeated_axis(backend, name):
    assert_refused(backend, name, ValueError, ["axis"], axis=(1, -1))


@pytest.mark.parametrize("name", EXTREMES)
def test_the_extreme_of_nothing(backend, name):
    for shape, axis in [((0,), -1), ((4, 0), -1), ((0, 0), 0), ((0, 4), None)]:
        with raises(ValueError, name, "x", "empty"):
            getattr(wf, name)(ones(backend, shape).array, axis)


@pytest.mark.parametrize("name", WITH_DTYPE)
def test_a_result_dtype_that_cannot_hold_the_result(backend, name):
    for operand_dtype, dtype in [(C64, F64), (F32, I64), (F32, "uint8"), (F32, "no such type")]:
        changes = {"operand_dtype": operand_dtype, "dtype": dtype}
        assert_refused(backend, name, TypeError, ["dtype"], **changes)


@pytest.mark.parametrize("name", WITH_OUT)
def test_a_wrong_out(backend, name):
    shape = SHAPE[:1] if name in REDUCTIONS else SHAPE
    for wrong_shape in [(5, *shape[1:]), (1, *shape), (*shape, 1), (2, *shape), ()]:
        bad = Placed.output(backend, wrong_shape, F32)
        assert_refused(backend, name, ValueError, ["out", "4"], out=bad)
    for wrong_dtype in (F64, I32):
        bad = Placed.output(backend, shape, wrong_dtype)
        assert_refused(backend, name, TypeError, ["out"], out=bad)
    assert_refused(backend, name, TypeError, ["out"], out=[0.0] * 4)


@pytest.mark.parametrize("name", [*WITH_OUT, "multiply_and_add"])
def test_an_output_that_cannot_be_written(backend, name):
    argument = "x" if name == "multiply_and_add" else "out"
    shape = SHAPE[:1] if name in REDUCTIONS else SHAPE
    unwritable = [Placed(backend, np.broadcast_to(np.ones(shape[1:], F32), shape))]
    if backend is load_backend("numpy"):
        unwritable.append(Placed.output(backend, shape, F32, Layout(read_only=True)))
    for bad in unwritable:
        assert_refused(backend, name, ValueError, [argument], **{argument: bad})


@pytest.mark.parametrize("argument", ["y", "factor"])
def test_multiply_and_add_cannot_grow_x_or_raise_its_kind(backend, argument):
    name = "multiply_and_add"
    assert_refused(backend, name, ValueError, [argument], **{argument: ones(backend, (2, *SHAPE))})
    for dtype, higher in [(F32, C64), (I64, F32)]:
        bad = ones(backend, SHAPE, higher)
        assert_refused(backend, name, TypeError, [argument], operand_dtype=dtype, **{argument: bad})


@pytest.mark.parametrize(
    ("dtype", "factor"), [(F32, 1j), (I32, 0.5), (F32, "2"), (F32, None), (F32, [2.0])], ids=str
)
def test_a_wrong_factor(backend, dtype, factor):
    changes = {"operand_dtype": dtype, "factor": factor}
    assert_refused(backend, "multiply_and_add", TypeError, ["factor"], **changes)


@pytest.mark.parametrize(
    ("error", "argument", "value"),
    [
        (ValueError, "window", 0),
        (ValueError, "window", -4),
        (TypeError, "window", 2.5),
        (ValueError, "threshold", np.nan),
        (TypeError, "threshold", 1j),
        (TypeError, "threshold", None),
    ],
)
def test_a_wrong_window_or_threshold(backend, error, argument, value):
    assert_refused(backend, "threshold_and_cluster", error, [argument], **{argument: value})


def test_indices_must_be_integers(backend):
    assert_refused(backend, "take", TypeError, ["indices"], indices=ones(backend, (6,)))


@pytest.mark.parametrize(
    ("dtype", "index"), [(I32, 6), (I32, -7), (I32, -(2**31)), (I64, 2**32), (I64, -(2**63))]
)
def test_an_index_out_of_range(backend, monkeypatch, dtype, index):
    monkeypatch.setenv("WARPFUSE_CHECK", "1" if backend.on_gpu else "0")
    bad = Placed(backend, np.array([0, 1, 2, 3, 4, index], dtype))
    assert_refused(backend, "take", IndexError, ["indices", str(index), "6"], indices=bad)


def test_one_bad_index_among_many_is_found_before_any_write(backend, monkeypatch):
    monkeypatch.setenv("WARPFUSE_CHECK", "1")
    indices = np.zeros(300001, I64)
    x, out = backend.array([1, 2], F32), Placed.output(backend, indices.shape, F32)
    indices[-1] = 2
    with raises(IndexError, "take", "indices"):
        wf.take(x, backend.array(indices), out=out.array)
    out.assert_unchanged()
    indices[-1] = -1
    wf.take(x, backend.array(indices), out=out.array)
    assert_matches(out.read(), np.take([1, 2], indices))


def test_an_empty_axis_has_no_valid_index(backend, monkeypatch):
    monkeypatch.setenv("WARPFUSE_CHECK", "1")
    with raises(IndexError, "take", "indices"):
        wf.take(ones(backend, (0,)).array, backend.array([0], I64))


@on_gpu
@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_unchecked_indices_out_of_range_give_zero(backend, monkeypatch, dtype):
    x = backend.array(np.arange(1, 25).reshape(3, 8), F32)
    lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
    indices = backend.array([lowest, -4, -3, 2, 3, highest], dtype)
    expected = np.zeros((6, 8))
    expected[2:4] = backend.read(x)[[0, 2]]

    monkeypatch.delenv("WARPFUSE_CHECK", raising=False)
    for source, axis, wanted in [(x, 0, expected), (x.T, 1, expected.T)]:
        out = Placed.output(backend, wanted.shape, F32)
        wf.take(source, indices, axis, out=out.array)
        assert_matches(out.read(), wanted)

    # The variable is read at each call.
    monkeypatch.setenv("WARPFUSE_CHECK", "1")
    with raises(IndexError, "take", "indices"):
        wf.take(x, indices, 0)
    monkeypatch.setenv("WARPFUSE_CHECK", "0")
    assert_matches(backend.read(wf.take(x, indices, 0)), expected)
