"""An attention as warpfuse spells it, beside the peers that can run it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from warpfuse.bench.case import (
    COMPILE,
    CUEQUIVARIANCE,
    FLEX,
    NUMPY,
    TORCH,
    WARPFUSE,
    Case,
    Spellings,
)
from warpfuse.bench.families.decode.sdpa import on_back_end
from warpfuse.bench.families.pair_attention import formulas, on_torch
from warpfuse.bench.families.pair_attention.attention import Attention
from warpfuse.bench.gradients import ThroughAutograd

TRAINED = 4  # q, k, v and the bias
CUDNN_LENGTH_UNIT = 8  # keeps the rows of its 16-bit mask aligned
LARGE_FLEX_TILES_DIM = 64  # from which FlexAttention chooses them


def _options(bias: Any, mask: Any) -> dict[str, Any]:
    return {"mask": mask, "bias": bias} if mask.dtype != bias.dtype else {"bias": (mask, bias)}


def _by_warpfuse(wf: Any, q: Any, k: Any, v: Any, bias: Any, mask: Any) -> Any:
    return wf.pair_bias_attention(q, k, v, **_options(bias, mask))


def _by_warpfuse_with_backward(wf: Any, *operands: Any) -> tuple[Any, ...]:
    if hasattr(operands[0], "requires_grad"):
        return ThroughAutograd(_by_warpfuse, TRAINED)(wf, *operands)
    q, k, v, bias, mask, grad = operands
    options = _options(bias, mask)
    result, state = wf.pair_bias_attention(q, k, v, return_state=True, **options)
    grads = wf.pair_bias_attention_backward(grad, q, k, v, result, state, **options)
    return result, *grads[:3], grads[-1]


def _gpu_peers(op: Attention, backward: bool) -> dict[str, Spellings]:
    _, _, length, dim = op.shape
    eager: dict[str, Callable[..., Any]] = {
        "unfused": on_torch.unfused,
        "efficient": partial(on_back_end, "efficient", on_torch.sdpa),
    }
    if not backward and op.dtype != "f32" and length % CUDNN_LENGTH_UNIT == 0:
        eager["cuDNN"] = partial(on_back_end, "cuDNN", on_torch.sdpa)
    flex: dict[str, Callable[..., Any]] = {}
    if dim >= LARGE_FLEX_TILES_DIM:
        flex["small tiles"] = partial(on_torch.flex, additive=True, small_tiles=True)
    flex["score_mod"] = on_torch.flex
    if not op.additive_mask:
        flex["additive mask"] = partial(on_torch.flex, additive=True)
    peers: dict[str, Spellings] = {TORCH: eager, COMPILE: {"unfused": on_torch.unfused}, FLEX: flex}
    if not op.additive_mask:
        peers[CUEQUIVARIANCE] = {"triangle_attention": on_torch.triangle_attention}
    return peers


def _case(op: Attention, device: str, *, backward: bool) -> Case:
    peers: dict[str, Spellings] = {TORCH: {"unfused": on_torch.unfused, "SDPA": on_torch.sdpa}}
    if device == "cuda":
        peers = _gpu_peers(op, backward)
    if backward:
        peers = {
            library: {name: ThroughAutograd(each, TRAINED) for name, each in spellings.items()}
            for library, spellings in peers.items()
        }
    ours = _by_warpfuse_with_backward if backward else _by_warpfuse
    return Case(
        name=f"{op.name} {'fwd+bwd' if backward else 'fwd'}",
        make_operands=partial(op.make_operands, backward=backward),
        spellings={
            WARPFUSE: {"pair_bias_attention": ours},
            NUMPY: {"unfused": formulas.by_hand},
            **peers,
        },
        least_bytes=op.least_bytes(backward),
        dtype=op.dtype,
        operations=op.operations(backward),
        probabilities=True,  # a mean of many values is far smaller than they are
        reference=formulas.in_float64,
    )


forward = partial(_case, backward=False)
with_backward = partial(_case, backward=True)


def both_ways(op: Attention, device: str) -> list[Case]:
    return [_case(op, device, backward=way) for way in (False, True)]
