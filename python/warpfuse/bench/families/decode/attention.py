"""Attention over contiguous caches: its data, its reference, and how each library spells it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any

import numpy as np

from warpfuse.bench.case import DTYPES, NUMPY, TORCH, WARPFUSE, Case, Operands, Spellings
from warpfuse.bench.families.decode import sdpa
from warpfuse.bench.frameworks import SEED, Framework

KEPT_SHARE = 0.9


@dataclass(frozen=True)
class Attention:
    """The operands are q, the caches, the lengths and, where some keys are hidden, two masks.

    q is stored [B,H,T,D], which PyTorch can fold without a copy. The result is [B,T,H,D].
    """

    batch: int
    heads: int
    kv_heads: int
    dim: int
    length: int
    dtype: str = "bf16"
    tokens: int = 1
    window: int | None = None  # with one token
    masked: bool = False

    @property
    def queries_per_kv_head(self) -> int:
        return self.heads // self.kv_heads * self.tokens

    def case(self, device: str) -> Case:
        return Case(
            name=self.name(),
            make_operands=self.make_operands,
            spellings={WARPFUSE: {"decode_attention": self.by_warpfuse}, **self.peers(device)},
            least_bytes=self.least_bytes(),
            dtype=self.dtype,
            probabilities=True,  # a mean of many values is far smaller than they are
            reference=self.in_float64,
        )

    def name(self) -> str:
        sizes = f"batch {self.batch}, heads {self.heads}/{self.kv_heads}, dim {self.dim}"
        return ", ".join([f"{self.dtype} {sizes}", *self.remarks()])

    def remarks(self) -> list[str]:
        applying = {
            f"length {self.length}": True,
            f"{self.tokens} tokens": self.tokens > 1,
            f"window {self.window}": self.window is not None,
            "mask": self.masked,
        }
        return [remark for remark, applies in applying.items() if applies]

    def lengths(self) -> list[int]:
        return [self.length] * self.batch

    def hides_keys(self) -> bool:
        """Whether PyTorch needs a mask."""
        return self.masked or self.tokens > 1 or min(self.lengths()) < self.length

    def cache_item_bytes(self) -> int:
        return DTYPES[self.dtype].size

    def least_bytes(self) -> int:
        keys = sum(min(length, self.window or length) for length in self.lengths())
        queries = self.batch * self.tokens * self.heads * DTYPES[self.dtype].size
        return 2 * self.dim * (keys * self.kv_heads * self.cache_item_bytes() + queries)

    def make_cache(self, make: Framework) -> Any:
        return make.normal((self.batch, self.kv_heads, self.length, self.dim), self.dtype)

    def make_operands(self, make: Framework) -> Operands:
        q = make.normal((self.batch, self.heads, self.tokens, self.dim), self.dtype)
        lengths = np.array(self.lengths(), np.int32)
        operands = (q, self.make_cache(make), self.make_cache(make), make.upload(lengths))
        if not self.hides_keys():
            return operands
        drawn = np.random.default_rng(SEED).random((self.batch, 1, 1, self.length))
        keep = drawn < (KEPT_SHARE if self.masked else 1)
        last_seen = lengths[:, None, None, None] - np.arange(self.tokens, 0, -1)[:, None]
        seen = keep & (np.arange(self.length) <= last_seen)
        if self.tokens > 1:
            seen = np.tile(seen, (self.heads // self.kv_heads, 1))
        return *operands, make.upload(keep), make.upload(np.where(seen, 0, -inf), self.dtype)

    def row_in_float64(self, xp: Any, cache: Any, row: int, extras: Operands) -> Any:
        """[G,L,D]"""
        return xp.asarray(cache[row], dtype=xp.float64)

    def in_float64(self, xp: Any, q: Any, k: Any, v: Any, _: Any, *extras: Any) -> Any:
        """A row at a time: whole caches of float64 would not fit."""
        rows = []
        for row, length in enumerate(self.lengths()):
            keys, values = (self.row_in_float64(xp, cache, row, extras) for cache in (k, v))
            queries = xp.asarray(q[row], dtype=xp.float64).reshape(self.kv_heads, -1, self.dim)
            scores = queries @ keys.swapaxes(1, 2) * self.dim**-0.5
            for token in range(self.tokens):
                end = length - self.tokens + token + 1
                scores[:, token :: self.tokens, end:] = -inf
                scores[:, token :: self.tokens, : max(end - (self.window or end), 0)] = -inf
            if self.masked:
                scores[:, :, ~extras[0][row, 0, 0]] = -inf
            rows.append(_weighted_mean(xp, scores, values).reshape(q.shape[1:]))
        return xp.stack(rows).swapaxes(1, 2)

    def by_warpfuse(self, wf: Any, q: Any, k: Any, v: Any, lengths: Any, *masks: Any) -> Any:
        mask = masks[0] if self.masked else None
        return wf.decode_attention(q.swapaxes(1, 2), k, v, lengths, mask=mask, window=self.window)

    def by_sdpa(
        self, attend: Callable[..., Any], torch: Any, q: Any, k: Any, v: Any, _: Any, *masks: Any
    ) -> Any:
        hidden = masks[1:2]
        if self.window is not None:
            k, v = k[:, :, -self.window :], v[:, :, -self.window :]
            hidden = tuple(mask[..., -self.window :] for mask in hidden)
        return attend(torch, q, k, v, *hidden).swapaxes(1, 2)

    def by_numpy(self, xp: Any, q: Any, k: Any, v: Any, _: Any) -> Any:
        scores = (q * self.dim**-0.5).reshape(*k.shape[:2], -1, self.dim) @ k.swapaxes(2, 3)
        return _weighted_mean(xp, scores, v).reshape(q.shape).swapaxes(1, 2)

    def sdpa_spellings(self, device: str) -> dict[str, Callable[..., Any]]:
        shared_heads = self.heads != self.kv_heads
        found = sdpa.spellings(
            device, self.dtype, shared_heads=shared_heads, masked=self.hides_keys()
        )
        if device == "cuda" and self.tokens > 1:
            found["flash, causal"] = partial(sdpa.on_back_end, "flash", sdpa.lower_right)
        return found

    def peers(self, device: str) -> dict[str, Spellings]:
        ways = self.sdpa_spellings(device)
        peers: dict[str, Spellings] = {
            TORCH: {name: partial(self.by_sdpa, attend) for name, attend in ways.items()}
        }
        if not self.hides_keys() and self.window is None:
            peers[NUMPY] = {"matmul, softmax": self.by_numpy}
        return peers


def _weighted_mean(xp: Any, scores: Any, values: Any) -> Any:
    weights = xp.exp(scores - xp.amax(scores, -1)[..., None])
    return weights @ values / weights.sum(-1)[..., None]
