"""A softmax: its operands, and how warpfuse and each peer spell it."""

from dataclasses import dataclass
from math import inf, prod
from typing import Any, Literal

from warpfuse.bench.case import (
    DTYPES,
    Operands,
    Shape,
)
from warpfuse.bench.frameworks import KEEP_ABOVE, Framework
from warpfuse.bench.gradients import ThroughAutograd

CLUSTER_SHARED_BYTES = 16 * 227 * 1024


@dataclass(frozen=True)
class Softmax:
    """What to compute. Its operands are x, the biases, any mask, and any gradient of the result.

    Views are taken inside each spelling, where a compiler can fuse them: JAX has no others.
    """

    shape: Shape
    dtype: str
    biases: tuple[Shape, ...] = ()
    mask: Shape | None = None
    mask_kind: Literal["random", "causal", "fastfold"] = "random"  # FastFold's has x's dtype
    scale: float = 1.0
    axis: int = -1
    heads_last: bool = False  # the bias is stored [s,s,h], as a linear layer leaves it

    def make_operands(self, make: Framework, backward: bool) -> Operands:
        operands = [make.normal(shape, self.dtype) for shape in (self.shape, *self.biases)]
        if self.mask is not None:
            drawn = make.normal(self.mask, self.dtype)
            mask = drawn > KEEP_ABOVE
            if self.mask_kind == "causal":
                mask = make.module.tril(make.module.ones_like(mask))
            if self.mask_kind == "fastfold":
                mask = make.module.zeros_like(drawn) + mask
            operands.append(mask)
        return (*operands, make.normal(self.shape, self.dtype)) if backward else tuple(operands)

    def least_bytes(self, backward: bool) -> int:
        size, length = prod(self.shape) * DTYPES[self.dtype].size, self.shape[-1]
        hidden = size // length * (length - 1) // 2 if self.mask_kind == "causal" else 0
        forward = (2 + self.biases.count(self.shape)) * size - hidden
        full_mask = prod(self.shape) if self.mask == self.shape else 0
        return forward + full_mask + 3 * size * backward

    def unpack(self, operands: Operands) -> tuple[Any, list[Any], Any]:
        """x, the biases, and the mask or None."""
        x, *biases = operands[: 1 + len(self.biases)]
        if self.heads_last:
            biases = [bias.swapaxes(0, 2).swapaxes(1, 2) for bias in biases]
        return x, biases, None if self.mask is None else operands[1 + len(biases)]

    def logits(self, operands: Operands) -> tuple[Any, Any]:
        """scale * x + biases, and the mask as bools or None, in any framework."""
        x, biases, mask = self.unpack(operands)
        logits = x if self.scale == 1 else x * self.scale
        for bias in biases:
            logits = logits + bias
        return logits, self.as_bool(mask)

    def as_bool(self, mask: Any) -> Any:
        return mask != 0 if self.mask_kind == "fastfold" else mask

    def by_warpfuse(self, wf: Any, *operands: Any) -> Any:
        x, biases, mask = self.unpack(operands)
        empty_rows = "uniform" if self.mask_kind == "fastfold" else "zero"
        return wf.softmax(
            x, mask=mask, bias=biases, scale=self.scale, axis=self.axis, empty_rows=empty_rows
        )

    def by_warpfuse_with_backward(self, wf: Any, *operands: Any) -> tuple[Any, ...]:
        if hasattr(operands[0], "requires_grad"):
            return ThroughAutograd(self.by_warpfuse, 1 + len(self.biases))(wf, *operands)
        y, mask = self.by_warpfuse(wf, *operands), self.unpack(operands)[2]
        return y, *wf.softmax_backward(
            operands[-1], y, mask=mask, bias_shapes=self.biases, scale=self.scale, axis=self.axis
        )

    def by_torch(self, torch: Any, *operands: Any) -> Any:
        logits, keep = self.logits(operands)
        return torch.softmax(logits if keep is None else logits.masked_fill(~keep, -inf), self.axis)

    def by_torch_in_place(self, torch: Any, *operands: Any, additive: bool) -> Any:
        """With the fewest passes. An additive mask costs nothing in the backward pass."""
        x, biases, mask = self.unpack(operands)
        # A sum takes its layout from its first operand.
        logits = (
            torch.add(biases[0].contiguous(), x, alpha=self.scale) if biases else x * self.scale
        )
        for bias in biases[1:]:
            logits += bias
        if mask is not None:
            hide = ~self.as_bool(mask)
            if additive:
                logits += torch.zeros_like(hide, dtype=x.dtype).masked_fill_(hide, -inf)
            else:
                logits.masked_fill_(hide, -inf)
        return torch.softmax(logits, self.axis)

    def by_jax(self, jax: Any, *operands: Any) -> Any:
        logits, keep = self.logits(operands)
        return jax.nn.softmax(logits, self.axis, where=keep)

    def by_jax_filled(self, jax: Any, *operands: Any) -> Any:
        logits, keep = self.logits(operands)
        return jax.nn.softmax(jax.numpy.where(keep, logits, -inf), self.axis)

    def by_quack(self, quack: Any, x: Any) -> Any:
        if x[0].nbytes > CLUSTER_SHARED_BYTES:
            raise ValueError("a row does not fit in the shared memory of a cluster")
        return quack.softmax(x)

    def by_liger(self, liger: Any, x: Any) -> Any:
        return liger.LigerSoftmaxFunction.apply(x)

    def by_numpy(self, np: Any, *operands: Any) -> Any:
        logits, keep = self.logits(operands)
        if keep is not None:
            logits = np.where(keep, logits, logits.dtype.type(-inf))
        y = logits - logits.max(self.axis, keepdims=True)
        np.exp(y, out=y)
        y /= y.sum(self.axis, keepdims=True)
        return y

    def by_numpy_with_backward(self, np: Any, *operands: Any) -> tuple[Any, ...]:
        y, grad = self.by_numpy(np, *operands), operands[-1]
        grad_logits = grad - (grad * y).sum(self.axis, keepdims=True)
        grad_logits *= y
        grad_biases = [
            grad_logits.sum(tuple(i for i, size in enumerate(shape) if size == 1), keepdims=True)
            for shape in self.biases
        ]
        return y, grad_logits if self.scale == 1 else grad_logits * self.scale, *grad_biases
