"""PaddlePaddle's fused decode step, on warpfuse's kernels. See docs/paddle.md.

The functions take NumPy, PyTorch, CuPy or JAX arrays, or Paddle tensors, and return the same kind.
"""

import sys
from typing import Literal

from warpfuse.arrays import Array, Arrays
from warpfuse.decode import PADDLE_STEP

__all__ = ["masked_multihead_attention", "pack_keys", "unpack_keys"]

_PACK_BYTES = 16


def masked_multihead_attention(
    x: Array,
    cache_kv: Array = None,
    bias: Array = None,
    src_mask: Array = None,
    cum_offsets: None = None,
    sequence_lengths: Array = None,
    rotary_tensor: Array = None,
    beam_cache_offset: Array = None,
    qkv_out_scale: Array = None,
    out_shift: Array = None,
    out_smooth: Array = None,
    seq_len: int = 1,
    rotary_emb_dims: int = 0,
    use_neox_rotary_style: bool = False,
    compute_dtype: Literal["default", "fp16", "bf16", "fp32"] = "default",
    out_scale: float = -1,
    quant_round_type: int = 1,
    quant_max_bound: float = 127.0,
    quant_min_bound: float = -127.0,
    *,
    key_layout: Literal["paddle", "plain"] = "paddle",
) -> Arrays:
    """One decode step: dequantise, add the bias, rotate, append, attend, smooth and quantise.

    A row of `x` holds H query heads, G key heads and G value heads, each of D channels. `cache_kv`,
    [2, rows, G, L, D], gains the key and the value in place, at slot `sequence_lengths[b]`, or else
    at `src_mask`'s last column. Its keys lie as `pack_keys` leaves them, unless `key_layout` is
    "plain". `seq_len` is ignored, as it is in Paddle.

    Returns `(out, cache_kv)`, and then `beam_cache_offset` if that is given. `out` is [B, H·D], and
    int8 if `out_scale` is positive. For JAX, the cache returned is the updated one.
    """
    if cum_offsets is not None:
        raise ValueError("masked_multihead_attention: cum_offsets is given; expected None")
    inputs = (
        x, cache_kv, _flat(bias), src_mask, _flat(sequence_lengths), _flat(rotary_tensor),
        beam_cache_offset, _flat(qkv_out_scale), _flat(out_shift), _flat(out_smooth),
    )  # fmt: skip
    options = (
        rotary_emb_dims, use_neox_rotary_style, compute_dtype, out_scale, quant_round_type,
        quant_max_bound, quant_min_bound, key_layout,
    )  # fmt: skip
    if _is_paddle_tensor(x):
        from warpfuse.adapters import paddle

        result = paddle.call(PADDLE_STEP, inputs, options)
    else:
        result = PADDLE_STEP.run(inputs, options)
    results = result if isinstance(result, tuple) else (result, cache_kv)
    return results if beam_cache_offset is None else (*results, beam_cache_offset)


def _is_paddle_tensor(array: Array) -> bool:
    return type(array).__module__.startswith("paddle") and isinstance(
        array, sys.modules["paddle"].Tensor
    )


def _flat(array: Array) -> Array:
    """An argument that is read flat. A row-major one keeps its shape, for errors to quote."""
    if array is None:
        return None
    if hasattr(type(array), "is_contiguous"):
        return array if array.is_contiguous() else array.reshape((-1,))
    return array.reshape(-1) if hasattr(array, "flags") and not array.flags.c_contiguous else array


def pack_keys(k: Array) -> Array:
    """Keys [..., L, D] in Paddle's layout: the same shape, holding [..., D/X, L, X].

    X elements are 16 bytes.
    """
    slots, packs, width = _sizes("pack_keys", k)
    return _transposed(k, slots, packs, width)


def unpack_keys(k: Array) -> Array:
    """The inverse of `pack_keys`."""
    slots, packs, width = _sizes("unpack_keys", k)
    return _transposed(k, packs, slots, width)


def _sizes(name: str, k: Array) -> tuple[int, int, int]:
    """L, D/X and X."""
    if not hasattr(k, "shape"):
        raise TypeError(f"{name}: k is a {type(k).__name__}; expected an array")
    width = _PACK_BYTES // (k.element_size() if hasattr(type(k), "element_size") else k.itemsize)
    if k.ndim < 2 or k.shape[-1] % width != 0:
        raise ValueError(
            f"{name}: k has shape {tuple(k.shape)}; expected [..., L, D], with D a multiple of "
            f"{width}, which is {_PACK_BYTES} bytes"
        )
    return k.shape[-2], k.shape[-1] // width, width


def _transposed(k: Array, rows: int, columns: int, width: int) -> Array:
    """Each head, read as a matrix of packs."""
    return k.reshape((*k.shape[:-2], rows, columns, width)).swapaxes(-3, -2).reshape(k.shape)
