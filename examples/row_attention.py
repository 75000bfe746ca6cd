"""Train AlphaFold's gated row attention with pair bias, with warpfuse's softmax, in PyTorch.

    python examples/row_attention.py
    python examples/row_attention.py --residues 301 --sequences 128 --bfloat16    # for a GPU

Within each sequence of an alignment (MSA), every residue attends to the others. Features of each
pair of residues add a bias to the scores, the same for all sequences, and a mask hides the gaps.

The data is synthetic: each residue must fetch the features of a partner that only the pair features
reveal. So the loss falls only if gradients reach the bias.
"""

import argparse
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from common.inputs import positive
from torch import Tensor, nn

import warpfuse as wf

MSA_CHANNELS, PAIR_CHANNELS = 32, 16
HEADS, HEAD_CHANNELS = 4, 16
GAP_SHARE = 0.1
PARTNER_SIGNAL = 2.0  # in standard deviations of the pair features' noise
LEARNING_RATE = 0.02


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, bias: Tensor) -> Tensor:
    """q, k and v are [n, heads, s, channels], mask is [n, 1, 1, s] and bias [heads, s, s]."""
    return wf.softmax(q @ k.mT, mask=mask, bias=bias, scale=q.shape[-1] ** -0.5) @ v


class GatedRowAttention(nn.Module):  # type: ignore[misc]
    """Algorithm 7 of AlphaFold 2 (Jumper et al., 2021)."""

    def __init__(self) -> None:
        super().__init__()
        width = HEADS * HEAD_CHANNELS
        self.msa_norm = nn.LayerNorm(MSA_CHANNELS)
        self.pair_norm = nn.LayerNorm(PAIR_CHANNELS, bias=False)  # softmax ignores an offset
        self.to_qkv = nn.Linear(MSA_CHANNELS, 3 * width, bias=False)
        self.to_bias = nn.Linear(PAIR_CHANNELS, HEADS, bias=False)
        self.to_gate = nn.Linear(MSA_CHANNELS, width)
        self.to_output = nn.Linear(width, MSA_CHANNELS)

    def forward(self, msa: Tensor, pair: Tensor, mask: Tensor) -> Tensor:
        """msa is [n, s, channels], pair is [s, s, channels], and mask [n, s] is False at gaps."""
        msa = self.msa_norm(msa)
        q, k, v = self.to_qkv(msa).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        bias = self.to_bias(self.pair_norm(pair)).permute(2, 0, 1)
        attended = attend(q, k, v, mask[:, None, None, :], bias).transpose(1, 2).flatten(2)
        return self.to_output(self.to_gate(msa).sigmoid() * attended)


class Batch(NamedTuple):
    msa: Tensor
    pair: Tensor
    mask: Tensor
    partners: Tensor  # for each residue, the one whose features it should give


def make_batch(sequences: int, residues: int, device: str) -> Batch:
    partners = torch.randperm(residues, device=device)
    pair = torch.randn(residues, residues, PAIR_CHANNELS, device=device)
    pair[torch.arange(residues, device=device), partners, : PAIR_CHANNELS // 2] += PARTNER_SIGNAL
    mask = torch.rand(sequences, residues, device=device) > GAP_SHARE
    mask[0] = True  # the protein itself, to which the others are aligned
    return Batch(
        torch.randn(sequences, residues, MSA_CHANNELS, device=device), pair, mask, partners
    )


def loss_of(layer: nn.Module, batch: Batch) -> Tensor:
    """The mean squared error where neither a residue nor its partner is a gap."""
    msa, pair, mask, partners = batch
    errors = (layer(msa, pair, mask) - msa[:, partners]).square().mean(-1)
    counted = mask & mask[:, partners]
    return (errors * counted).sum() / counted.sum()


def train(layer: nn.Module, batches: Iterable[Batch], *, bfloat16: bool = False) -> Iterator[float]:
    """Takes a step for each batch, and yields its loss."""
    optimizer = torch.optim.Adam(layer.parameters(), LEARNING_RATE)
    for batch in batches:
        optimizer.zero_grad()
        with torch.autocast(batch.msa.device.type, torch.bfloat16, enabled=bfloat16):
            loss = loss_of(layer, batch)
        loss.backward()
        optimizer.step()
        yield loss.item()


def why_not_on_the_gpu() -> str | None:
    if not wf.cuda_available():
        return f"CUDA is off: {wf.info().cuda_off_reason}"
    return None if torch.cuda.is_available() else "this PyTorch cannot use CUDA"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--device", choices=("cpu", "cuda"), help="default: the best one present")
    add("--steps", type=positive, default=60, help="default: %(default)s")
    add("--sequences", type=positive, default=16, help="default: %(default)s")
    add("--residues", type=positive, default=45, help="default: %(default)s")
    add("--bfloat16", action="store_true", help="mixed precision, by torch.autocast")
    args = parser.parse_args(arguments)
    obstacle = None if args.device == "cpu" else why_not_on_the_gpu()
    if obstacle and args.device == "cuda":
        parser.error(f"--device cuda, but {obstacle}")
    device = args.device or ("cpu" if obstacle else "cuda")

    torch.manual_seed(0)
    layer = GatedRowAttention().to(device)
    batches = (make_batch(args.sequences, args.residues, device) for _ in range(args.steps))
    print(f"Training on {device}, with scores {[args.sequences, HEADS, *[args.residues] * 2]}.")
    if obstacle:
        print(f"Not on the GPU: {obstacle}")
    for step, loss in enumerate(train(layer, batches, bfloat16=args.bfloat16), 1):
        if step in (1, args.steps) or step % 10 == 0:
            print(f"step {step:4}  loss {loss:.4f}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
