"""The `warpfuse` command."""

import argparse
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

import warpfuse as wf
from warpfuse import bench

_FRAMEWORKS = ("numpy", "torch", "jax", "cupy")


def _installed_frameworks() -> str:
    # CuPy is published as cupy-cuda13x and the like.
    found = {
        f"{name} {package.version}"
        for package in metadata.distributions()
        if (name := (package.name or "").lower()) in _FRAMEWORKS or name.startswith("cupy-")
    }
    return ", ".join(sorted(found))


def _print_info(_: argparse.Namespace) -> int:
    info = wf.info()
    built_for = f" (built for {info.cuda_architectures})" if info.cuda_architectures else ""
    print(f"warpfuse    {info.version}")
    print(f"CPU         on: {info.simd_target}, {info.threads} threads")
    print(
        f"CUDA        {f'off: {info.cuda_off_reason}' if info.cuda_off_reason else 'on'}{built_for}"
    )
    for index, card in enumerate(info.cards):
        major, minor = card.capability
        print(
            f"cuda:{index:<6} {card.name}, compute capability {major}.{minor}, "
            f"{card.memory_bytes / 2**30:.0f} GiB, {card.multiprocessors} multiprocessors, "
            f"{card.kernels} kernels"
        )
    print(f"frameworks  {_installed_frameworks()}")
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    summary = (wf.__doc__ or "").partition("\n")[0]
    parser = argparse.ArgumentParser(prog="warpfuse", description=summary)
    parser.add_argument("--version", action="version", version=f"warpfuse {wf.__version__}")
    commands = parser.add_subparsers(required=True, metavar="{info,bench}")
    commands.add_parser("info", help="show the back ends and devices").set_defaults(run=_print_info)
    bench_parser = commands.add_parser("bench", help="time the operators beside their peers")
    bench_parser.set_defaults(run=bench.run)
    bench.add_arguments(bench_parser)

    parsed, left_over = parser.parse_known_args(arguments)
    # Before Python 3.12.7, argparse finds no place for a file that follows an option.
    if left_over and "files" in parsed and not any(word.startswith("-") for word in left_over):
        parsed.files = [*parsed.files, *map(Path, left_over)]
    elif left_over:
        parser.error(f"unrecognized arguments: {' '.join(left_over)}")
    try:
        wf.info()  # reads the WARPFUSE_ settings
    except ValueError as error:
        parser.exit(2, f"warpfuse: {error}\n")
    status: int = parsed.run(parsed)
    return status
