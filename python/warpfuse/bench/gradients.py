"""Spellings that run a forward pass, then their framework's own backward pass."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class WithBackward:
    """Takes `forward`'s operands and then its result's gradient; gives the result and gradients."""

    forward: Callable[..., Any]
    trained: int  # how many of the leading operands get a gradient


class ThroughAutograd(WithBackward):
    def __call__(self, library: Any, *operands: Any) -> tuple[Any, ...]:
        import torch

        # New leaves at each call: one that is kept ties the backward pass to its first stream.
        leaves = [operand.detach().requires_grad_() for operand in operands[: self.trained]]
        result = self.forward(library, *leaves, *operands[self.trained : -1])
        return result.detach(), *torch.autograd.grad(result, leaves, operands[-1])


class ThroughVjp(WithBackward):
    def __call__(self, jax: Any, *operands: Any) -> tuple[Any, ...]:
        def forward(*leaves: Any) -> Any:
            return self.forward(jax, *leaves, *operands[self.trained : -1])

        result, backward = jax.vjp(forward, *operands[: self.trained])
        # In training the gradient comes from the result, so no kernel can do both passes.
        result, grad = jax.lax.optimization_barrier((result, operands[-1]))
        return result, *backward(grad)
