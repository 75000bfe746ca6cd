"""Bad arguments raise an error that names the operator and the argument, and write nothing."""

import numpy as np
import pytest

import warpfuse as wf
from sparse import patterns
from sparse.cases import build
from sparse.patterns import FORMATS, INDEX_NAMES
from support.backends import only_on
from support.dtypes import F32, F64, I32, I64, INTEGERS
from support.errors import assert_call_refused, raises
from support.layouts import Layout, Placed
from warpfuse.compat import jax_sparse

SHAPE = (3, 4)
PATTERN = patterns.of_entries([(0, 1), (0, 3), (1, 0), (2, 2), (2, 3)], SHAPE)

each_format = pytest.mark.parametrize("format", FORMATS)
each_index_array = pytest.mark.parametrize(
    ("format", "name"), [(format, name) for format in FORMATS for name in INDEX_NAMES[format]]
)


def ones(shape, dtype=F32):
    return np.ones(shape, dtype)


def good_arrays(format):
    return {"data": ones(5)} | PATTERN.indices(format)


def assert_not_built(backend, format, error, mentions, **changes):
    arguments = good_arrays(format) | {"shape": SHAPE} | changes
    function = getattr(wf.sparse, format)
    assert_call_refused(backend, function, f"sparse.{format}", error, mentions, arguments)


@pytest.fixture(params=FORMATS)
def A(request, backend):
    return build(backend, PATTERN, ones(5), request.param)


@pytest.mark.parametrize(
    ("format", "name", "side"), [("csr", "indices", 4), ("coo", "row", 3), ("coo", "col", 4)]
)
def test_an_index_out_of_range(backend, format, name, side):
    for value, dtype in [(side, I32), (-1, I32), (2**31 - 1, I32), (2**32, I64), (-(2**63), I64)]:
        spoilt = good_arrays(format)[name].astype(dtype)
        spoilt[2] = value
        assert_not_built(backend, format, IndexError, [name, "2", str(value)], **{name: spoilt})


@each_format
def test_the_first_of_several_wrong_indices_among_many_is_named(backend, rng, format):
    pattern = patterns.with_lengths(rng, [50] * 6000, 99)
    pattern.col[[123_457, 200_000, -1]] = 777, 888, -5
    with raises(IndexError, f"sparse.{format}", "123457", "777"):
        build(backend, pattern, ones(pattern.nnz), format)


@each_format
def test_entries_in_a_matrix_without_columns(backend, format):
    assert_not_built(backend, format, IndexError, [], shape=(3, 0))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
@pytest.mark.parametrize(
    ("indptr", "value"),
    [
        ([1, 2, 3, 5], 1),
        ([0, 3, 2, 5], 2),
        ([0, 2, 3, 4], 4),
        ([0, 2, 3, 6], 6),
        ([0, -7, 3, 5], -7),
    ],
    ids=["starts-late", "falls", "ends-early", "ends-late", "negative"],
)
def test_a_bad_indptr(backend, indptr, value, dtype):
    mentions = ["indptr", str(value)]
    assert_not_built(backend, "csr", ValueError, mentions, indptr=np.array(indptr, dtype))


@each_index_array
def test_an_index_array_of_another_shape(backend, format, name):
    good = good_arrays(format)[name]
    for wrong in (good[:-1], np.append(good, good[-1]), good[None], good[:0], good[0, ...]):
        assert_not_built(backend, format, ValueError, [name], **{name: wrong})


@each_index_array
@pytest.mark.parametrize("dtype", ["float32", "int16", "uint8", "bool"])
def test_an_index_array_of_another_dtype(backend, format, name, dtype):
    wrong = good_arrays(format)[name].astype(dtype)
    assert_not_built(backend, format, TypeError, [name, dtype, "int32"], **{name: wrong})


