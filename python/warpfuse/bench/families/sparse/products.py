"""SpMV and SpMM, with a plan and without, and the cost of the plan."""

import functools
import importlib
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from warpfuse.bench import cusparse
from warpfuse.bench.case import (
    CUSPARSE,
    DTYPES,
    SCIPY,
    TORCH,
    WARPFUSE,
    Case,
    Operands,
    PlanSize,
    Spellings,
)
from warpfuse.bench.families.sparse import reference
from warpfuse.bench.families.sparse.operands import (
    index_bytes,
    matrix_arrays,
    settled_by_entries,
    torch_csr,
)
from warpfuse.bench.families.sparse.patterns import Source, row_of_each_entry
from warpfuse.bench.frameworks import Framework

Call = Callable[[], Any]


@dataclass(frozen=True)
class Product:
    """A @ x, or A.T @ x."""

    source: Source
    dtype: str = "f32"
    width: int | None = None  # x's columns; None for a vector
    transpose: bool = False

    @property
    def routine(self) -> str:
        return "SpMV" if self.width is None else "SpMM"

    @property
    def name(self) -> str:
        width = [] if self.width is None else [f"x{self.width}"]
        words = [self.routine.lower(), *["transposed"] * self.transpose, *width]
        return " ".join([*words, self.dtype, self.source.name])


def planned(product: Product, peers: Sequence[str]) -> Case:
    """On a CSR matrix that each library has built, and planned for, beforehand."""
    shape = product.source.shape

    def times(matrix: Any, x: Any) -> Call:
        return functools.partial(operator.matmul, matrix, x)

    def ours(wf: Any, data: Any, indices: Any, indptr: Any, x: Any) -> Call:
        matrix = wf.sparse.csr(data, indices, indptr, shape).prepare(transpose=product.transpose)
        return times(matrix.T if product.transpose else matrix, x)

    def by_scipy(sparse: Any, data: Any, indices: Any, indptr: Any, x: Any) -> Call:
        matrix = sparse.csr_array((data, indices, indptr), shape)
        return times(matrix.T if product.transpose else matrix, x)

    def by_torch(torch: Any, data: Any, indices: Any, indptr: Any, x: Any) -> Call:
        matrix = torch_csr(torch, data, indices, indptr, shape)
        return times(matrix.t() if product.transpose else matrix, x)

    def by_torch_reducing(torch: Any, data: Any, indices: Any, indptr: Any, x: Any) -> Call:
        matrix = torch_csr(torch, data, indices, indptr, shape)
        return functools.partial(torch.sparse.mm, matrix, x, "sum")

    # On a CPU, asking for a reduction picks PyTorch's own kernel instead of MKL's.
    reducing = {"sparse.mm, sum": by_torch_reducing} if product.routine == "SpMM" else {}
    offered: dict[str, Spellings] = {
        WARPFUSE: {"A @ x": ours},
        SCIPY: {"A @ x": by_scipy},
        TORCH: {"A @ x": by_torch, **reducing},
        CUSPARSE: _by_cusparse(product, "csr", preprocess=True),
    }
    return _case(product, "csr", {library: offered[library] for library in (WARPFUSE, *peers)})


def unplanned(product: Product, format: str) -> Case:
    """On bare arrays, of which nobody keeps anything from one call to the next."""
    function = f"{format}_{product.routine.lower()}"

    def ours(wf: Any, *operands: Any) -> Call:
        multiply = getattr(importlib.import_module("warpfuse.compat.jax_sparse"), function)
        options = {"transpose": product.transpose, "shape": product.source.shape}
        return functools.partial(multiply, *operands, **options)

    by_cusparse = _by_cusparse(product, format, preprocess=False)
    return _case(product, format, {WARPFUSE: {function: ours}, CUSPARSE: by_cusparse})


def planning(source: Source) -> Case:
    """A matrix's two plans, beside the SpMV by which their time is judged."""

    def forward(wf: Any, data: Any, indices: Any, indptr: Any, x: Any) -> Call:
        def build() -> PlanSize:
            matrix = wf.sparse.csr(data, indices, indptr, source.shape)
            return PlanSize(matrix.plan_bytes, indices.nbytes + indptr.nbytes)

        return build

    def transposed(wf: Any, data: Any, indices: Any, indptr: Any, x: Any) -> Call:
        matrix = wf.sparse.csr(data, indices, indptr, source.shape).prepare()
        return lambda: PlanSize(matrix.T.plan_bytes, indices.nbytes + indptr.nbytes)

    plans: Spellings = {"A": forward, "A.T": transposed}
    return _case(Product(source), "csr", planned(Product(source), []).spellings, plans)


def _by_cusparse(product: Product, format: str, *, preprocess: bool) -> Spellings:
    def prepare(algorithm: str, library: Any, data: Any, first: Any, second: Any, x: Any) -> Call:
        rows, columns = (second, first) if format == "csr" else (first, second)
        matrix = cusparse.Matrix(format, product.source.shape, data, rows, columns)
        return cusparse.Product(
            library, matrix, x, algorithm, transpose=product.transpose, preprocess=preprocess
        )

    algorithms = cusparse.ALGORITHMS[product.routine, format]
    return {algorithm: functools.partial(prepare, algorithm) for algorithm in algorithms}


def _case(
    product: Product,
    format: str,
    spellings: Mapping[str, Spellings],
    plans: Spellings | None = None,
) -> Case:
    source, dtype, width = product.source, product.dtype, product.width
    outputs, inputs = source.shape[::-1] if product.transpose else source.shape

    def make_operands(make: Framework) -> Operands:
        x = make.normal((inputs,) if width is None else (inputs, width), dtype)
        return *matrix_arrays(make, source, dtype, format), x

    def in_float64(xp: Any, data: Any, first: Any, second: Any, x: Any) -> Any:
        in_csr = format == "csr"
        row, col = (row_of_each_entry(xp, first, second), first) if in_csr else (first, second)
        targets, origins = (col, row) if product.transpose else (row, col)
        return reference.product(xp, data, targets, origins, x, outputs)

    def least_bytes(nnz: int) -> int:
        values = nnz + (outputs + inputs) * (width or 1)
        return values * DTYPES[dtype].size + index_bytes(source.shape, nnz, format)

    case = Case(
        name=product.name,
        make_operands=make_operands,
        spellings=spellings,
        least_bytes=least_bytes(0),
        dtype=dtype,
        reference=in_float64,
        prepared=True,
        plans=plans or {},
    )
    return settled_by_entries(case, source, least_bytes)
