"""Reads a square matrix from a Matrix Market file, with SciPy."""

import bz2
import gzip
import re
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from warpfuse.bench.matrix_market import read_coo

from .inputs import InputError

INTEGER = rb"[+-]?\d+"
REAL = rb"[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?|nan|inf|infinity)"
OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}


def read_square(path: Path) -> Any:
    """A SciPy COO array of finite doubles, real or complex."""
    matrix = read_coo(path, InputError, _check_lines)
    rows, columns = matrix.shape
    if rows != columns or rows == 0:
        raise InputError(f"{path} is {rows} x {columns}; expected a square matrix, 1 x 1 or more")
    for entry in np.flatnonzero(~np.isfinite(matrix.data))[:1]:
        place = f"({matrix.row[entry] + 1}, {matrix.col[entry] + 1})"
        raise InputError(f"{path} has {matrix.data[entry]} at {place}; expected a finite number")
    return matrix.astype(np.result_type(matrix.dtype, np.float64))


def _check_lines(path: Path) -> None:
    """SciPy ignores the rest of a line once it has a number: it reads 4,5 and 4D+02 as 4."""
    *_, layout, field, symmetry = scipy.io.mminfo(path)
    indices = [INTEGER] * 2 if layout == "coordinate" else []
    values = {"pattern": [], "integer": [INTEGER], "complex": [REAL] * 2}.get(field, [REAL])
    entry = re.compile(rb"\s+".join(indices + values), re.IGNORECASE)
    triangles = set()
    with OPENERS.get(path.suffix, open)(path, "rb") as file:
        lines = ((number, line.strip()) for number, line in enumerate(file, 1))
        content = ((number, line) for number, line in lines if line and line[:1] != b"%")
        next(content)  # the sizes
        for number, line in content:
            if not entry.fullmatch(line):
                raise ValueError(
                    f"line {number} is {line[:60].decode(errors='replace')!r}; expected one "
                    f"{field} entry, with numbers like {'-15' if field == 'integer' else '-1.5e3'}"
                )
            if indices and symmetry != "general":
                row, column = map(int, line.split()[:2])
                triangles.add((row > column) - (row < column))
                if triangles >= {-1, 1}:
                    raise ValueError(
                        f"by line {number} it has entries on both sides of the diagonal, which "
                        f'would count twice; keep one side, or change "{symmetry}" to "general"'
                    )
