"""Heat spreading over a grid, by a sparse matrix whose rows are spread over ranks.

    torchrun --nproc-per-node 2 examples/sharded_sparse_product.py --side 256 --steps 50

Each rank builds and plans only its own rows, as an ordinary matrix. A step gathers the
temperatures, and gives those of the rank's own cells. The matrix never moves.
"""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from common.inputs import positive
from common.ranks import described, joined, parser_for, say, verdict
from torch.distributed.tensor import DTensor, Shard, distribute_tensor

import warpfuse as wf


def diffusion(cells: Any, side: int) -> wf.sparse.Matrix:
    """The rows for these cells. Each becomes the mean of itself and its four neighbours."""
    y, x = cells // side, cells % side
    steps = ((0, 0), (0, 1), (0, -1), (1, 0), (-1, 0))
    # At an edge, a cell stands in for its neighbour, so no heat is lost: duplicates add.
    places = [(y + dy).clamp(0, side - 1) * side + (x + dx).clamp(0, side - 1) for dy, dx in steps]
    indices = torch.stack(places, dim=1).flatten()
    indptr = torch.arange(len(cells) + 1, device=cells.device) * len(steps)
    data = torch.full(indices.shape, 1 / len(steps), device=cells.device)
    return wf.sparse.csr(data, indices, indptr, (len(cells), side * side))


def product(own_rows: wf.sparse.Matrix, x: Any) -> Any:
    """`A @ x` for a square A, whose rows are sharded as x's and the result's are."""
    return DTensor.from_local(
        own_rows @ x.full_tensor(), x.device_mesh, x.placements, shape=x.shape, stride=x.stride()
    )


def main(arguments: Sequence[str] | None = None) -> int:
    parser = parser_for(__doc__)
    parser.add_argument("--side", type=positive, default=128, help="of the grid (%(default)s)")
    parser.add_argument("--steps", type=positive, default=20, help="(%(default)s)")
    args = parser.parse_args(arguments)

    with joined(parser, args.device) as mesh:
        cells = torch.arange(args.side**2, device=mesh.device_type)
        expected = (
            cells == args.side // 2 * (args.side + 1)
        ).float()  # one hot cell, in the middle
        own_cells, heat = (
            distribute_tensor(x, mesh, [Shard(0)], src_data_rank=None) for x in (cells, expected)
        )
        own_rows, whole = diffusion(own_cells.to_local(), args.side), diffusion(cells, args.side)
        for _ in range(args.steps):
            heat, expected = product(own_rows, heat), whole @ expected

        total, peak = wf.sum(heat).full_tensor(), wf.max(heat).full_tensor()
        say(f"{len(cells)} rows on {described(mesh)}.")
        say(f"The first rank has {own_rows.nnz} of {whole.nnz} entries.")
        say(f"After {args.steps} steps the heat adds up to {total:.4f}, and peaks at {peak:.4f}.")
        return verdict({"temperatures": (heat.full_tensor(), expected)}, tolerance=1e-4)


if __name__ == "__main__":
    sys.exit(main())
