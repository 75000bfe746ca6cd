"""The `bias` argument of the operators that take a softmax: one array, or a pair."""

from collections.abc import Sequence
from typing import Any

from warpfuse.arrays import Array, Arrays

BIASES = ("bias", "second_bias")
"""The inputs that it becomes."""


def padded_to_a_pair(operator: str, argument: str, items: Sequence[Any]) -> tuple[Any, ...]:
    if len(items) > 2:
        raise ValueError(f"{operator}: {argument} has {len(items)} entries; expected at most 2")
    return (*items, None, None)[:2]


def bias_pair(operator: str, bias: Array | Sequence[Array]) -> Arrays:
    if isinstance(bias, (tuple, list)):
        if bias and isinstance(bias[0], (int, float, list)):
            kind = type(bias).__name__
            raise TypeError(
                f"{operator}: bias is a {kind} of numbers; expected an array, or a pair"
            )
        return padded_to_a_pair(operator, "bias", bias)
    return bias, None
