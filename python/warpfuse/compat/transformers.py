"""Hugging Face transformers' attention, on `decode_attention`. See docs/transformers.md."""

import sys
import warnings
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

import warpfuse as wf

__all__ = ["register"]

_NAME = "warpfuse"
_OURS = f'attn_implementation="{_NAME}"'
_USE_EAGER = 'use attn_implementation="eager"'
_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
_LARGEST_HEAD = 256
# Sparse models put their choice of keys in the mask only for transformers' own implementations.
_KEY_SELECTIONS = ("indices", "block_indices")


def register() -> None:
    """Makes `attn_implementation="warpfuse"` available to every model. It may be called again."""
    AttentionInterface.register(_NAME, _attention)
    AttentionMaskInterface.register(_NAME, _mask)


def _mask(*arguments: Any, **options: Any) -> Tensor | None:
    """SDPA's mask: true keeps. It holds causality, the padding and any sliding window."""
    if not torch.compiler.is_compiling():
        _refuse_own_attention(options.get("config"))
    return sdpa_mask(*arguments, **options)


def _refuse_own_attention(config: Any) -> None:
    """transformers lets such a model load, and it would add our boolean mask to its scores."""
    package, found, model = type(config).__module__.rpartition(".configuration_")
    source = sys.modules.get(f"{package}.modeling_{model}") if found else None
    if source is not None and not hasattr(source, "ALL_ATTENTION_FUNCTIONS"):
        raise NotImplementedError(
            f"{_OURS}: {config.model_type} models do not use transformers' AttentionInterface; "
            f"{_USE_EAGER}"
        )


def _attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """query is [B,H,T,D]; key and value are whole caches, [B,G,L,D]. The result is [B,T,H,D]."""
    for name in _KEY_SELECTIONS:
        if options.get(name) is not None:
            raise NotImplementedError(f"{_OURS} has no sparse attention ({name}); {_USE_EAGER}")
    softcap, sinks, bias = (options.get(name) for name in ("softcap", "s_aux", "position_bias"))
    suits_sdpa = softcap is None and sinks is None
    decoding = query.shape[2] == 1

    if decoding or not suits_sdpa:
        obstacle = _obstacle(query, key, value, dropout, (attention_mask, sinks, bias))
        if obstacle is None:
            causal = options.get("is_causal")
            causal = getattr(module, "is_causal", True) if causal is None else causal
            seen = _keys_seen(query, key.shape[2], attention_mask, bias, causal)
            out = _by_query(query, key, value, scale=scaling, softcap=softcap, sinks=sinks, **seen)
            return out, None
        if not suits_sdpa:
            lacked = "sinks" if softcap is None else "softcap"
            raise NotImplementedError(
                f"{_OURS}: decode_attention {obstacle}, and SDPA has no {lacked}; {_USE_EAGER}"
            )
        if not torch.compiler.is_compiling():
            warnings.warn(f"{_OURS} decodes on SDPA: decode_attention {obstacle}", stacklevel=2)
    result: tuple[Tensor, None] = sdpa_attention_forward(
        module, query, key, value, attention_mask, dropout=dropout, scaling=scaling, **options
    )
    return result


def _obstacle(
    query: Tensor, key: Tensor, value: Tensor, dropout: float, others: tuple[Tensor | None, ...]
) -> str | None:
    """Why `decode_attention` cannot do this."""
    if dropout:
        return "has no dropout (call model.eval())"
    if torch.is_grad_enabled() and any(
        each is not None and each.requires_grad for each in (query, key, value, *others)
    ):
        return "has no gradient (call the model under torch.no_grad())"
    if key.dtype not in _DTYPES:
        return f"does not take {key.dtype}"
    if key.device.type not in ("cpu", "cuda"):
        return f"does not run on {key.device.type}"
    if key.shape[3] != value.shape[3] or key.shape[3] > _LARGEST_HEAD:
        return (
            f"takes keys and values of one size up to {_LARGEST_HEAD}, "
            f"not {key.shape[3]} and {value.shape[3]}"
        )
    return None


def _keys_seen(
    query: Tensor, slots: int, mask: Tensor | None, bias: Tensor | None, causal: bool
) -> dict[str, Tensor]:
    """The lengths, mask and bias, with a row for each of the B·T queries."""
    batch, _, tokens, _ = query.shape
    counting = {"dtype": torch.int32, "device": query.device}

    def by_query(scores: Tensor) -> Tensor:
        heads = scores.shape[-3] if scores.ndim > 2 else 1
        return scores.expand(batch, heads, tokens, slots).transpose(1, 2).flatten(0, 1)

    seen = {}
    if mask is not None and mask.dtype == torch.bool:
        seen["mask"] = by_query(mask)
        # Up to the last key that is kept, so that a static cache's empty slots are not read.
        seen["lengths"] = (seen["mask"] * torch.arange(1, slots + 1, **counting)).amax((1, 2))
    elif mask is None and causal and tokens > 1:  # as in SDPA, the queries are the first keys
        seen["lengths"] = torch.arange(1, tokens + 1, **counting).clamp(max=slots).repeat(batch)
    else:
        seen["lengths"] = torch.full((batch * tokens,), slots, **counting)
        if mask is not None:
            bias = mask if bias is None else bias + mask
    if bias is not None:
        seen["bias"] = by_query(bias)
    return seen


def _by_query(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
    """Each query is a row of its own, so there may be any number, under any mask."""
    batch, heads, tokens, size = query.shape
    if tokens > 1:  # a row of the cache is one page, which its queries share
        rows = torch.arange(batch * tokens, dtype=torch.int32, device=query.device)
        options["page_table"] = (rows // tokens)[:, None]
    queries = query.transpose(1, 2).flatten(0, 1)
    value = value.to(key.dtype)  # under autocast, rotary embeddings widen only q and k
    return wf.decode_attention(queries, key, value, **options).view(batch, tokens, heads, size)
