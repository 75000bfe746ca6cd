"""FastFold's fused softmax functions, on warpfuse's. See docs/fastfold.md.

`input` is [B, S, H, N, N], `mask` is [B, S, N] over the keys, and `bias` is [B, 1, H, N, N]. A row
whose keys are all masked is uniform, and has no gradient.
"""

import warpfuse as wf
from warpfuse.arrays import Array, checked_shape

__all__ = ["scale_mask_bias_softmax", "scale_mask_softmax", "softmax"]


def softmax(input: Array) -> Array:
    """Softmax along the last axis."""
    return wf.softmax(input)


def scale_mask_softmax(input: Array, mask: Array, scale: float) -> Array:
    """`softmax(scale * input)` over the keys where `mask` is nonzero."""
    keys = _over_keys("scale_mask_softmax", input, mask)
    return wf.softmax(input, mask=keys, scale=scale, empty_rows="uniform")


def scale_mask_bias_softmax(input: Array, mask: Array, bias: Array, scale: float) -> Array:
    """`softmax(scale * input + bias)` over the keys where `mask` is nonzero."""
    name = "scale_mask_bias_softmax"
    keys = _over_keys(name, input, mask)
    # One of lower rank would broadcast its batch along another axis.
    if len(checked_shape(name, "bias", bias)) != 5:
        raise ValueError(f"{name}: bias has shape {tuple(bias.shape)}; expected [B, 1, H, N, N]")
    return wf.softmax(input, mask=keys, bias=bias, scale=scale, empty_rows="uniform")


def _over_keys(name: str, input: Array, mask: Array) -> Array:
    shape, mask_shape = checked_shape(name, "input", input), checked_shape(name, "mask", mask)
    if len(shape) != 5:
        raise ValueError(f"{name}: input has shape {shape}; expected [B, S, H, N, N]")
    expected = (*shape[:2], shape[-1])
    if mask_shape != expected:
        raise ValueError(f"{name}: mask has shape {mask_shape}; expected [B, S, N] = {expected}")
    return mask[:, :, None, None, :]
