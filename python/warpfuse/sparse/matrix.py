"""The sparse matrix: values, a pattern, and how this view sees them."""

from typing import Any

import numpy as np

from warpfuse.arrays import Array, is_complex
from warpfuse.sparse import checks, conversions, operators
from warpfuse.sparse.frameworks import NUMPY, framework_of, framework_or_none
from warpfuse.sparse.pattern import Pattern


class Matrix:
    """Made by `csr`, `coo`, `asmatrix` or `fromdense`. See docs/sparse.md.

    Its values are read from the caller's array at every call. Its indices must not change.
    """

    ndim = 2
    # NumPy and CuPy then leave `x @ A` to us.
    __array_ufunc__ = None

    def __init__(
        self, values: Array, pattern: Pattern, transposed: bool = False, conjugated: bool = False
    ) -> None:
        self._values = values
        self._pattern = pattern
        self._transposed = transposed
        self._conjugated = conjugated

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self._pattern.shape
        return (columns, rows) if self._transposed else (rows, columns)

    @property
    def nnz(self) -> int:
        """The stored entries, with duplicates, explicit zeros and padding."""
        count: int = self._pattern.columns.shape[-1]
        return count

    @property
    def dtype(self) -> Any:
        return self._values.dtype

    @property
    def format(self) -> str:
        """One of "csr", "coo" and "csc", which is a transposed view of a CSR matrix."""
        stored = self._pattern.format
        return "csc" if stored == "csr" and self._transposed else stored

    @property
    def data(self) -> Array:
        """The caller's array, or in a conjugated view its `conj()`."""
        return self._values.conj() if self._conjugated else self._values

    @property
    def indices(self) -> Array:
        return self._index_array("indices", "csr", self._pattern.columns)

    @property
    def indptr(self) -> Array:
        return self._index_array("indptr", "csr", self._pattern.rows)

    @property
    def row(self) -> Array:
        pattern = self._pattern
        return self._index_array(
            "row", "coo", pattern.columns if self._transposed else pattern.rows
        )

    @property
    def col(self) -> Array:
        pattern = self._pattern
        return self._index_array(
            "col", "coo", pattern.rows if self._transposed else pattern.columns
        )

    def _index_array(self, name: str, format: str, array: Array) -> Array:
        if self._pattern.format != format:
            raise AttributeError(f"a {self.format} matrix has no {name}; its to{format}() has")
        return array

    @property
    def T(self) -> "Matrix":
        """A view, which does not conjugate."""
        return Matrix(self._values, self._pattern, not self._transposed, self._conjugated)

    @property
    def H(self) -> "Matrix":
        """The conjugate transpose, as a view."""
        return self.T.conj()

    def conj(self) -> "Matrix":
        """A view."""
        if not is_complex(checks.dtype_text(self._values)):
            return self
        return Matrix(self._values, self._pattern, self._transposed, not self._conjugated)

    def with_data(self, data: Array) -> "Matrix":
        """The matrix whose `data` is this, [..., nnz], and that shares our pattern and plans."""
        framework_of("sparse.with_data", A=self._pattern.columns, data=data)
        checks.check_data("sparse.with_data", data, self.nnz, "A")
        return Matrix(data, self._pattern, self._transposed)

    def prepare(self, transpose: bool = False) -> "Matrix":
        """Builds the plan for `A @ x` now; with `transpose`, that for `A.T @ x` and gradients too.

        Returns A. If the indices were traced, it returns a copy, and only that has the plans.
        """
        wanted = (False, True) if transpose else (self._transposed,)
        pattern = self._pattern.prepared(*wanted)
        if pattern is self._pattern:
            return self
        return Matrix(self._values, pattern, self._transposed, self._conjugated)

    @property
    def plan_bytes(self) -> int:
        """Of the plan for `A @ x`, which this builds."""
        return int(self.prepare()._pattern.plan_for(self._transposed).nbytes)

    def _product(self, x: Array, x_first: bool, out: Array) -> Array:
        pattern, turned = self._pattern, self._transposed != x_first
        framework = NUMPY if type(x) is np.ndarray else framework_or_none(x)
        if framework is None:
            framework = NUMPY  # the operator will say what x should be
        own = framework.kept_plan(pattern, turned)
        other = framework.plan_for_gradient(pattern, not turned, x)
        plan, transposed_plan = (other, own) if turned else (own, other)
        return operators.MATMUL.run(
            (self._values, x, pattern.rows, pattern.columns, plan, transposed_plan),
            (*pattern.options, self._transposed, self._conjugated, False, x_first),
            out,
        )

    def __matmul__(self, x: Array) -> Array:
        return self._product(x, False, None)

    def __rmatmul__(self, x: Array) -> Array:
        return self._product(x, True, None)

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """`torch.compile` takes any `@` beside a tensor for PyTorch's, and asks only this."""
        from warpfuse.sparse.frameworks.torch import factors_of

        if kwargs or (factors := factors_of(function, args)) is None:
            return NotImplemented
        a, b = factors
        return a._product(b, False, None) if isinstance(a, Matrix) else b._product(a, True, None)

    dot = matvec = matmat = __matmul__

    def rmatvec(self, x: Array) -> Array:
        """`A.H @ x`, as a LinearOperator has it."""
        return self.H @ x

    rmatmat = rmatvec

    def todense(self, *, out: Array = None) -> Array:
        """[..., rows, columns], in which duplicates add."""
        pattern, stored_out = self._pattern, out
        if self._transposed and out is not None:
            framework_of("sparse.todense", A=self._values, out=out)
            expected = (*self._values.shape[:-1], *self.shape)
            if tuple(out.shape) != expected:
                checks.refuse_shape("sparse.todense", "out", out, expected)
            stored_out = out.swapaxes(-1, -2)
        inputs = (self.data, pattern.rows, pattern.columns, None)
        dense = operators.TODENSE.run(inputs, pattern.options, stored_out)
        if out is not None:
            return out
        return dense.swapaxes(-1, -2) if self._transposed else dense

    toarray = todense

    def tocsr(self) -> "Matrix":
        """A itself, or else a copy that keeps duplicates and the order within each row."""
        if self.format == "csr":
            return self
        converted = conversions.to_csr(self._values, self._pattern, self._transposed)
        return Matrix(*converted, False, self._conjugated)

    def tocoo(self) -> "Matrix":
        """A itself, or else the same entries in the same order."""
        if self.format == "coo":
            return self
        converted = conversions.csr_to_coo(self._values, self._pattern)
        return Matrix(*converted, self._transposed, self._conjugated)

    def __repr__(self) -> str:
        described = f"{self.format}, shape={self.shape}"
        if framework := framework_or_none(self._values):
            described += f", nnz={self._values.shape[-1]}, dtype={checks.dtype_text(self._values)}"
            if batch := tuple(self._values.shape[:-1]):
                described += f", batch={batch}"
            described += f", {framework.name}"
            if framework.concrete(self._values) is not None:
                described += f" on {getattr(self._values, 'device', 'cpu')}"
        return f"<warpfuse.sparse.Matrix: {described}>"
