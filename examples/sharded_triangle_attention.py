"""Triangle attention and its gradients, with the pair representation's rows spread over ranks.

    torchrun --nproc-per-node 2 examples/sharded_triangle_attention.py --residues 96

Each rank attends within its own rows. All rows share the bias, so its gradient is the one sum that
crosses ranks.
"""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from common.inputs import positive
from common.ranks import described, joined, parser_for, say, verdict
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode

from warpfuse.compat.evoformer import triangle_attention

HEADS, HEAD_SIZE = 4, 32
NAMES = ("out", "q's gradient", "k's gradient", "v's gradient", "bias's gradient")


def step(grad: Any, mask: Any, *trained: Any) -> list[Any]:
    """The same code serves plain tensors and DTensors."""
    q, k, v, bias = (x.detach().requires_grad_() for x in trained)
    out = triangle_attention(q, k, v, bias, mask)
    return [out.detach(), *torch.autograd.grad(out, (q, k, v, bias), grad)]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = parser_for(__doc__)
    parser.add_argument("--residues", type=positive, default=64, help="(%(default)s)")
    args = parser.parse_args(arguments)
    n = args.residues

    with joined(parser, args.device) as mesh:
        torch.manual_seed(0)  # every rank draws the same, and keeps its own part
        grad, q, k, v = torch.randn(4, 1, n, HEADS, n, HEAD_SIZE).to(mesh.device_type)
        bias = torch.randn(1, 1, HEADS, n, n).to(mesh.device_type)
        mask = (torch.rand(1, n, 1, 1, n) < 0.9).to(mesh.device_type)

        rows = [
            distribute_tensor(x, mesh, [Shard(1)], src_data_rank=None)
            for x in (grad, mask, q, k, v)
        ]
        shared = distribute_tensor(bias, mesh, [Replicate()], src_data_rank=None)
        with CommDebugMode() as communication:
            found = step(*rows, shared)
            found[-1] = found[-1].redistribute(placements=[Replicate()])

        say(f"{n} rows on {described(mesh)}.")
        say(f"The first rank has {tuple(found[0].to_local().shape)} of out's {tuple(q.shape)}.")
        counts = [f"{count} {op.__name__}" for op, count in communication.get_comm_counts().items()]
        say(f"Collectives, forward and backward: {', '.join(counts) or 'none'}.")
        pairs = zip((x.full_tensor() for x in found), step(grad, mask, q, k, v, bias), strict=True)
        return verdict(dict(zip(NAMES, pairs, strict=True)), tolerance=1e-4)


if __name__ == "__main__":
    sys.exit(main())
