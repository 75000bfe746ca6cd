"""cuSPARSE as a peer: its generic products, called directly on PyTorch's or CuPy's arrays."""

import contextlib
import ctypes
import importlib
import weakref
from collections.abc import Iterator
from ctypes import byref, c_int64, c_void_p
from dataclasses import dataclass
from typing import Any

from warpfuse.bench.case import CUSPARSE, TORCH, Shape, Spellings, given
from warpfuse.bench.frameworks import BY_DEVICE, Framework, Library

SONAME = "libcusparse.so.12"  # in CUDA 12 and 13

# The values of cusparse.h's enumerations.
NOT_SUPPORTED = 10
INDEX_32I, INDEX_BASE_ZERO, ORDER_ROW, NON_TRANSPOSE = 2, 0, 2, 0
REAL_TYPES = {4: (0, ctypes.c_float), 8: (1, ctypes.c_double)}  # by size
ALGORITHMS = {
    ("SpMV", "csr"): {"csr_alg1": 2, "csr_alg2": 3},
    ("SpMV", "coo"): {"coo_alg1": 1, "coo_alg2": 4},
    ("SpMM", "csr"): {"csr_alg1": 4, "csr_alg2": 6, "csr_alg3": 12},
    ("SpMM", "coo"): {"coo_alg1": 1, "coo_alg2": 2, "coo_alg3": 3, "coo_alg4": 5},
}


class CusparseError(Exception):
    """A call returned a status other than success."""


class Cusparse(Library):
    """Its spellings are given this object."""

    name = CUSPARSE

    def __init__(self, device: str) -> None:
        self._arrays = _first_gpu_framework(device)
        self.device, self.package, self.module = device, self._arrays.package, self._arrays.module
        if self.package != TORCH:  # which has loaded its copy of the library already
            importlib.import_module("cupyx.cusparse")
        self._library = ctypes.CDLL(SONAME)
        self._library.cusparseGetErrorString.restype = ctypes.c_char_p
        self.handle = self.create("")
        weakref.finalize(self, self._library.cusparseDestroy, self.handle).atexit = False
        version = ctypes.c_int()
        self.call("GetVersion", self.handle, byref(version))
        self.version = f"{version.value // 1000}.{version.value // 100 % 10}.{version.value % 100}"

    def adopt(self, array: Any) -> Any:
        return self._arrays.adopt(array)

    def bind(self, spellings: Spellings) -> Spellings:
        return given(self, spellings)

    def synchronize(self) -> None:
        self._arrays.synchronize()

    def call(self, function: str, *arguments: Any, excused: int = 0) -> None:
        """Python's integers pass as C's int: anything wider must be a ctypes value."""
        status = getattr(self._library, f"cusparse{function}")(*arguments)
        if status not in (0, excused):
            reason = self._library.cusparseGetErrorString(status).decode()
            raise CusparseError(f"cusparse{function}: {reason}")

    def create(self, kind: str, *arguments: Any) -> c_void_p:
        created = c_void_p()
        self.call(f"Create{kind}", byref(created), *arguments)
        return created

    @contextlib.contextmanager
    def descriptor(self, kind: str, *arguments: Any) -> Iterator[c_void_p]:
        created = self.create(kind, *arguments)
        try:
            yield created
        finally:
            self.call(f"Destroy{kind if kind.startswith('Dn') else 'SpMat'}", created)

    def use_current_stream(self) -> None:
        cuda = self.module.cuda
        on_torch = self.package == TORCH
        stream = cuda.current_stream().cuda_stream if on_torch else cuda.get_current_stream().ptr
        self.call("SetStream", self.handle, c_void_p(stream))

    def address(self, array: Any) -> c_void_p:
        return c_void_p(array.data_ptr() if self.package == TORCH else array.data.ptr)

    def empty(self, shape: Shape, dtype: Any) -> Any:
        place = {"device": self.device} if self.package == TORCH else {}
        return self.module.empty(shape, dtype=dtype, **place)


@dataclass(frozen=True)
class Matrix:
    """Contiguous f32 or f64 values and int32 indices, sorted by row."""

    format: str
    shape: Shape
    data: Any
    rows: Any  # CSR's indptr, or COO's row
    columns: Any


class Product:
    """Calling it gives A @ x, or A.T @ x, in a new array. x is a vector or a row-major matrix."""

    def __init__(
        self,
        library: Cusparse,
        matrix: Matrix,
        x: Any,
        algorithm: str,
        *,
        transpose: bool,
        preprocess: bool,
    ) -> None:
        self._library, self._matrix, self._x = library, matrix, x
        self._routine, self._dense = ("SpMV", "DnVec") if x.ndim == 1 else ("SpMM", "DnMat")
        self._algorithm = ALGORITHMS[self._routine, matrix.format][algorithm]
        self._operations = (int(transpose),) if x.ndim == 1 else (int(transpose), NON_TRANSPOSE)
        self._type, scalar = REAL_TYPES[x.itemsize]
        self._one, self._zero = scalar(1), scalar(0)
        self._result_shape = (matrix.shape[transpose], *x.shape[1:])

        kept = contextlib.ExitStack()
        weakref.finalize(self, kept.close).atexit = False
        result = library.empty(self._result_shape, x.dtype)
        self._input = kept.enter_context(self._describe_dense(x))
        self._output = kept.enter_context(self._describe_dense(result))
        described = kept.enter_context(self._describe_matrix())
        size = ctypes.c_size_t()
        self._run("_bufferSize", described, byref(size))
        self._buffer = library.empty((max(size.value, 1),), library.module.uint8)
        self._preprocessed = described if preprocess else None
        if preprocess:  # an algorithm that has nothing to prepare can still run
            self._run("_preprocess", described, library.address(self._buffer), NOT_SUPPORTED)

    def __call__(self) -> Any:
        library = self._library
        result = library.empty(self._result_shape, self._x.dtype)
        library.call(f"{self._dense}SetValues", self._output, library.address(result))
        if self._preprocessed is not None:
            self._run("", self._preprocessed, library.address(self._buffer))
        else:  # a new descriptor, in which no earlier call can have left anything
            with self._describe_matrix() as described:
                self._run("", described, library.address(self._buffer))
        return result

    def _run(self, step: str, described: c_void_p, last: Any, excused: int = 0) -> None:
        self._library.use_current_stream()
        self._library.call(
            self._routine + step,
            self._library.handle,
            *self._operations,
            *(byref(self._one), described, self._input, byref(self._zero), self._output),
            *(self._type, self._algorithm, last),
            excused=excused,
        )

    def _describe_matrix(self) -> contextlib.AbstractContextManager[c_void_p]:
        matrix = self._matrix
        return self._library.descriptor(
            matrix.format.capitalize(),
            *map(c_int64, (*matrix.shape, len(matrix.data))),
            *map(self._library.address, (matrix.rows, matrix.columns, matrix.data)),
            *[INDEX_32I] * (2 if matrix.format == "csr" else 1),
            INDEX_BASE_ZERO,
            self._type,
        )

    def _describe_dense(self, array: Any) -> contextlib.AbstractContextManager[c_void_p]:
        sizes = map(c_int64, (*array.shape, *array.shape[1:]))  # a matrix's row stride comes last
        order = [ORDER_ROW] * (array.ndim - 1)
        address = self._library.address(array)
        return self._library.descriptor(self._dense, *sizes, address, self._type, *order)


def _first_gpu_framework(device: str) -> Framework:
    for kind in BY_DEVICE[device] if device == "cuda" else ():
        with contextlib.suppress(ImportError):
            return kind(device)
    raise ImportError("cuSPARSE needs a GPU, and PyTorch or CuPy")
