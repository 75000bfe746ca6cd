"""Other libraries' sparse matrices. Only libraries already imported are asked."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from warpfuse.adapters import is_instance, refuse_array
from warpfuse.arrays import Array
from warpfuse.sparse import checks
from warpfuse.sparse.building import build
from warpfuse.sparse.frameworks import framework_of
from warpfuse.sparse.matrix import Matrix

_NAME = "sparse.asmatrix"


class _Parts(NamedTuple):
    """`format` may be "csc" too."""

    format: str
    data: Array
    rows: Array
    columns: Array
    padded: bool = False


def _from_scipy(m: Any) -> _Parts:
    """CuPy's matrices have the same interface."""
    if m.format == "coo":
        return _Parts("coo", m.data, m.row, m.col)
    m = m if m.format in ("csr", "csc") else m.tocsr()
    arrays = [m.data, m.indptr, m.indices]
    if m.nnz < len(m.indices):
        arrays = [m.data[: m.nnz], m.indptr, m.indices[: m.nnz]]
    # Many of its methods would sort such a matrix in place, and leave our plan behind.
    if not m.has_canonical_format:
        arrays = [array.copy() for array in arrays]
    return _Parts(m.format, *arrays)


def _from_torch(m: Any) -> _Parts:
    import torch

    from warpfuse.sparse.frameworks.torch import without_base

    def parts(format: str, *arrays: Array) -> _Parts:
        return _Parts(format, *map(without_base, arrays))

    _refuse_dense_axes(m.dense_dim())
    if m.layout == torch.sparse_csr:
        return parts("csr", m.values(), m.crow_indices(), m.col_indices())
    if m.layout == torch.sparse_csc:
        return parts("csc", m.values(), m.ccol_indices(), m.row_indices())
    m = m if m.layout == torch.sparse_coo else m.to_sparse_coo()
    # Only a coalesced tensor lets a gradient through its values.
    if m.requires_grad and torch.is_grad_enabled():
        m = m.coalesce()
    return parts("coo", m.values() if m.is_coalesced() else m._values(), *m._indices())


def _from_jax(m: Any) -> _Parts:
    _refuse_dense_axes(getattr(m, "n_batch", 0) + getattr(m, "n_dense", 0))
    if hasattr(m, "indptr"):
        is_csc = isinstance(m, sys.modules["jax.experimental.sparse"].CSC)
        format, indices = "csc" if is_csc else "csr", (m.indptr, m.indices)
    else:
        format, indices = "coo", (m.row, m.col) if hasattr(m, "row") else tuple(m.indices.T)
    rows, columns = (x if x.dtype in ("int32", "int64") else x.astype(int) for x in indices)
    return _Parts(format, m.data, rows, columns, padded=True)


def _refuse_dense_axes(count: int) -> None:
    if count:
        raise ValueError(f"{_NAME}: m has {count} dense or batch dimensions; expected none")


def _reader_of(m: Any) -> Callable[[Any], _Parts]:
    for library in ("scipy.sparse", "cupyx.scipy.sparse"):
        issparse = getattr(sys.modules.get(library), "issparse", None)
        if issparse and issparse(m):
            return _from_scipy
    if is_instance(m, "torch", "Tensor") and m.layout != sys.modules["torch"].strided:
        return _from_torch
    if is_instance(m, "jax.experimental.sparse", "JAXSparse"):
        return _from_jax
    expected = "SciPy, PyTorch, CuPy or JAX sparse matrix (fromdense takes a dense one)"
    refuse_array(_NAME, "m", m, expected)


def _moved(parts: _Parts, shape: tuple[int, int], like: Array) -> _Parts:
    source, target = framework_of(_NAME, m=parts.data), framework_of(_NAME, like=like)
    arrays = parts.data, parts.rows, parts.columns
    data, rows, columns = (
        target.moved(x, like) if source is target else target.from_host(source.to_host(x), like)
        for x in arrays
    )
    if columns.itemsize < parts.columns.itemsize and max(*shape, len(columns)) >= 2**31:
        raise ValueError(
            f"{_NAME}: m has shape {shape} and {len(columns)} entries, but like's framework has "
            "only 32-bit indices; expected fewer than 2^31 of each, or jax_enable_x64"
        )
    return parts._replace(data=data, rows=rows, columns=columns)


def asmatrix(m: Any, like: Any = None) -> Matrix:
    """A SciPy, PyTorch, CuPy or JAX sparse matrix, or one of ours, as one of ours.

    CSR, CSC and COO keep their arrays where they can, and their gradients. `like`, an array or a
    matrix, moves them to its framework and device.
    """
    like = like._values if isinstance(like, Matrix) else like
    if isinstance(m, Matrix):
        return m if like is None else _moved_matrix(m, like)
    read = _reader_of(m)
    shape = tuple(m.shape)
    if len(shape) != 2:
        raise ValueError(f"{_NAME}: m has shape {shape}; expected 2 dimensions")
    parts = read(m)
    checks.check_data(_NAME, parts.data, len(parts.columns), "m")
    return _built(parts if like is None else _moved(parts, shape, like), shape)


def _moved_matrix(m: Matrix, like: Array) -> Matrix:
    pattern = m._pattern
    parts = _Parts(pattern.format, m._values, pattern.rows, pattern.columns, pattern.padded)
    moved = _moved(parts, pattern.shape, like)
    if moved.data is parts.data and moved.columns is parts.columns:
        return m
    stored = _built(moved, pattern.shape)
    return Matrix(stored._values, stored._pattern, m._transposed, m._conjugated).prepare()


def _built(parts: _Parts, shape: tuple[int, ...]) -> Matrix:
    format, data, rows, columns, padded = parts
    if format == "csc":
        return build("csr", data, rows, columns, shape[::-1], padded).T.prepare()
    return build(format, data, rows, columns, shape, padded)
