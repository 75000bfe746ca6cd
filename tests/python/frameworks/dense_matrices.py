"""As much of `wf.sparse` and `jax_sparse` as the catalogue uses, on dense NumPy arrays."""

from types import SimpleNamespace

import numpy as np

from support.dtypes import widen


class Matrix:
    __array_ufunc__ = None

    def __init__(self, data, row, col, shape):
        self.data, self.row, self.col, self.shape = widen(data), row, col, shape

    @property
    def T(self):
        return Matrix(self.data, self.col, self.row, self.shape[::-1])

    @property
    def H(self):
        return self.T.conj()

    def conj(self):
        return Matrix(self.data.conj(), self.row, self.col, self.shape)

    def tocsr(self):
        order = np.argsort(self.row, kind="stable")
        return Matrix(self.data[..., order], self.row[order], self.col[order], self.shape)

    def tocoo(self):
        return self

    def todense(self):
        dense = np.zeros((*self.data.shape[:-1], *self.shape), self.data.dtype)
        np.add.at(dense, (..., self.row, self.col), self.data)
        return dense

    def __matmul__(self, x):
        return self.todense() @ widen(x)

    def __rmatmul__(self, x):
        return widen(x) @ self.todense()


coo = Matrix


def csr(data, indices, indptr, shape):
    return Matrix(data, np.repeat(np.arange(shape[0]), np.diff(indptr)), indices, shape)


def fromdense(x, _format, nnz):
    kept = widen(x)[x != 0][:nnz]
    return SimpleNamespace(data=np.pad(kept, (0, nnz - len(kept))))


def sddmm(matrix, u, v):
    u, v = (widen(x[:, None] if x.ndim == 1 else x) for x in (u, v))
    return (u @ v.swapaxes(-1, -2))[..., matrix.row, matrix.col]


def coo_spmv(data, row, col, x, *, transpose, shape):
    matrix = coo(data, row, col, shape)
    return (matrix.T if transpose else matrix) @ x


def csr_spmm(data, indices, indptr, x, *, shape):
    return csr(data, indices, indptr, shape) @ x


def csr_todense(data, indices, indptr, *, shape):
    return csr(data, indices, indptr, shape).todense()
