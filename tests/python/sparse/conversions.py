"""Checks of the operators whose results are index arrays."""

import numpy as np

import warpfuse as wf
from sparse import oracle
from sparse.patterns import INDEX_NAMES
from support.dtypes import I32, widen
from support.layouts import PACKED, Placed, poison_free_memory
from support.tolerances import assert_matches
from warpfuse.compat import jax_sparse


def arrays_of(A):
    return [getattr(A, name) for name in ("data", *INDEX_NAMES[A.format])]


def assert_arrays(backend, arrays, values, indices):
    """`indices` is by name, as Pattern.indices gives it."""
    expected = {"data": values} | indices
    for array, (name, exact) in zip(arrays, expected.items(), strict=True):
        assert backend.owns(array), name
        assert_matches(backend.read(array), widen(exact), label=name)


def check_fromdense(
    backend, dense, format, nnz=None, index_dtype=I32, *, planned=True, layout=PACKED
):
    """Returns the matrix, if `planned`."""
    placed = Placed(backend, dense, layout)
    values, indices = oracle.fromdense(dense, format, nnz)
    sizes = [array.size * index_dtype.itemsize for array in indices.values()]
    poison_free_memory(backend, [values.nbytes, *sizes])
    A = None
    if planned:
        A = wf.sparse.fromdense(placed.array, format, nnz, index_dtype.name)
        assert (A.format, A.shape, A.nnz) == (format, dense.shape, len(values))
        arrays = arrays_of(A)
    else:
        function = getattr(jax_sparse, f"{format}_fromdense")
        arrays = function(placed.array, nnz=len(values), index_dtype=index_dtype)
    assert_arrays(backend, arrays, values, indices)
    assert [backend.read(x).dtype for x in arrays] == [dense.dtype, index_dtype, index_dtype]
    placed.assert_unchanged()
    return A


def check_conversion(backend, case, format):
    """Duplicates stay, and so does the order within a row. COO keeps the whole order."""
    inputs = case.place(backend)
    converted = getattr(inputs.matrix, f"to{format}")()
    pattern, values = case.viewed()
    order = np.argsort(pattern.row, kind="stable") if format == "csr" else slice(None)
    assert (converted.format, converted.shape[-2:]) == (format, pattern.shape)
    indices = pattern.select(order).indices(format)
    assert_arrays(backend, arrays_of(converted), values[..., order], indices)
    for placed in inputs.values():
        placed.assert_unchanged()
    return converted
