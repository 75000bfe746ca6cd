"""The processes that torchrun starts: one for each GPU, or any number on CPUs."""

import argparse
import contextlib
import os
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

import warpfuse as wf


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--device", choices=("cpu", "cuda"), help="by default cuda, if each rank can have a GPU"
    )
    return parser


@contextlib.contextmanager
def joined(parser: argparse.ArgumentParser, device: str | None) -> Iterator[Any]:
    """A mesh of all ranks. Without torchrun there is one."""
    if dist.is_initialized():
        yield DeviceMesh.from_group(dist.group.WORLD, device or "cpu")
        return
    ranks_here = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    gpus = torch.cuda.device_count() if wf.cuda_available() else 0
    device = device or ("cuda" if gpus >= ranks_here else "cpu")
    if device == "cuda":
        if gpus < ranks_here:
            parser.error(f"--device cuda needs a GPU for each of {ranks_here} ranks; found {gpus}")
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    alone = {} if "RANK" in os.environ else {"store": dist.HashStore(), "rank": 0, "world_size": 1}
    dist.init_process_group("nccl" if device == "cuda" else "gloo", **alone)
    try:
        yield DeviceMesh.from_group(dist.group.WORLD, device)
    finally:
        dist.destroy_process_group()


def described(mesh: Any) -> str:
    return f"{mesh.size()} {'rank' if mesh.size() == 1 else 'ranks'} ({mesh.device_type})"


def say(text: str) -> None:
    if dist.get_rank() == 0:
        print(text, flush=True)


def verdict(pairs: dict[str, tuple[Any, Any]], tolerance: float) -> int:
    """Compares each array with one device's, on every rank, and gives the exit status."""
    errors = torch.stack(
        [
            (found.float() - expected.float()).abs().max() / expected.abs().max().clamp(min=1e-30)
            for found, expected in pairs.values()
        ]
    ).nan_to_num(torch.inf)
    dist.all_reduce(errors, dist.ReduceOp.MAX)
    say("Largest difference from one device, over the largest element:")
    for name, error in zip(pairs, errors.tolist(), strict=True):
        say(f"  {name:<16} {error:.1e}{'' if error <= tolerance else '  TOO LARGE'}")
    return int(errors.max() > tolerance)
