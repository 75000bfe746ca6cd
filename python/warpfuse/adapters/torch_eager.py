"""Runs an operator on the memory of plain PyTorch tensors, on their current stream."""

from typing import Any

import torch

from warpfuse.adapters.eager import EagerAdapter
from warpfuse.arrays import Array, Arrays, Options, Shape
from warpfuse.declaration import Operator

# What Inductor's generated code allocates with: a third of the cost of any public way.
_guards = getattr(getattr(torch._C, "_dynamo", None), "guards", None)
_empty_on_cpu = getattr(_guards, "_empty_strided_cpu", None)
_empty_on_current_gpu = getattr(_guards, "_empty_strided_cuda", None)


def _empty(like: Array, shape: Shape, strides: Shape, dtype: Any) -> Array:
    gpu = like.get_device()
    if gpu < 0 and _empty_on_cpu:
        return _empty_on_cpu(shape, strides, dtype)
    if gpu >= 0 and _empty_on_current_gpu and gpu == torch._C._cuda_getDevice():
        return _empty_on_current_gpu(shape, strides, dtype)
    # Not `like.new_empty`, which would first copy a lazily conjugated `like`.
    return torch.empty_strided(shape, strides, dtype=dtype, device=like.device)


def _layout(tensor: Array) -> tuple[int, int, Shape, Shape]:
    byte_strides = [stride * tensor.element_size() for stride in tensor.stride()]
    return tensor.data_ptr(), tensor.get_device(), tensor.shape, byte_strides


ADAPTER = EagerAdapter(
    name="PyTorch",
    array_types=torch.Tensor,
    dtype_named=lambda name: getattr(torch, name),
    empty=_empty,
    copy=torch.Tensor.copy_,
    stream=lambda device: torch.cuda.current_stream(device).cuda_stream,
    layout=_layout,
    dlpack_exchange=getattr(torch.Tensor, "__dlpack_c_exchange_api__", None),  # PyTorch 2.10 on
    lazy_signs=True,
    huge_pages=True,
    memory_error=torch.OutOfMemoryError,
)


def call(op: Operator, inputs: Arrays, options: Options, out: Array = None) -> Any:
    result = ADAPTER.call(op, inputs, options, out)
    if out is not None or op.updated:
        # So that autograd notices if it had saved the old values.
        for tensor in op.written(inputs, out):
            torch.autograd.graph.increment_version(tensor)
    return result
