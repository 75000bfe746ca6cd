"""One interface to the arrays of each framework and device.

Arrays are views of uploaded bytes, and are read back as bytes, so no test rests on a framework's
own arithmetic and CuPy has next to nothing to compile.
"""

import contextlib
import dataclasses
import functools

import numpy as np
import pytest

from support.dtypes import BF16, F8
from support.layouts import Placed
from support.requirements import gpu_is_missing, import_for_gpu

# About 5 ms: far longer than the host takes to launch an operator.
STALL_CYCLES = 10_000_000


class Backend:
    """What the back ends have in common; the defaults suit the CPU."""

    on_gpu = False

    def array(self, values, dtype=None):
        """A packed array that holds a copy of host values."""
        return Placed(self, np.array(values, dtype)).array

    def dtype(self, dtype):
        """The framework's own name for a NumPy dtype."""
        return dtype

    def holds(self, dtype):
        """Whether the framework has arrays of this dtype."""
        return True

    def expressible(self, layout):
        return dataclasses.replace(layout, conjugated=False, negated=False)

    def flagged(self, array, layout):
        """The array, with those of the layout's flags that the framework has."""
        return array

    def side_stream(self):
        """A context in which a new stream, independent of the default one, is current."""
        return contextlib.nullcontext()

    def synchronize(self):
        """Wait for every stream."""

    def release_memory(self):
        """Hand the framework's cached blocks back to the device."""


class NumPyBackend(Backend):
    def owns(self, array):
        return type(array) is np.ndarray

    def upload(self, image):
        return image

    def full(self, shape, value, dtype):
        return np.full(shape, value, dtype)

    def view(self, buffer, dtype, shape, strides, start):
        """A view of a buffer of bytes; `strides` and `start` count elements."""
        size = dtype.itemsize
        return np.ndarray(shape, dtype, buffer, start * size, [s * size for s in strides])

    def flagged(self, array, layout):
        array.flags.writeable = not layout.read_only
        return array

    def read(self, array):
        """A NumPy copy."""
        return array.copy()


class TorchBackend(Backend):
    def __init__(self, torch, device):
        self.torch = torch
        self.device = device

    def owns(self, array):
        return type(array) is self.torch.Tensor and array.device.type == self.device

    def dtype(self, dtype):
        return getattr(self.torch, dtype.name)

    def upload(self, image):
        return self.torch.from_numpy(image).to(self.device)

    def full(self, shape, value, dtype):
        return self.torch.full(shape, value, dtype=self.dtype(dtype), device=self.device)

    def view(self, buffer, dtype, shape, strides, start):
        typed = buffer.view(self.dtype(dtype))
        return typed.as_strided(shape, strides, typed.storage_offset() + start)

    def expressible(self, layout):
        return dataclasses.replace(layout, steps=tuple(map(abs, layout.steps)), skew=0)

    def flagged(self, array, layout):
        if layout.conjugated:
            array = array.conj()
        if layout.negated and (array.is_floating_point() or array.is_complex()):
            array = self.torch._neg_view(array)
        return array

    def read(self, array):
        host = array.resolve_conj().resolve_neg().to("cpu", copy=True)
        if host.dtype == self.torch.bfloat16:
            return host.view(self.torch.int16).numpy().view(BF16)
        if host.dtype == self.torch.float8_e4m3fn:
            return host.view(self.torch.uint8).numpy().view(F8)
        return host.numpy()


class TorchCudaBackend(TorchBackend):
    on_gpu = True

    def __init__(self, torch):
        super().__init__(torch, "cuda")

    def side_stream(self):
        return self.torch.cuda.stream(self.torch.cuda.Stream())

    def capture(self, work):
        """A CUDA graph of `work()`, and its results, which each replay writes."""
        graph = self.torch.cuda.CUDAGraph()
        with self.torch.cuda.graph(graph):
            return graph, work()

    def stall(self):
        """Keep the current stream busy for a while."""
        self.torch.cuda._sleep(STALL_CYCLES)

    def synchronize(self):
        self.torch.cuda.synchronize()

    def release_memory(self):
        self.torch.cuda.empty_cache()


