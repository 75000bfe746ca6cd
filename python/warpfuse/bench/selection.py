"""What a command asks for: each family's cases, and who takes part in them."""

import argparse
import dataclasses
import functools
import shlex
from collections.abc import Sequence

from warpfuse.bench import families
from warpfuse.bench.case import TORCH, BenchError, Family
from warpfuse.bench.frameworks import Framework
from warpfuse.bench.lineup import Lineup, choose_peers, choose_primary, make_lineup


class Selection:
    """One family's part of a command."""

    def __init__(self, name: str, args: argparse.Namespace) -> None:
        self.name = name
        self.offered = _with_files(families.load(name), args)
        self.primary, self._notes = choose_primary(args.device, self.offered.preferred_framework)
        self.family = _cut_down(self.offered, args, self.primary)
        # A peer that is named takes part even if it has none of the chosen cases.
        written_for = self.family if args.peers is None else self.offered
        self.peers = choose_peers(written_for, self.primary, args.peers, quick=args.quick)

    @functools.cached_property
    def lineup(self) -> Lineup:
        """Imports the peers, some of which take seconds and claim memory on the GPU."""
        return make_lineup(self.primary, self.peers, self._notes)


def select(args: argparse.Namespace) -> list[Selection]:
    """The families that have a case to run. Raises BenchError if something asked for is absent."""
    _refuse_stray_files(args)
    selections = [Selection(name, args) for name in _family_names(args)]
    _refuse_absent_peers(args, selections)
    _refuse_absent_groups(args, selections)
    if not any(each.family.groups for each in selections):
        raise BenchError(f"no case on {selections[0].primary.device} matches `{command(args)}`")
    return [each for each in selections if each.family.groups]


def command(args: argparse.Namespace) -> str:
    """The command that repeats a run, wherever its files go."""
    names = _family_names(args)
    peers = None if args.peers is None else ",".join(args.peers) or "none"
    options = {key: getattr(args, key) for key in ("device", "group", "filter", "threads")}
    words = [
        "warpfuse",
        "bench",
        families.ALL if names == families.names() and len(names) > 1 else ",".join(names),
        *(path.name for path in args.files),
        *(["--only-files"] if args.only_files else []),
        *(["--quick"] if args.quick else []),
    ]
    for key, value in (options | {"peers": peers}).items():
        for each in value if isinstance(value, list) else [value]:
            if each is not None:
                words += [f"--{key}", str(each)]
    return shlex.join(words)


def _family_names(args: argparse.Namespace) -> list[str]:
    if args.family in (None, families.ALL):
        return families.names()
    return list(dict.fromkeys(args.family.split(",")))


def _with_files(family: Family, args: argparse.Namespace) -> Family:
    if args.files and family.groups_for_files is not None:
        groups = family.groups_for_files(args.files, args.only_files)
    else:
        groups = () if args.only_files else family.groups
    host_case = None if args.only_files else family.host_case
    return dataclasses.replace(family, groups=groups, host_case=host_case)


def _is_among(name: str, names: Sequence[str]) -> bool:
    return name.casefold() in map(str.casefold, names)


def _cut_down(family: Family, args: argparse.Namespace, primary: Framework) -> Family:
    groups = []
    for group in family.groups:
        quick_cases = [case for case in group.quick_cases if primary.supports(case.dtype)]
        offered = quick_cases if args.quick else group.cases
        cases = [case for case in offered if any(text in case.name for text in args.filter or [""])]
        runs_here = group.device == primary.device and group.framework in (None, primary.name)
        if cases and runs_here and _is_among(group.name, args.group or [group.name]):
            groups.append(dataclasses.replace(group, cases=cases))
    with_host = primary.device == "cuda" and primary.name == TORCH
    return dataclasses.replace(
        family, groups=groups, host_case=family.host_case if with_host else None
    )


def _refuse_stray_files(args: argparse.Namespace) -> None:
    if args.only_files and not args.files:
        raise BenchError("--only-files needs a file: warpfuse bench sparse FILE...")
    if args.files and not any(families.load(name).groups_for_files for name in _family_names(args)):
        raise BenchError(
            f"{args.family} takes no files, but got {args.files[0]}: only sparse takes files, "
            "and several families are joined by commas"
        )


def _refuse_absent_peers(args: argparse.Namespace, selections: Sequence[Selection]) -> None:
    for peer in args.peers or ():
        if not any(peer in each.lineup.peers for each in selections):
            device = selections[0].primary.device
            notes = dict.fromkeys(note for each in selections for note in each.lineup.notes)
            complaint = (
                f"--peers: {peer} is not installed, or takes no part in this run on {device}"
            )
            raise BenchError(". ".join([complaint, *notes]))


def _refuse_absent_groups(args: argparse.Namespace, selections: Sequence[Selection]) -> None:
    device = selections[0].primary.device
    groups = (group for each in selections for group in each.offered.groups)
    names = [group.name for group in groups if group.device == device]
    for name in args.group or ():
        if not _is_among(name, names):
            known = ", ".join(map(repr, dict.fromkeys(names)))
            raise BenchError(f"no group {name!r} on {device}: choose from {known}")
