"""A pair-bias attention as plain numbers: its operands, and the work that it takes."""

from dataclasses import dataclass
from math import prod
from typing import Any, Literal, NamedTuple

from warpfuse.bench.case import DTYPES, Operands, Shape
from warpfuse.bench.families.matmul.product import dense_strides
from warpfuse.bench.frameworks import KEEP_ABOVE, Framework

HIDING_BIAS = -1e9  # OpenFold's, for a masked key


class Orders(NamedTuple):
    """How each operand's axes lie in memory, outermost first."""

    q: Shape = (0, 1, 2, 3)  # and k, v and the result's gradient
    bias: Shape = (0, 1, 2, 3)
    mask: Shape = (0, 1, 2, 3)


ORDERS = {
    "contiguous": Orders(),
    "ending node": Orders(q=(2, 0, 1, 3), bias=(0, 3, 2, 1), mask=(3, 0, 1, 2)),
    "DeepSpeed's": Orders(q=(0, 2, 1, 3)),
}


@dataclass(frozen=True)
class Attention:
    """The operands are q, k, v, the bias, the mask, and any gradient of the result.

    The mask is bool, except in DeepSpeed's layout, where it is added to the scores.
    """

    shape: Shape  # q's: rows, heads, length, dim
    dtype: str = "bf16"
    layout: Literal["contiguous", "ending node", "DeepSpeed's"] = "contiguous"

    @property
    def name(self) -> str:
        return f"{self.dtype} {list(self.shape)} {self.layout}".removesuffix(" contiguous")

    @property
    def additive_mask(self) -> bool:
        return self.layout == "DeepSpeed's"

    @property
    def bias_shape(self) -> Shape:
        _, heads, length, _ = self.shape
        return 1, heads, length, length

    def least_bytes(self, backward: bool) -> int:
        """A backward pass reads again what the forward one touched, and as much in gradients."""
        unshared_bias = prod(self.bias_shape) if self.shape[0] == 1 else 0
        elements = 4 * prod(self.shape) + unshared_bias
        return (3 if backward else 1) * elements * DTYPES[self.dtype].size

    def operations(self, backward: bool) -> int:
        """A backward pass makes the scores again, then four products for the gradients."""
        products = 7 if backward else 2
        return products * 2 * prod(self.shape) * self.shape[2]

    def make_operands(self, make: Framework, backward: bool) -> Operands:
        def laid_out(values: Any, shape: Shape, order: Shape) -> Any:
            return make.strided(values, shape, dense_strides(shape, order))

        def normal(shape: Shape, order: Shape) -> Any:
            return laid_out(make.normal((prod(shape),), self.dtype), shape, order)

        (rows, _, length, _), orders = self.shape, ORDERS[self.layout]
        drawn = make.normal((rows * length,), self.dtype)
        mask = drawn > KEEP_ABOVE
        if self.additive_mask:
            mask = (make.module.zeros_like(drawn) + ~mask) * HIDING_BIAS
        q, k, v, *grad = (normal(self.shape, orders.q) for _ in range(4 if backward else 3))
        bias = normal(self.bias_shape, orders.bias)
        return q, k, v, bias, laid_out(mask, (rows, 1, 1, length), orders.mask), *grad