class CuPyBackend(Backend):
    on_gpu = True

    def __init__(self, cupy):
        self.cupy = cupy
        self._spin = cupy.RawKernel(
            """extern "C" __global__ void spin(long long cycles) {
                 for (long long start = clock64(); clock64() - start < cycles;) {}
               }""",
            "spin",
        )
        self._copy_late = cupy.RawKernel(
            """extern "C" __global__ void copy_late(long long cycles, long long* copies, int n) {
               #if __CUDA_ARCH__ >= 900
                 asm volatile("griddepcontrol.launch_dependents;");
               #endif
                 for (long long start = clock64(); clock64() - start < cycles;) {}
                 for (; n > 0; --n, copies += 3) {
                   for (long long i = threadIdx.x; i < copies[2]; i += blockDim.x)
                     ((char*)copies[0])[i] = ((const char*)copies[1])[i];
                 }
               }""",
            "copy_late",
        )

    def owns(self, array):
        return type(array) is self.cupy.ndarray

    def holds(self, dtype):
        try:
            self.cupy.ndarray((1,), dtype)
        except (TypeError, ValueError):
            return False
        return True

    def upload(self, image):
        buffer = self.cupy.empty(image.shape, np.uint8)
        buffer.set(image)
        return buffer

    def full(self, shape, value, dtype):
        return self.cupy.full(shape, value, dtype)

    def view(self, buffer, dtype, shape, strides, start):
        size = dtype.itemsize
        pointer = buffer.data + start * size
        return self.cupy.ndarray(shape, dtype, pointer, tuple(s * size for s in strides))

    def read(self, array):
        if array.size == 0:
            return np.empty(array.shape, array.dtype)
        if not array.flags.c_contiguous:
            # Gather through an unsigned or complex view: CuPy has no need to understand bf16.
            stand_in = np.complex128 if array.itemsize == 16 else f"u{array.itemsize}"
            bits = self.cupy.ndarray(array.shape, stand_in, array.data, array.strides)
            return bits.get().view(array.dtype)
        raw = self.cupy.ndarray((array.nbytes,), np.uint8, array.data)
        return raw.get().view(array.dtype).reshape(array.shape)

    def side_stream(self):
        return self.cupy.cuda.Stream(non_blocking=True)

    def stall(self):
        self._spin((1,), (1,), (np.int64(STALL_CYCLES),))

    def overwrite_under_next_kernel(self, inputs, sources):
        """`overwrite`, by a kernel that first lets its successor start and then stalls."""
        buffers = [(placed.buffer, sources[name].buffer) for name, placed in inputs.items()]
        copies = [(to.data.ptr, source.data.ptr, to.nbytes) for to, source in buffers]
        # Kept, since the pool would otherwise hand its memory to the successor.
        self._copies = self.array(copies, np.int64)
        arguments = (np.int64(STALL_CYCLES), self._copies, np.int32(len(copies)))
        self._copy_late((1,), (512,), arguments)

    def synchronize(self):
        self.cupy.cuda.runtime.deviceSynchronize()

    def release_memory(self):
        self.cupy.get_default_memory_pool().free_all_blocks()


def _torch_with_cuda():
    torch = import_for_gpu("torch")
    if not torch.cuda.is_available():
        gpu_is_missing("this PyTorch cannot use CUDA")
    return torch


_MAKERS = {
    "numpy": NumPyBackend,
    "torch-cpu": lambda: TorchBackend(pytest.importorskip("torch"), "cpu"),
    "torch-cuda": lambda: TorchCudaBackend(_torch_with_cuda()),
    "cupy": lambda: CuPyBackend(import_for_gpu("cupy")),
}
BACKENDS = tuple(_MAKERS)


@functools.cache
def load_backend(name):
    """The named back end; skips the test if this machine lacks it."""
    return _MAKERS[name]()


def only_on(*names):
    """Narrow a test's `backend` fixture."""
    return pytest.mark.parametrize("backend", names, indirect=True)


on_gpu = only_on("torch-cuda", "cupy")
on_torch = only_on("torch-cpu", "torch-cuda")
# For slow tests of kernels, which on the CPU are the same whichever framework calls them.
once_on_cpu = only_on("numpy", "torch-cuda", "cupy")
once_on_each_device = only_on("numpy", "torch-cuda")
