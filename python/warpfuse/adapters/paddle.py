"""Paddle tensors, through DLPack and on Paddle's current stream.

Only `compat.paddle` takes them: Paddle's autograd would not see the gradients of other operators.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import paddle

from warpfuse.adapters import transforms
from warpfuse.adapters.eager import EagerAdapter
from warpfuse.arrays import Array, Arrays, Options
from warpfuse.declaration import Operator

_EXCHANGE = getattr(paddle.Tensor, "__dlpack_c_exchange_api__", None)
if _EXCHANGE is None:
    raise ImportError(f"warpfuse needs Paddle 3.3 or later, but this is {paddle.__version__}")

_ADAPTER = EagerAdapter(
    name="Paddle",
    array_types=paddle.Tensor,
    dtype_named=lambda name: getattr(paddle, name),
    empty=lambda like, shape, _strides, dtype: paddle.empty(shape, dtype, device=like.place),
    copy=lambda target, source: target.copy_(source, False),
    dlpack_exchange=_EXCHANGE,
)


class _WithoutGradient(paddle.autograd.PyLayer):  # type: ignore[misc]
    """A call whose result raises on backward, which would otherwise stop there without a word."""

    @staticmethod
    def forward(ctx: Any, op: Operator, compute: Callable[[], Any], *_trained: Array) -> Any:
        ctx.op = op
        return compute()

    @staticmethod
    def backward(ctx: Any, *_grads: Array) -> NoReturn:
        transforms.refuse_gradient(ctx.op)


def call(op: Operator, inputs: Arrays, options: Options) -> Any:
    compute = partial(_ADAPTER.call, op, inputs, options, None)
    trained = paddle.is_grad_enabled() and [
        x for x in inputs if isinstance(x, paddle.Tensor) and not x.stop_gradient
    ]
    result = _WithoutGradient.apply(op, compute, *trained) if trained else compute()
    for tensor in op.written(inputs, None):
        # So that autograd notices if it had saved the old values.
        tensor._bump_inplace_version()
    return result
