"""Decode over a KV cache that is too long for one device, with its slots spread over ranks.

    torchrun --nproc-per-node 2 examples/sharded_decode.py --slots 4096 --steps 16

Each rank attends to its own slots, and merge_attention joins the parts. Only those parts cross
ranks: for each head, one vector and one number.
"""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from common.inputs import positive
from common.ranks import described, joined, parser_for, say, verdict
from torch.distributed.tensor import DTensor, Shard

import warpfuse as wf

HEADS, KV_HEADS, HEAD_SIZE = 8, 2, 64


def attend_to_shard(
    q: Any, k: Any, v: Any, caches: Any, lengths: Any, first_slot: int, rotary: Any
) -> tuple[Any, Any]:
    """This rank's `(out, lse)`. `lengths` counts the tokens on all ranks.

    A negative length skips its row, and gives an lse of -inf, which adds nothing to a merge. So
    every choice is made on the device.
    """
    k_cache, v_cache = caches
    slots = k_cache.shape[2]
    own = lengths - first_slot
    is_full = own >= slots
    # A row whose next slot is here appends, and a row that has not come this far is skipped.
    appended = wf.decode_attention(
        q, k_cache, v_cache, own.masked_fill(is_full, -1), k=k, v=v, rotary=rotary,
        position_offset=first_slot, return_lse=True,
    )  # fmt: skip
    # A row that has gone past only reads. Its query counts as the last slot's, unless it is moved.
    passed = wf.decode_attention(
        q, k_cache, v_cache, torch.where(is_full, slots, -1), rotary=rotary,
        position_offset=lengths - (slots - 1), return_lse=True,
    )  # fmt: skip
    return torch.stack([appended[0], passed[0]]), torch.stack([appended[1], passed[1]])


def main(arguments: Sequence[str] | None = None) -> int:
    parser = parser_for(__doc__)
    parser.add_argument("--slots", type=positive, default=1024, help="on each rank (%(default)s)")
    parser.add_argument("--steps", type=positive, default=8, help="(%(default)s)")
    args = parser.parse_args(arguments)
    if args.steps > args.slots:
        parser.error(f"--steps {args.steps} would not fit in --slots {args.slots}")

    with joined(parser, args.device) as mesh:
        device, total = mesh.device_type, args.slots * mesh.size()
        first_slot = args.slots * mesh.get_local_rank()
        mine = slice(first_slot, first_slot + args.slots)
        # An empty row, one that crosses to the second rank, and one that ends in the last slot.
        starts = [0, min(args.slots - args.steps // 2, total - args.steps), total - args.steps]
        lengths = torch.tensor(starts, device=device)
        angles = torch.outer(
            torch.arange(total), 1e4 ** -(torch.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)
        )
        rotary = angles.cos().to(device), angles.sin().to(device)

        torch.manual_seed(0)  # every rank draws the same; the whole cache is only for the check
        whole = torch.randn(2, len(starts), KV_HEADS, total, HEAD_SIZE).to(device)
        caches = whole[..., mine, :].clone()
        found, expected = [], []
        for _ in range(args.steps):
            q = torch.randn(len(starts), HEADS, HEAD_SIZE).to(device)
            k, v = torch.randn(2, len(starts), KV_HEADS, HEAD_SIZE).to(device)
            parts = attend_to_shard(q, k, v, caches, lengths, first_slot, rotary)
            out, _ = wf.merge_attention(*(DTensor.from_local(x, mesh, [Shard(0)]) for x in parts))
            found.append(out.full_tensor())
            expected.append(
                wf.decode_attention(q, whole[0], whole[1], lengths, k=k, v=v, rotary=rotary)
            )
            lengths += 1

        say(f"{total} slots on {described(mesh)}.")
        say(f"In {args.steps} steps, rows of {starts} tokens grew to {lengths.tolist()}.")
        sent = sum(part.nbytes for part in parts)
        say(f"A rank holds {caches.nbytes:,} bytes of cache, and sends {sent:,} a step.")
        outs = torch.stack(found), torch.stack(expected)
        return verdict({"out": outs, "caches": (caches, whole[..., mine, :])}, tolerance=1e-4)


if __name__ == "__main__":
    sys.exit(main())
