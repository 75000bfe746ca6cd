"""Each function takes the shapes of an operator's inputs, and then its options."""

from typing import Any

from warpfuse.arrays import Shape
from warpfuse.shapes import broadcast

_FINDINGS_WORDS = 16


def _batch(*arrays: Shape | None) -> Shape:
    """Of arrays whose last axis is their own."""
    return broadcast(*(None if shape is None else shape[:-1] for shape in arrays))


def survey(*_: Any) -> list[Shape]:
    return [[_FINDINGS_WORDS]]


def matmul(data: Shape, x: Shape, rows: Shape, columns: Shape, *rest: Any) -> list[Shape]:
    *_, shape, _survey, transpose, _conjugate_data, _conjugate_x, x_first = rest
    length = shape[1] if transpose != x_first else shape[0]
    core = [length] if len(x) == 1 else [x[-2], length] if x_first else [length, x[-1]]
    return [[*broadcast(_batch(data, rows, columns), x[:-2]), *core]]


def sddmm(u: Shape, v: Shape, rows: Shape, columns: Shape, *rest: Any) -> list[Shape]:
    batch = broadcast(u[:-2], v[:-2], _batch(rows, columns)) if rest[-1] is None else rest[-1]
    return [[*batch, columns[-1]]]


def todense(
    data: Shape,
    rows: Shape,
    columns: Shape,
    count: Shape | None,
    _format: str,
    shape: Shape,
    *_: Any,
) -> list[Shape]:
    return [[*broadcast(_batch(data, rows, columns), count), *shape]]


def pick(dense: Shape, rows: Shape, columns: Shape, count: Shape | None, *_: Any) -> list[Shape]:
    return [[*broadcast(dense[:-2], _batch(rows, columns), count), columns[-1]]]


def fromdense(x: Shape, format: str, nnz: Any, _index_dtype: str) -> list[Shape]:
    batch = x[:-2]
    return [[*batch, nnz], [*batch, x[-2] + 1 if format == "csr" else nnz], [*batch, nnz], batch]


def rows(_rows: Shape, columns: Shape, _shape: Shape) -> list[Shape]:
    return [columns]


def compress(
    _rows: Shape, columns: Shape, _format: str, shape: Shape, _survey: Any, transpose: bool
) -> list[Shape]:
    return [[(shape[1] if transpose else shape[0]) + 1], columns, columns]
