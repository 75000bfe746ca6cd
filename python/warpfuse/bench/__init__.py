"""`warpfuse bench`: times the operators beside their peers and the machine's own ceilings.

Importing this package loads no framework; the work starts in `run`.
"""

import argparse
import sys
from pathlib import Path

from warpfuse.bench import families
from warpfuse.bench.case import PEERS, BenchError

__all__ = ["add_arguments", "run"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's options."""
    add = parser.add_argument
    add(
        "family",
        nargs="?",
        metavar="FAMILY",
        type=_family_names,
        help=f"comma-separated, of {', '.join(families.names())}; or {families.ALL} (the default)",
    )
    add(
        "files",
        nargs="*",
        metavar="FILE",
        type=Path,
        help="for sparse: Matrix Market files (.mtx, .mtx.gz, .mtx.bz2) to time as well",
    )
    add("--only-files", action="store_true", help="time the files, and no built-in case")
    add("--device", choices=("cpu", "cuda"), help="where to run (default: the best one present)")
    add("--quick", action="store_true", help="a few cases in a few seconds; no peer that compiles")
    add(
        "--group",
        metavar="NAME",
        action="append",
        help="only this group of cases, such as headline, sizes or 'in cache'; may be repeated",
    )
    add(
        "--filter",
        metavar="TEXT",
        action="append",
        help="only the cases whose name contains TEXT; may be repeated, to add more",
    )
    add(
        "--peers",
        metavar="LIST",
        type=_peer_names,
        help=f"comma-separated, of {', '.join(PEERS)}; or none (default: those installed "
        "that suit the family, and torch.compile only on a GPU)",
    )
    add("--threads", metavar="N", type=_thread_count, help="CPU threads, the same for everyone")
    add(
        "--output",
        metavar="DIR",
        type=Path,
        default=Path("warpfuse-bench"),
        help="where the results go (default: %(default)s)",
    )
    add(
        "--report",
        metavar="JSON",
        nargs="+",
        type=Path,
        help="measure nothing: write performance.md, its pages and charts from these saved runs",
    )
    add(
        "--readme",
        metavar="FILE",
        type=Path,
        help="with --report: also renew the table between this file's `warpfuse bench` comments",
    )


def run(args: argparse.Namespace) -> int:
    """Returns 0; 1 if warpfuse was wrong or a family stopped; 2 if the request cannot be met."""
    from warpfuse.bench.report import write_report
    from warpfuse.bench.runner import run_benchmark

    try:
        if args.report:
            write_report(args.report, args.output, args.readme)
            return 0
        if args.readme:
            raise BenchError("--readme needs --report")
        return 0 if run_benchmark(args) else 1
    except BenchError as error:
        print(f"warpfuse bench: {error}", file=sys.stderr)
        return 2


def _family_names(text: str) -> str:
    for name in () if text == families.ALL else text.split(","):
        if name not in families.names():
            raise argparse.ArgumentTypeError(
                f"invalid choice: {name!r} (choose from {', '.join(families.names())}, "
                f"or {families.ALL})"
            )
    return text


def _peer_names(text: str) -> tuple[str, ...]:
    if text == "none":
        return ()
    names = tuple(name.strip() for name in text.split(","))
    for name in names:
        if name not in PEERS:
            raise argparse.ArgumentTypeError(
                f"unknown peer {name!r}: choose from {', '.join(PEERS)}, or none"
            )
    return names


def _thread_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive whole number, got {text!r}")
    return int(text)
