"""Matrices of PyTorch tensors. Importing this makes them pytrees."""

import contextlib
import operator
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch._C import _functorch
from torch._dynamo.comptime import comptime
from torch._dynamo.variables import builtin as dynamo_builtins
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch._subclasses.fake_tensor import is_fake
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils import _pytree
from torch.utils._python_dispatch import _disable_current_modes

from warpfuse.adapters.eager import numpy_dtype_named
from warpfuse.adapters.torch_autograd import is_dtensor
from warpfuse.arrays import Array, dtype_of
from warpfuse.sparse import pytrees
from warpfuse.sparse.frameworks import Framework


class _PyTorch(Framework):
    name = "PyTorch"

    def concrete(self, array: Array) -> Array:
        if torch.compiler.is_dynamo_compiling():
            return None
        while _functorch.is_gradtrackingtensor(array):
            array = _functorch.get_unwrapped(array)
        has_no_values = array.is_meta or _functorch.is_functorch_wrapped_tensor(array)
        # These two trace real tensors, whose next values may differ.
        is_recorded = torch._C._is_tracing() or (get_proxy_mode() is not None)
        return None if has_no_values or is_recorded or is_fake(array) else array

    @contextlib.contextmanager
    def untraced(self) -> Iterator[None]:
        # Autograd cannot save a tensor that was made in inference mode.
        with (
            _disable_current_modes(),
            temporarily_clear_interpreter_stack(),
            torch.inference_mode(False),
            torch.no_grad(),
        ):
            yield

    def may_be_differentiated(self, array: Array) -> bool:
        if forward_ad._current_level >= 0:
            return True
        if not torch._C._are_functorch_transforms_active():
            return bool(array.requires_grad and torch.is_grad_enabled())
        if torch.compiler.is_dynamo_compiling():
            return True
        while not array.requires_grad and _functorch.is_functorch_wrapped_tensor(array):
            array = _functorch.get_unwrapped(array)
        return bool(array.requires_grad)

    def detached(self, array: Array) -> Array:
        return array.detach()

    def is_capturing(self, array: Array) -> bool:
        if not array.is_cuda:
            return False
        with torch.cuda.device(array.device):
            return bool(torch.cuda.is_current_stream_capturing())

    def finish(self, array: Array) -> None:
        if array.is_cuda:
            torch.cuda.current_stream(array.device).synchronize()

    def kept_plan(self, pattern: Any, transpose: bool) -> Array:
        if not torch.compiler.is_dynamo_compiling():
            return pattern.kept_plan(transpose)
        if pattern.is_concrete:
            comptime(_plan_while_compiling)
        elif transpose not in pattern.given_plans:
            return None
        return pattern.transposed_plan if transpose else pattern.plan

    def zeros(self, like: Array) -> Array:
        return torch.zeros((), dtype=like.dtype, device=like.device).expand(like.shape)

    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        with self.untraced():
            whole = array.full_tensor() if is_dtensor(array) else array
            host = whole.detach().resolve_conj().resolve_neg().cpu()
            if host.dtype == torch.bfloat16:
                host = host.view(torch.int16)
            return np.asarray(host.numpy()).view(numpy_dtype_named(dtype_of(array)))

    def from_host(self, array: np.ndarray[Any, Any], like: Array) -> Array:
        dtype = getattr(torch, array.dtype.name)
        bits = array.view(np.int16) if dtype == torch.bfloat16 else array
        with self.untraced():
            return torch.from_numpy(bits.copy()).view(dtype).to(like.device)

    def moved(self, array: Array, like: Array) -> Array:
        return array.to(like.device)


class _Alias(torch.autograd.Function):  # type: ignore[misc]
    generate_vmap_rule = True
    forward = staticmethod(lambda tensor: tensor.detach())
    setup_context = staticmethod(lambda _ctx, _inputs, _output: None)
    backward = staticmethod(lambda _ctx, grad: grad)


def without_base(tensor: Array) -> Array:
    """The same memory, version and gradient. Dynamo fails on a view of a sparse tensor."""
    return _Alias.apply(tensor) if tensor.requires_grad else tensor.detach()


def _plan_while_compiling(context: Any) -> None:
    """Plans for the real pattern, so that Dynamo finds one more attribute to make an input of.

    For the next matrix, the guard that reads the attribute is what builds it.
    """
    variable = context.get_local("pattern")._i_will_not_complain_if_bc_breaks_VariableTracker()
    if variable.source is not None:
        variable.value.kept_plan(context.get_local("transpose").as_python_constant())


# Dynamo hands `A @ x` to `__torch_function__` with its operands swapped, under the name that this
# table gives. PyTorch 2.11 has none for `@`, which makes it look exactly like `x @ A`.
_REFLECTED = getattr(dynamo_builtins, "BUILTIN_TO_TENSOR_RFN_MAP", None)
_DYNAMO_TELLS_THE_ORDER = _REFLECTED is not None
if _REFLECTED is not None:
    _REFLECTED.setdefault(operator.matmul, torch.Tensor.__rmatmul__)


def factors_of(function: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """The left one and the right, if a call of PyTorch's is a matrix product."""
    if torch.compiler.is_dynamo_compiling() and not _DYNAMO_TELLS_THE_ORDER:
        return None
    if function is torch.Tensor.__rmatmul__:  # not by name, which Dynamo loses in 2.15
        return arguments[::-1]
    return arguments if function.__name__ in ("matmul", "__matmul__") else None


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _register(node: pytrees.Node) -> None:
    _pytree.register_pytree_node(
        node.kind,
        node.flatten,
        lambda children, context: node.unflatten(context, children),
        serialized_type_name=f"warpfuse.sparse.{node.kind.__name__}",
        to_dumpable_context=list,
        from_dumpable_context=_as_tuples,
        flatten_with_keys_fn=partial(node.flatten_with_keys, _pytree.GetAttrKey),
    )


FRAMEWORK = _PyTorch()

for _node in pytrees.NODES:
    _register(_node)
