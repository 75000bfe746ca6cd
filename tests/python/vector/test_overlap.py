"""An output may be exactly an input where that is safe; any other true overlap is refused."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import warpfuse as wf
from support import data
from support.backends import on_torch
from support.dtypes import C64, F16, F32, F64, I64
from support.errors import raises
from support.layouts import OFFSET, PACKED, STEPPED, TRANSPOSED, Placed
from support.tolerances import assert_matches
from vector import oracle
from vector.cases import ARGUMENTS, WITH_OUT, Case, typical_case

SHAPES = [((5,), 0), ((200003,), 0), ((300, 70), 1), ((20000, 5), 0)]
IN_PLACE = ["squared_norm", "correlate", "cumsum"]


def write(name, source, target):
    """Have an operator read only `source` and write `target`."""
    if name == "multiply_and_add":
        return wf.multiply_and_add(target, source, 2)
    return getattr(wf, name)(*[source] * len(ARGUMENTS[name]), out=target)


@pytest.mark.parametrize("dtype", [F32, C64, F16, I64], ids=str)
@pytest.mark.parametrize(
    ("name", "target"), [("correlate", 0), ("correlate", 1), ("squared_norm", 0), ("cumsum", 0)]
)
def test_out_may_be_an_input(backend, rng, name, target, dtype):
    dtype = F64 if (name, dtype) == ("squared_norm", C64) else dtype
    for shape, axis in SHAPES:
        case = typical_case(name, rng, shape, dtype, axis, exact=True)
        for layout in (PACKED, OFFSET, TRANSPOSED, STEPPED):
            inputs = case.place(backend, layout)
            # Another object that views the same elements.
            case.call(backend, inputs, out=inputs[target].array[...])
            assert_matches(inputs[target].read(), case.expected[0], label=f"{case} in {layout}")


@pytest.mark.parametrize("dtype", [F32, C64], ids=str)
def test_y_may_be_x(backend, rng, dtype):
    values = data.small_integers(rng, (70001,), dtype)
    x = Placed(backend, values)
    wf.multiply_and_add(x.array, x.array, 2)
    assert_matches(x.read(), 3 * values)


def test_inputs_may_overlap_each_other(backend, rng):
    values = data.small_integers(rng, (1000,), C64)
    x = backend.array(values)
    assert_matches(backend.read(wf.inner(x[1:], x[:-1])), oracle.inner(values[1:], values[:-1]))


DISJOINT = {
    "interleaved": (np.s_[:, ::2], np.s_[:, 1::2]),
    "alternate rows": (np.s_[::2], np.s_[1::2]),
    "left and right": (np.s_[:, :20], np.s_[:, 20:]),
    "touching": (np.s_[:20], np.s_[20:]),
}
OVERLAPPING = {
    "shifted forward": (np.s_[:, :-1], np.s_[:, 1:]),
    "shifted back": (np.s_[1:], np.s_[:-1]),
    "same start, other stride": (np.s_[:20], np.s_[::2]),
    "one shared element": (np.s_[:20, :20], np.s_[19:39, 19:39]),
}


@pytest.mark.parametrize("parts", DISJOINT)
@pytest.mark.parametrize("name", [*IN_PLACE, "multiply_and_add"])
def test_disjoint_views_of_one_array(backend, rng, name, parts):
    source, target = DISJOINT[parts]
    values = data.small_integers(rng, (40, 40), F32)
    whole, expected = Placed(backend, values), values.copy()
    write(name, whole.array[source], whole.array[target])
    if name == "multiply_and_add":
        expected[target] += 2 * values[source]
    else:
        expected[target] = Case(name, *[values[source]] * len(ARGUMENTS[name])).expected[0]
    assert_matches(whole.read(), expected)


@pytest.mark.parametrize("parts", [*OVERLAPPING, "transposed"])
@pytest.mark.parametrize("name", [*IN_PLACE, "multiply_and_add"])
def test_a_partial_overlap_is_refused(backend, rng, name, parts):
    whole = Placed(backend, data.noise(rng, (40, 40), F32))
    if parts == "transposed":
        source, target = whole.array.T, whole.array
    else:
        source, target = (whole.array[part] for part in OVERLAPPING[parts])
    with raises(ValueError, name, *(["x", "y"] if name == "multiply_and_add" else ["out", "x"])):
        write(name, source, target)
    whole.assert_unchanged()


@pytest.mark.parametrize("name", [name for name in WITH_OUT if name not in (*IN_PLACE, "take")])
def test_a_reduction_cannot_write_into_an_input(backend, rng, name):
    case = typical_case(name, rng, (6, 6), F32)
    inputs = case.place(backend)
    for argument, placed in zip(ARGUMENTS[name], inputs, strict=True):
        with raises(ValueError, name, "out", argument):
            case.call(backend, inputs, out=placed.array[-1])
        placed.assert_unchanged()


def test_take_cannot_write_into_an_input(backend):
    x, indices = Placed(backend, np.arange(6)), Placed(backend, np.arange(6)[::-1])
    for argument, placed in [("x", x), ("indices", indices)]:
        with raises(ValueError, "take", "out", argument):
            wf.take(x.array, indices.array, out=placed.array)
        placed.assert_unchanged()


def test_a_broadcast_part_of_x_cannot_be_added_to_it(backend, rng):
    x, y = Placed(backend, data.noise(rng, (6, 6), F32)), backend.array(np.ones(6), F32)
    with raises(ValueError, "multiply_and_add", "x", "y"):
        wf.multiply_and_add(x.array, x.array[0], 2)
    with raises(ValueError, "multiply_and_add", "x", "factor"):
        wf.multiply_and_add(x.array, y, x.array[0, :1])
    x.assert_unchanged()


def test_the_same_address_with_another_dtype_is_an_overlap(backend):
    buffer = backend.array(np.zeros(64), np.uint8)
    x, out = (backend.view(buffer, dtype, (8,), (1,), 0) for dtype in (C64, F32))
    with raises(ValueError, "squared_norm", "out", "x"):
        wf.squared_norm(x, out=out)


@on_torch
def test_y_may_be_the_lazy_conjugate_of_x(backend, rng):
    values = data.small_integers(rng, (1000,), C64)
    x = backend.array(values)
    wf.multiply_and_add(x, x.conj(), 2)
    assert_matches(backend.read(x), values + 2 * values.conj())


views = st.tuples(st.tuples(st.integers(0, 9), st.integers(0, 9)), st.integers(0, 12))


@given(shape=st.tuples(st.integers(2, 4), st.integers(2, 4)), source=views, target=views)
def test_any_two_views_are_refused_exactly_when_they_collide(backend, shape, source, target):
    def places(strides, start):
        return start + np.tensordot(strides, np.indices(shape), 1)

    read, written = places(*source), places(*target)
    values = np.arange(80, dtype=F32)
    buffer = backend.array(values.view(np.uint8))
    x, out = (backend.view(buffer, F32, shape, *view) for view in (source, target))

    overlaps_itself = np.unique(written).size < written.size
    if overlaps_itself or (source != target and np.intersect1d(read, written).size):
        with raises(ValueError, "squared_norm", "out"):
            wf.squared_norm(x, out=out)
    else:
        wf.squared_norm(x, out=out)
        values[written] = values[read] ** 2
    assert_matches(backend.read(buffer).view(F32), values)