@each_format
def test_bad_values(backend, format):
    for shape in [(4,), (1,), (5, 1), ()]:
        assert_not_built(backend, format, ValueError, ["data", str(shape)], data=ones(shape))
    for dtype in ("int32", "bool"):
        assert_not_built(backend, format, TypeError, ["data", dtype], data=ones(5, dtype))


@each_format
def test_something_that_is_not_an_array(backend, format):
    for name, good in good_arrays(format).items():
        assert_not_built(backend, format, TypeError, [name, "list"], **{name: good.tolist()})


@each_format
def test_a_bad_shape(backend, format):
    for shape in [(3,), (3, 4, 1), (3, -4), (3, 2**64)]:
        assert_not_built(backend, format, ValueError, ["shape"], shape=shape)
    for shape in [None, (3.0, 4.0), "34"]:
        assert_not_built(backend, format, TypeError, ["shape"], shape=shape)


@only_on("torch-cpu", "torch-cuda", "cupy")
@each_index_array
def test_a_matrix_of_two_frameworks(backend, format, name):
    arrays = {key: x if key == name else backend.array(x) for key, x in good_arrays(format).items()}
    with raises(TypeError, f"sparse.{format}", name, "ndarray"):
        getattr(wf.sparse, format)(**arrays, shape=SHAPE)


@pytest.mark.parametrize("shape", [(3,), (1,), (3, 4), (2, 5, 4), ()], ids=str)
def test_an_x_of_another_depth(backend, A, shape):
    with raises(ValueError, "sparse.matmul", "x", str(shape)):
        A @ backend.array(ones(shape))


def test_an_x_that_fits_only_the_transpose(backend, A):
    x = backend.array(ones(4))
    for call in (lambda: A.T @ x, lambda: x @ A):
        with raises(ValueError, "sparse.matmul", "x", "(4,)", "3"):
            call()


def test_batches_that_do_not_broadcast(backend, A):
    with raises(ValueError, "sparse.matmul", "data", "x", "(3, 4, 6)", "broadcast"):
        A.with_data(backend.array(ones((2, 5)))) @ backend.array(ones((3, 4, 6)))


def test_an_x_of_a_bad_type(backend, A):
    with raises(TypeError, "sparse.matmul", "x", "bool"):
        A @ backend.array(ones(4, bool))
    with raises(TypeError, "sparse.matmul", "x", "list"):
        wf.sparse.matmul(A, [1.0] * 4)


def test_a_product_needs_one_sparse_factor(backend, A):
    x = backend.array(ones((4, 4)))
    for factors in [(A, A.T), (x, x)]:
        with raises(TypeError, "sparse.matmul"):
            wf.sparse.matmul(*factors)


@only_on("torch-cpu", "torch-cuda", "cupy")
def test_an_x_of_another_framework(backend, A):
    with raises(TypeError, "sparse.matmul", "x", "ndarray"):
        A @ ones(4)


@only_on("torch-cuda")
def test_an_x_on_another_device(backend, A):
    with raises(ValueError, "sparse.matmul", "x", "cpu"):
        A @ backend.array(ones(4)).cpu()


