"""Rows of very different lengths in one cache, as a server has them."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from warpfuse.bench.case import TORCH, Operands, Spellings
from warpfuse.bench.families.decode.attention import Attention
from warpfuse.bench.frameworks import SEED, Framework

SHORTEST = 16


@dataclass(frozen=True)
class Ragged(Attention):
    """Three more operands describe each KV head of each row as a sequence of its own."""

    spread: Literal["even", "log"] = "even"

    def remarks(self) -> list[str]:
        return [f"lengths {SHORTEST} to {self.length}", f"{self.spread} spread"]

    def lengths(self) -> list[int]:
        ends = (SHORTEST, self.length, self.batch)
        ordered = np.linspace(*ends) if self.spread == "even" else np.geomspace(*ends)
        return [round(length) for length in np.random.default_rng(SEED).permutation(ordered)]

    def make_operands(self, make: Framework) -> Operands:
        starts = np.arange(self.batch * self.kv_heads + 1, dtype=np.int32)
        used = np.array(self.lengths(), np.int32).repeat(self.kv_heads)
        sequences = (starts * self.queries_per_kv_head, starts * self.length, used)
        return *super().make_operands(make), *map(make.upload, sequences)

    def by_varlen(self, torch: Any, q: Any, k: Any, v: Any, *others: Any) -> Any:
        """The operator behind `varlen_attn`, which unlike it reads padded rows where they lie."""
        query_starts, key_starts, used = others[-3:]
        out, *_ = torch.ops.aten._flash_attention_forward(
            *(each.view(-1, 1, self.dim) for each in (q, k, v)),
            cum_seq_q=query_starts,
            cum_seq_k=key_starts,
            max_q=self.queries_per_kv_head,
            max_k=self.length,
            dropout_p=0.0,
            is_causal=False,
            return_debug_mask=False,
            seqused_k=used,
        )
        return out.view(q.shape).swapaxes(1, 2)

    def peers(self, device: str) -> dict[str, Spellings]:
        varlen = {"variable-length flash": self.by_varlen} if device == "cuda" else {}
        return {TORCH: {**super().peers(device)[TORCH], **varlen}}
