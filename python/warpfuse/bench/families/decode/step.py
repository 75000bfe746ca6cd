"""A whole decode step, from the QKV projection's output: bias, rotary, append and attention."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from warpfuse.bench.case import COMPILE, WARPFUSE, Case, Operands, ThenEager
from warpfuse.bench.families.decode.attention import Attention
from warpfuse.bench.frameworks import SEED, Framework
from warpfuse.compat import paddle


class Arrays(NamedTuple):
    x: Any
    bias: Any
    angles: Any  # cos and sin, [2,B,1,D]
    lengths: Any
    cache_kv: Any  # warpfuse's, in Paddle's layout
    k_cache: Any  # PyTorch's, with the same values
    v_cache: Any


@dataclass(frozen=True)
class Step:
    """The new token takes the last slot of the caches, again at each call."""

    attention: Attention
    bare: bool = False  # no bias, no rotary and no peer: it shows what Paddle's layout costs

    def case(self, device: str) -> Case:
        ways = {} if self.bare else self.attention.sdpa_spellings(device)
        compiled = {
            name: ThenEager(self.append, partial(self.attend, way)) for name, way in ways.items()
        }
        ours = {WARPFUSE: {"masked_multihead_attention": self.by_warpfuse}}
        return Case(
            name=self.attention.name() + (", Paddle's layout" if self.bare else ", whole step"),
            make_operands=self.make_operands,
            spellings={**ours, COMPILE: compiled} if compiled else ours,
            least_bytes=self.attention.least_bytes(),
            dtype=self.attention.dtype,
            probabilities=True,
            reference=self.in_float64,
        )

    def make_operands(self, make: Framework) -> Operands:
        sizes = self.attention
        width = (sizes.heads + 2 * sizes.kv_heads) * sizes.dim
        turns = np.random.default_rng(SEED).uniform(0, 2 * np.pi, (sizes.batch, 1, sizes.dim // 2))
        k_cache, v_cache = sizes.make_cache(make), sizes.make_cache(make)
        return Arrays(
            x=make.normal((sizes.batch, width), sizes.dtype),
            bias=make.normal((width,), sizes.dtype) / 4,
            angles=make.upload(np.tile([np.cos(turns), np.sin(turns)], 2), "f32"),
            lengths=make.upload(np.full(sizes.batch, sizes.length - 1, np.int32)),
            cache_kv=make.module.stack([paddle.pack_keys(k_cache), v_cache]),
            k_cache=k_cache,
            v_cache=v_cache,
        )

    def by_warpfuse(self, wf: Any, *operands: Any) -> Any:
        arrays = Arrays(*operands)
        return paddle.masked_multihead_attention(
            arrays.x,
            arrays.cache_kv,
            bias=None if self.bare else arrays.bias,
            sequence_lengths=arrays.lengths,
            rotary_tensor=arrays.angles,
            rotary_emb_dims=0 if self.bare else 1,
            use_neox_rotary_style=True,
        )[0]

    def append(self, torch: Any, *operands: Any) -> Any:
        """Writes the new key and value in place, and gives q as [B,H,1,D]."""
        arrays, sizes = Arrays(*operands), self.attention
        x = arrays.x if self.bare else arrays.x + arrays.bias
        heads = (sizes.heads, sizes.kv_heads, sizes.kv_heads)
        q, k, v = x.view(sizes.batch, -1, sizes.dim).split(heads, 1)
        if not self.bare:
            q, k = (_rotated(torch, each, *arrays.angles) for each in (q, k))
        slot = (slice(None), slice(None), arrays.lengths[:1])
        arrays.k_cache[slot] = k[:, :, None]
        arrays.v_cache[slot] = v[:, :, None]
        return q[:, :, None]

    def attend(self, way: Callable[..., Any], torch: Any, q: Any, *operands: Any) -> Any:
        arrays = Arrays(*operands)
        return way(torch, q, arrays.k_cache, arrays.v_cache).flatten(1)

    def in_float64(self, torch: Any, *operands: Any) -> Any:
        """Appends to copies of the caches, so that a peer has to do so itself."""
        given, widened = Arrays(*operands), ("x", "bias", "angles", "k_cache", "v_cache")
        arrays = given._replace(**{name: getattr(given, name).double() for name in widened})
        q = self.append(torch, *arrays)
        out = self.attention.in_float64(torch, q, arrays.k_cache, arrays.v_cache, arrays.lengths)
        return out.flatten(1)


def _rotated(torch: Any, x: Any, cos: Any, sin: Any) -> Any:
    low, high = x.chunk(2, -1)
    return (x * cos + torch.cat([-high, low], -1) * sin).to(x.dtype)
