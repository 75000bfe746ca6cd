"""What the benchmark needs of each array framework: data on a device, and views of others' data."""

import contextlib
import importlib
import importlib.util
from abc import ABC, abstractmethod
from typing import Any, ClassVar

from warpfuse.bench.case import CUPY, DTYPES, NUMPY, TORCH, Shape, Spellings, given

SEED = 0
KEEP_ABOVE = -1.28  # a mask of the normal values above it keeps nine in ten


class Library(ABC):
    """One that can be timed on a framework's data."""

    name: ClassVar[str]
    package: str  # whose arrays it takes

    def __init__(self, device: str) -> None:
        """Raises ImportError if the library is not installed, or cannot reach the device."""
        self.device = device
        self.module: Any = importlib.import_module(self.package)
        self.version = str(self.module.__version__)

    def supports(self, dtype: str) -> bool:
        return True

    @abstractmethod
    def adopt(self, array: Any) -> Any:
        """A view of any framework's array."""

    def bind(self, spellings: Spellings) -> Spellings:
        """One case's spellings, as functions of the operands alone."""
        return given(self.module, spellings)

    def configured(self) -> contextlib.AbstractContextManager[None]:
        """Holds any global settings that a run needs."""
        return contextlib.nullcontext()

    def synchronize(self) -> None:  # noqa: B027 (a CPU has nothing to wait for)
        """Waits for every stream of the device."""

    def release_memory(self) -> None:  # noqa: B027
        """Hands cached device memory back, so that another framework can have it."""


class Framework(Library):
    """One that can also make the data and the references."""

    out_of_memory: type[Exception] = MemoryError

    @abstractmethod
    def reseed(self) -> None:
        """Restarts the random numbers, so that a case's data does not depend on earlier cases."""

    @abstractmethod
    def normal(self, shape: Shape, dtype: str) -> Any:
        """Random values whose real and imaginary parts are each standard normal."""

    @abstractmethod
    def indices(self, length: int) -> Any:
        """`length` random int64 indices into an array of that length."""

    @abstractmethod
    def upload(self, values: Any, dtype: str | None = None) -> Any:
        """A NumPy array's values on the device."""

    @abstractmethod
    def strided(self, buffer: Any, shape: Shape, strides: Shape) -> Any:
        """A view from a flat array's first element, with strides in elements."""

    @abstractmethod
    def is_integer(self, array: Any) -> bool: ...

    @abstractmethod
    def copy(self, array: Any, *, widen: bool = False) -> Any:
        """A copy; with `widen`, floating-point values become float64 or complex128."""


class NumPy(Framework):
    name = package = NUMPY

    def supports(self, dtype: str) -> bool:
        return dtype != "bf16"

    def reseed(self) -> None:
        self._random = self.module.random.default_rng(SEED)

    def normal(self, shape: Shape, dtype: str) -> Any:
        kind = DTYPES[dtype]
        drawn = "float64" if kind.real == "f64" else "float32"
        if kind.real == dtype:
            values = self._random.standard_normal(shape, dtype=drawn)
            return values.astype(kind.full_name, copy=False)
        interleaved = (*shape[:-1], 2 * shape[-1])
        return self._random.standard_normal(interleaved, dtype=drawn).view(kind.full_name)

    def indices(self, length: int) -> Any:
        return self._random.integers(0, length, size=length, dtype=self.module.int64)

    def upload(self, values: Any, dtype: str | None = None) -> Any:
        return self.module.asarray(values, dtype=dtype and DTYPES[dtype].full_name)

    def strided(self, buffer: Any, shape: Shape, strides: Shape) -> Any:
        in_bytes = tuple(stride * buffer.itemsize for stride in strides)
        return self.module.lib.stride_tricks.as_strided(buffer, shape, in_bytes)

    def adopt(self, array: Any) -> Any:
        return self.module.asarray(array)

    def is_integer(self, array: Any) -> bool:
        return array.dtype.kind in "biu"

    def copy(self, array: Any, *, widen: bool = False) -> Any:
        if widen and not self.is_integer(array):
            return array.astype("complex128" if array.dtype.kind == "c" else "float64")
        return array.copy(order="K")


class CuPy(NumPy):
    name = package = CUPY

    def __init__(self, device: str) -> None:
        super().__init__(device)
        if not self.module.cuda.is_available():
            raise ImportError("CuPy sees no GPU")

    def adopt(self, array: Any) -> Any:
        return array if isinstance(array, self.module.ndarray) else self.module.from_dlpack(array)

    def synchronize(self) -> None:
        self.module.cuda.runtime.deviceSynchronize()

    def release_memory(self) -> None:
        self.module.get_default_memory_pool().free_all_blocks()


class Torch(Framework):
    name = package = TORCH

    def __init__(self, device: str) -> None:
        super().__init__(device)
        if device == "cuda" and not self.module.cuda.is_available():
            raise ImportError("PyTorch sees no GPU")
        self.out_of_memory = self.module.OutOfMemoryError

    @classmethod
    def may_run_on(cls, device: str) -> bool:
        """As far as can be told without importing it."""
        return importlib.util.find_spec(cls.package) is not None

    def reseed(self) -> None:
        # Not the default generator, which a failed graph capture leaves unusable.
        generator = self.module.Generator(self.device).manual_seed(SEED)
        self._random = {"generator": generator, "device": self.device}

    def normal(self, shape: Shape, dtype: str) -> Any:
        torch, real = self.module, DTYPES[dtype].real
        drawn = getattr(torch, DTYPES[real].full_name)
        if real == dtype:
            return torch.randn(shape, dtype=drawn, **self._random)
        return torch.view_as_complex(torch.randn((*shape, 2), dtype=drawn, **self._random))

    def indices(self, length: int) -> Any:
        return self.module.randint(length, (length,), **self._random)

    def upload(self, values: Any, dtype: str | None = None) -> Any:
        kind = dtype and getattr(self.module, DTYPES[dtype].full_name)
        return self.module.tensor(values, dtype=kind, device=self.device)

    def strided(self, buffer: Any, shape: Shape, strides: Shape) -> Any:
        return buffer.as_strided(shape, strides)

    def adopt(self, array: Any) -> Any:
        if isinstance(array, self.module.Tensor) or not hasattr(array, "__dlpack__"):
            return self.module.as_tensor(array)  # NumPy reduces to scalars
        return self.module.from_dlpack(array)

    def is_integer(self, array: Any) -> bool:
        return not (array.is_floating_point() or array.is_complex())

    def copy(self, array: Any, *, widen: bool = False) -> Any:
        if widen and not self.is_integer(array):
            wide = self.module.complex128 if array.is_complex() else self.module.float64
            return array.to(wide, copy=True)
        return array.clone()

    def synchronize(self) -> None:
        if self.device == "cuda":
            self.module.cuda.synchronize()

    def release_memory(self) -> None:
        if self.device == "cuda":
            self.module.cuda.empty_cache()


# Unless a family prefers another, the first that is installed makes the data.
BY_DEVICE: dict[str, tuple[type[Framework], ...]] = {"cpu": (NumPy, Torch), "cuda": (Torch, CuPy)}
