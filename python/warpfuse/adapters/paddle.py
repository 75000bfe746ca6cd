"""Paddle tensors, through DLPack and on Paddle's current stream.

Only `compat.paddle` takes them: Paddle's autograd would not see the gradients of other operators.
"""

from typing import Any

import paddle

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


def call(op: Operator, inputs: Arrays, options: Options, out: Array = None) -> Any:
    result = _ADAPTER.call(op, inputs, options, out)
    for tensor in op.written(inputs, out):
        # So that autograd notices if it had saved the old values.
        tensor._bump_inplace_version()
    return result
