"""Reads a Matrix Market file with SciPy, and says in one line why a bad one cannot be read."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any


def read_coo(
    path: Path, refusal: type[Exception], check: Callable[[Path], None] | None = None
) -> Any:
    """A SciPy COO array, or else a `refusal`. `check` raises ValueError for further faults."""
    try:
        from scipy import io, sparse
    except ImportError as error:
        raise refusal(f"reading {path} needs SciPy: pip install scipy") from error
    try:
        path.open("rb").close()  # SciPy takes a missing file for one with a bad first line
        matrix = sparse.coo_array(io.mmread(path))
        if check is not None:
            check(path)
    except OSError as error:
        raise refusal(f"cannot read {path}: {error.strerror or error}") from error
    except MemoryError as error:
        raise refusal(f"cannot read {path}: the size that it states exceeds memory") from error
    except (ValueError, OverflowError, RuntimeError, EOFError, zlib.error) as error:
        raise refusal(f"cannot read {path} as a Matrix Market file: {error}") from error
    return matrix
