"""The products, as functions."""

from typing import Any

from warpfuse.adapters import refuse_array
from warpfuse.arrays import Array
from warpfuse.sparse import checks, operators
from warpfuse.sparse.frameworks import framework_of
from warpfuse.sparse.matrix import Matrix


def matmul(a: Any, b: Any, *, out: Array = None) -> Array:
    """`a @ b`, where one is a sparse matrix and the other an array."""
    if isinstance(a, Matrix):
        return a._product(b, False, out)
    if isinstance(b, Matrix):
        return b._product(a, True, out)
    refuse_array("sparse.matmul", "a", a, "sparse.Matrix there or as b")


def sddmm(A: Matrix, u: Array, v: Array, *, out: Array = None) -> Array:
    """The values of `u @ vᵀ` at A's entries, in A's order. A's own values play no part.

    u is [..., rows, k] and v is [..., columns, k]. A vector counts as one column.
    """
    name = "sparse.sddmm"
    if not isinstance(A, Matrix):
        refuse_array(name, "A", A, "sparse.Matrix")
    pattern = A._pattern
    framework = framework_of(name, A=pattern.columns, u=u, v=v)
    if A._transposed:
        # The operator will know each by the other's name.
        for argument, x, length in (("u", u, A.shape[0]), ("v", v, A.shape[1])):
            if x.ndim == 0 or x.shape[-min(x.ndim, 2)] != length:
                checks.refuse_shape(name, argument, x, f"[..., {length}, k]")
        depth = u.shape[-1] if u.ndim > 1 else 1
        if (v.shape[-1] if v.ndim > 1 else 1) != depth:
            checks.refuse_shape(name, "v", v, f"{depth} columns, as u has")
        u, v = v, u
    plans = (
        framework.plan_for_gradient(pattern, False, u),
        framework.plan_for_gradient(pattern, True, v),
    )
    inputs = (u, v, pattern.rows, pattern.columns, *plans)
    return operators.SDDMM.run(inputs, (*pattern.options, False, False, None), out)
