"""Bad arguments raise an error that names the operator and the argument, and write nothing."""

import numpy as np
import pytest

import warpfuse as wf
from support.backends import only_on
from support.dtypes import BF16, C64, F16, F32, F64, I32
from support.errors import assert_call_refused, raises
from support.layouts import Layout, Placed

FORWARD, BACKWARD = "pair_bias_attention", "pair_bias_attention_backward"
QUERIES, KEYS, SCORES, STATE = (2, 4, 8), (2, 6, 8), (2, 4, 6), (2, 4, 2)

both_operators = pytest.mark.parametrize("name", [FORWARD, BACKWARD])


def ones(shape, dtype=F32):
    return np.ones(shape, dtype)


def assert_refused(backend, name, error, mentions, dtype=F32, **changes):
    """Spoil a good call with these arguments, of which host arrays go to the back end."""
    shapes = {"q": QUERIES, "k": KEYS, "v": KEYS, "out": QUERIES, "mask": SCORES, "bias": SCORES}
    arguments = {key: ones(shape, dtype) for key, shape in shapes.items()}
    if name == BACKWARD:
        arguments |= {"grad": ones(QUERIES, dtype), "state": ones(STATE)}
    assert_call_refused(backend, getattr(wf, name), name, error, mentions, arguments | changes)


@both_operators
@pytest.mark.parametrize("dtype", [I32, C64, np.dtype(bool)], ids=str)
def test_an_unsupported_dtype(backend, name, dtype):
    assert_refused(backend, name, TypeError, ["q", dtype.name], dtype)
    assert_refused(backend, name, TypeError, ["bias", dtype.name], bias=ones(SCORES, dtype))


@both_operators
def test_a_complex_mask(backend, name):
    assert_refused(backend, name, TypeError, ["mask", "complex64"], mask=ones(SCORES, C64))


@both_operators
@pytest.mark.parametrize(("dtype", "other"), [(F32, F64), (F32, F16), (F16, BF16)], ids=str)
def test_dtypes_that_disagree(backend, name, dtype, other):
    shapes = {"k": KEYS, "v": KEYS, "bias": SCORES, "out": QUERIES}
    if name == BACKWARD:
        shapes |= {"grad": QUERIES, "state": STATE}
    for key, shape in shapes.items():
        bad = {key: ones(shape, other)}
        assert_refused(backend, name, TypeError, [key, other.name], dtype, **bad)
    pair = ones(SCORES), ones(SCORES, other)
    assert_refused(backend, name, TypeError, ["bias[1]", other.name], dtype, bias=pair)


@both_operators
@pytest.mark.parametrize(
    ("key", "shape"),
    [
        ("q", (8,)),
        ("k", (2, 6, 7)),
        ("k", (3, 6, 8)),
        ("v", (2, 5, 8)),
        ("v", (2, 6, 1)),
        ("mask", (2, 6, 4)),
        ("mask", (1, 2, 4, 6)),
        ("bias", (5,)),
        ("bias", (3, 4, 6)),
        ("out", (4, 8)),
        ("out", KEYS),
    ],
    ids=str,
)
def test_a_shape_that_does_not_fit(backend, name, key, shape):
    assert_refused(backend, name, ValueError, [key], **{key: ones(shape)})


@pytest.mark.parametrize(("key", "shape"), [("grad", (1, 4, 8)), ("state", (2, 4))], ids=str)
def test_what_the_backward_call_adds_does_not_broadcast(backend, key, shape):
    assert_refused(backend, BACKWARD, ValueError, [key], **{key: ones(shape)})


@both_operators
def test_a_head_size_over_128(backend, name):
    q, k = ones((2, 4, 129)), ones((2, 6, 129))
    assert_refused(backend, name, ValueError, ["q", "128"], q=q, k=k, v=k, out=q)


def test_a_length_over_2_to_the_30(backend):
    k = backend.view(backend.full((32,), 0, np.dtype("u1")), F32, (2**30 + 1, 8), (0, 1), 0)
    with raises(ValueError, FORWARD, "k", "2^30"):
        wf.pair_bias_attention(k[:1], k, k)


@both_operators
def test_three_biases(backend, name):
    assert_refused(backend, name, ValueError, ["bias", "3"], bias=(ones(SCORES),) * 3)


@pytest.mark.parametrize("wanted", [[], [True, False]], ids=str)
def test_bias_grads_that_do_not_count_the_biases(backend, wanted):
    assert_refused(backend, BACKWARD, ValueError, ["bias_grads", "1"], bias_grads=wanted)


@both_operators
@pytest.mark.parametrize(
    ("error", "option", "value"),
    [
        (ValueError, "scale", np.nan),
        (ValueError, "scale", 1e39),
        (TypeError, "scale", "1"),
        (ValueError, "empty_rows", "nan"),
        (TypeError, "mask", [True] * 6),
        (TypeError, "v", None),
    ],
    ids=str,
)
def test_a_bad_option_or_no_array(backend, name, error, option, value):
    assert_refused(backend, name, error, [option], **{option: value})


def test_out_with_a_state(backend):
    assert_refused(backend, FORWARD, TypeError, ["out", "2"], return_state=True)


def test_an_out_that_overlaps_itself(backend):
    expanded = np.broadcast_to(ones(QUERIES[1:]), QUERIES)
    assert_refused(backend, FORWARD, ValueError, ["out"], out=expanded)


@only_on("numpy")
def test_a_read_only_out(backend):
    x = Placed(backend, ones(QUERIES), Layout(read_only=True)).array
    with raises(ValueError, FORWARD, "out", "read-only"):
        wf.pair_bias_attention(*[ones(QUERIES)] * 3, out=x)


@pytest.mark.parametrize("key", ["q", "k", "v", "mask", "bias"])
def test_an_out_that_is_an_input(backend, key):
    arguments = {name: Placed(backend, ones((8, 8))) for name in ("q", "k", "v", "mask", "bias")}
    arrays = {name: placed.array for name, placed in arguments.items()}
    with raises(ValueError, FORWARD, "out", key):
        wf.pair_bias_attention(**arrays, out=arrays[key])
    arguments[key].assert_unchanged()
