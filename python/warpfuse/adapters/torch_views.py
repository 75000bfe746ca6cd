"""Compiled writes to views, such as one layer of a stacked cache.

A compiler traces such a write as one to the view's base, and later takes the view again by its
offset in the storage. Inductor misplaces it if that offset is symbolic, or the base has one too. So
we hand over the bases, with each view's place in its base, and take the views when the call runs.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._higher_order_ops.auto_functionalize import get_base
from torch._subclasses.functional_tensor import FunctionalTensor

from warpfuse.adapters import torch_kernels as kernels
from warpfuse.adapters.torch_kernels import Overload
from warpfuse.arrays import Array
from warpfuse.declaration import Operator


def on_views(kernel: Callable[..., Any], written: Sequence[int], *arguments: Any) -> Any:
    """The last arguments place each written tensor in its base: offset, shape, then strides."""
    own, places = list(arguments[: -len(written)]), arguments[-len(written) :]
    for i, (offset, *layout) in zip(written, places, strict=True):
        rank = len(layout) // 2
        own[i] = own[i].as_strided(layout[:rank], layout[rank:], own[i].storage_offset() + offset)
    return kernel(*own)


def functionalise(
    op: Operator,
    written: Sequence[int],
    in_bases: Overload,
    twin: Overload,
    mode: Any,
    writer: Overload,
    types: Any,
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
) -> Any:
    targets = [arguments[i] for i in written]
    if not (_traces_bases() and all(isinstance(target, FunctionalTensor) for target in targets)):
        return mode.__torch_dispatch__(writer, types, arguments, keywords)
    bases = [target if get_base(target) is None else get_base(target) for target in targets]
    if not _stay_in_place(targets, bases):
        with mode:
            return kernels.write_through_copies(op, twin, *arguments)
    if all(base is target for base, target in zip(bases, targets, strict=True)):
        return mode.__torch_dispatch__(writer, types, arguments, keywords)
    placed = list(arguments)
    for i, target, base in zip(written, targets, bases, strict=True):
        placed[i] = base
        offset = _from_sizes(target.storage_offset() - base.storage_offset())
        placed.append([offset, *target.shape, *target.stride()])
    return mode.__torch_dispatch__(in_bases, types, tuple(placed), keywords)


def _from_sizes(offset: Any) -> Any:
    """Otherwise the graph would ask the view for its offset, which counts the base's own."""
    if not isinstance(offset, torch.SymInt):
        return offset
    from torch.utils._sympy.interp import sympy_interp
    from torch.utils._sympy.reference import PythonReferenceAnalysis

    expression, symbols = offset.node.expr, offset.node.shape_env
    sizes = {size: symbols.create_symintnode(size, hint=None) for size in expression.free_symbols}
    return sympy_interp(PythonReferenceAnalysis, sizes, expression)


def _traces_bases() -> bool:
    """PyTorch's older scheme does not, and would lose one of two writes to the same base."""
    from torch._export import config as export
    from torch._inductor import config as inductor

    if torch.compiler.is_exporting():
        return bool(export.enable_auto_functionalized_v2_for_export)
    return bool(inductor.enable_auto_functionalized_v2)


def _stay_in_place(targets: list[Array], bases: list[Array]) -> bool:
    """Otherwise Inductor would make a copy itself, and misplace that too."""
    storages = {base.from_functional().untyped_storage()._cdata for base in bases}
    return len(storages) == len(set(map(id, bases))) and all(
        base.is_base_tensor() and base.dtype == target.dtype
        for target, base in zip(targets, bases, strict=True)
    )
