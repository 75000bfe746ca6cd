"""Sparse matrices, planned once for their pattern. See docs/sparse.md."""

from warpfuse.sparse.building import coo, csr, fromdense
from warpfuse.sparse.foreign import asmatrix
from warpfuse.sparse.matrix import Matrix
from warpfuse.sparse.products import matmul, sddmm

__all__ = ["Matrix", "asmatrix", "coo", "csr", "fromdense", "matmul", "sddmm"]
