"""PyTorch's scaled_dot_product_attention, on each back end and with each way to share KV heads.

q and the result are [B,H,T,D], and the caches [B,G,L,D]. `hidden` is an additive mask, with one row
for all queries or one for each of a KV head's H/G · T.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

BACK_ENDS = {
    "flash": "FLASH_ATTENTION",
    "cuDNN": "CUDNN_ATTENTION",
    "efficient": "EFFICIENT_ATTENTION",
    "math": "MATH",
}
WITH_FAST_GQA = ("flash", "cuDNN")  # the others refuse shared heads, or copy the caches


def with_gqa(torch: Any, q: Any, k: Any, v: Any, hidden: Any = None) -> Any:
    rows = None if hidden is None else hidden[:, :, : q.shape[2]]
    shared = q.shape[1] != k.shape[1]
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, rows, enable_gqa=shared)


def folded(torch: Any, q: Any, k: Any, v: Any, hidden: Any = None) -> Any:
    """A KV head's group of query heads becomes that many more queries."""
    queries = q.view(*k.shape[:2], -1, q.shape[-1])
    return torch.nn.functional.scaled_dot_product_attention(queries, k, v, hidden).reshape(q.shape)


def lower_right(torch: Any, q: Any, k: Any, v: Any, hidden: Any) -> Any:
    """The one mask that FlashAttention takes: the queries are the last keys, and causal."""
    from torch.nn.attention.bias import causal_lower_right

    causal = causal_lower_right(q.shape[2], k.shape[2])
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, causal, enable_gqa=True)


def on_back_end(name: str, attend: Callable[..., Any], torch: Any, *operands: Any) -> Any:
    from torch.nn.attention import SDPBackend, sdpa_kernel

    with sdpa_kernel(getattr(SDPBackend, BACK_ENDS[name])):
        return attend(torch, *operands)


def spellings(
    device: str, dtype: str, *, shared_heads: bool, masked: bool
) -> dict[str, Callable[..., Any]]:
    """Those that PyTorch can run."""
    ways = {", enable_gqa": with_gqa, ", folded": folded} if shared_heads else {"": with_gqa}
    if device == "cpu":
        return {f"SDPA{way}": attend for way, attend in ways.items()}
    back_ends = ("cuDNN", "efficient") if masked else ("flash", "cuDNN")
    return {
        f"{name}{way}": partial(on_back_end, name, attend)
        for name in (("efficient", "math") if dtype == "f32" else back_ends)
        for way, attend in ways.items()
        if name in WITH_FAST_GQA or attend is folded or not shared_heads
    }
