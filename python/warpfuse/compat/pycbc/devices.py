"""Where the data lives: in NumPy arrays on "cpu" and in CuPy arrays on "cuda"."""

import sys
from typing import Any

import numpy as np

import warpfuse as wf


def array_module(device: str) -> Any:
    """NumPy or CuPy, or an error that says why the device cannot be used."""
    if device == "cpu":
        return np
    if device != "cuda":
        raise ValueError(f'compat.pycbc: device must be "cpu" or "cuda", got {device!r}')
    if not wf.cuda_available():
        raise RuntimeError(f'compat.pycbc: device "cuda" is off: {wf.info().cuda_off_reason}')
    try:
        import cupy
    except ImportError as error:
        raise ImportError(
            f"compat.pycbc: device \"cuda\" needs CuPy (pip install 'warpfuse[cupy]'): {error}"
        ) from error
    return cupy


def is_on_gpu(array: object) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(array, cupy.ndarray)


def unwrap(array: Any) -> Any:
    """The data inside a PyCBC array. Anything else passes through."""
    return getattr(array, "_data", array)


def to_host(array: Any) -> Any:
    return array.get() if is_on_gpu(array) else array
