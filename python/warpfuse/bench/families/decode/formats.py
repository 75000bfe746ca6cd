"""The same attention over caches that are stored in other ways. warpfuse is its own peer here."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from warpfuse.bench.case import Operands, Spellings
from warpfuse.bench.families.decode.attention import Attention
from warpfuse.bench.frameworks import SEED, Framework

PAGE_SIZE = 16
CACHE_SCALE = 1 / 32  # int8 then spans four standard deviations


class Contiguous(Attention):
    def label(self) -> str:
        return "contiguous"

    def remarks(self) -> list[str]:
        return [*super().remarks(), self.label()]

    def peers(self, device: str) -> dict[str, Spellings]:
        return {}


class SlotsFirst(Contiguous):
    def label(self) -> str:
        return "[B,L,G,D]"

    def make_cache(self, make: Framework) -> Any:
        shape = (self.batch, self.length, self.kv_heads, self.dim)
        return make.normal(shape, self.dtype).swapaxes(1, 2)


class Paged(Contiguous):
    """The last operand is the page table."""

    def label(self) -> str:
        return f"pages of {PAGE_SIZE}"

    @property
    def pages(self) -> int:
        return self.batch * self.length // PAGE_SIZE

    def make_cache(self, make: Framework) -> Any:
        return make.normal((self.pages, self.kv_heads, PAGE_SIZE, self.dim), self.dtype)

    def make_operands(self, make: Framework) -> Operands:
        shuffled = np.random.default_rng(SEED).permutation(self.pages).astype(np.int32)
        return *super().make_operands(make), make.upload(shuffled.reshape(self.batch, -1))

    def row_in_float64(self, xp: Any, cache: Any, row: int, extras: Operands) -> Any:
        pages = xp.asarray(cache[extras[-1][row]], dtype=xp.float64)
        return pages.swapaxes(0, 1).reshape(self.kv_heads, self.length, self.dim)

    def by_warpfuse(self, wf: Any, q: Any, k: Any, v: Any, lengths: Any, *extras: Any) -> Any:
        return wf.decode_attention(q.swapaxes(1, 2), k, v, lengths, page_table=extras[-1])


@dataclass(frozen=True)
class Quantised(Contiguous):
    """Made by PyTorch alone, as q is bf16."""

    integers: bool = False

    def label(self) -> str:
        return "int8 cache" if self.integers else "fp8 cache"

    def cache_item_bytes(self) -> int:
        return 1

    def make_cache(self, make: Framework) -> Any:
        codes = super().make_cache(make).div_(CACHE_SCALE)
        if self.integers:
            return codes.round_().clamp_(-128, 127).to(make.module.int8)
        return codes.to(make.module.float8_e4m3fn)

    def row_in_float64(self, xp: Any, cache: Any, row: int, extras: Operands) -> Any:
        return super().row_in_float64(xp, cache, row, extras) * CACHE_SCALE

    def by_warpfuse(self, wf: Any, q: Any, k: Any, v: Any, lengths: Any, *extras: Any) -> Any:
        scales = {"k_scale": CACHE_SCALE, "v_scale": CACHE_SCALE}
        return wf.decode_attention(q.swapaxes(1, 2), k, v, lengths, **scales)