WRITERS = {
    "matmul": (lambda A, make, out: wf.sparse.matmul(A, make((4, 2)), out=out), (3, 2)),
    "sddmm": (lambda A, make, out: wf.sparse.sddmm(A, make((3, 2)), make((4, 2)), out=out), (5,)),
    "todense": (lambda A, make, out: A.todense(out=out), SHAPE),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_bad_out(backend, A, name):
    call, shape = WRITERS[name]
    wrong = (*shape[:-1], 7)
    outs = [
        (Placed(backend, ones(wrong)), ValueError, [str(wrong), str(shape)]),
        (Placed(backend, ones(shape, I32)), TypeError, ["int32", "float32"]),
        (Placed(backend, np.broadcast_to(ones(()), shape)), ValueError, ["overlaps itself"]),
    ]
    if backend.owns(ones(1)):
        frozen = Placed(backend, ones(shape), Layout(read_only=True))
        outs.append((frozen, ValueError, ["read-only"]))
    for out, error, mentions in outs:
        with raises(error, f"sparse.{name}", "out", *mentions):
            call(A, lambda shape: backend.array(ones(shape)), out.array)
        out.assert_unchanged()


@each_format
@pytest.mark.parametrize("name", ["x", "data"])
def test_an_out_that_overlaps_an_input(backend, format, name):
    A, x = build(backend, PATTERN, ones(5), format), backend.array(ones(4))
    shared = x if name == "x" else A.data
    with raises(ValueError, "sparse.matmul", "out", "overlaps", name):
        wf.sparse.matmul(A, x, out=shared[:3])
    assert (backend.read(shared) == 1).all()


@pytest.mark.parametrize(
    ("name", "shape"), [("u", (4, 2)), ("v", (3, 2)), ("v", (4, 3)), ("u", ()), ("v", (3, 4, 2))]
)
def test_sddmm_factors_of_other_shapes(backend, A, name, shape):
    arguments = {"A": A, "u": ones((2, 3, 2)), "v": ones((4, 2)), name: ones(shape)}
    mentions = [name, str(shape)]
    assert_call_refused(backend, wf.sparse.sddmm, "sparse.sddmm", ValueError, mentions, arguments)


def test_sddmm_of_a_dense_matrix(backend):
    arguments = {"A": ones(SHAPE), "u": ones((3, 2)), "v": ones((4, 2))}
    assert_call_refused(backend, wf.sparse.sddmm, "sparse.sddmm", TypeError, ["A"], arguments)


def test_new_values_are_checked_at_once(backend, A):
    for wrong, error in [(ones(4), ValueError), (ones(5, I32), TypeError), ([1.0] * 5, TypeError)]:
        assert_call_refused(backend, A.with_data, r"[\w.]+", error, ["data"], {"data": wrong})


@pytest.mark.parametrize(
    ("name", "value", "error", "mention"),
    [
        ("x", ones(4), ValueError, "(4,)"),
        ("x", ones(SHAPE, I32), TypeError, "int32"),
        ("format", "csc", ValueError, "'csc'"),
        ("nnz", -1, ValueError, "-1"),
        ("nnz", 2**31, ValueError, "int32"),
        ("nnz", 2.5, TypeError, "float"),
        ("index_dtype", "int16", TypeError, "int16"),
        ("index_dtype", "float32", TypeError, "float32"),
    ],
)
def test_fromdense(backend, name, value, error, mention):
    arguments = {"x": ones(SHAPE, F64), name: value}
    function = wf.sparse.fromdense
    assert_call_refused(backend, function, "sparse.fromdense", error, [name, mention], arguments)


def test_asmatrix_of_something_else(backend):
    assert_call_refused(
        backend, wf.sparse.asmatrix, "sparse.asmatrix", TypeError, [], {"m": ones(SHAPE)}
    )


@each_format
@pytest.mark.parametrize(("kind", "good"), [("spmv", (4,)), ("spmm", (4, 2))])
def test_products_without_a_plan(backend, format, kind, good):
    name, index_name = f"{format}_{kind}", INDEX_NAMES[format][1]
    for changes, error, mentions in [
        ({"x": ones((5, *good[1:]))}, ValueError, ["x", "4"]),
        ({"transpose": True}, ValueError, ["x", "3"]),
        ({"x": ones((4, 2) if kind == "spmv" else 4)}, ValueError, ["x"]),
        ({"data": ones(6)}, ValueError, ["data"]),
        ({index_name: np.zeros(2, I32)}, ValueError, [index_name]),
        ({index_name: ones(5)}, TypeError, [index_name, "float32"]),
        ({"shape": (3,)}, ValueError, ["shape"]),
    ]:
        arguments = good_arrays(format) | {"x": ones(good), "shape": SHAPE} | changes
        assert_call_refused(backend, getattr(jax_sparse, name), name, error, mentions, arguments)
