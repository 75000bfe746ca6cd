"""A run from start to end: choose the cases, measure, and save as it goes."""

import argparse
import contextlib
import dataclasses
import datetime
import shlex
from collections.abc import Callable, Sequence

import warpfuse as wf
from warpfuse.bench import families, tables
from warpfuse.bench.case import TORCH, WARPFUSE, BenchError, Case, Family, Group
from warpfuse.bench.ceilings import Probe, floor_microseconds, probes
from warpfuse.bench.chart import NO_MATPLOTLIB, draw_chart
from warpfuse.bench.frameworks import Library, Torch
from warpfuse.bench.lineup import Lineup, choose_lineup, equal_terms
from warpfuse.bench.machine import describe_machine, describe_versions
from warpfuse.bench.measure import Bench, CannotMeasureError
from warpfuse.bench.peers import GUESTS, Jax
from warpfuse.bench.rehearsal import Trial, rehearse
from warpfuse.bench.results import (
    CaseResult,
    Ceiling,
    GroupResult,
    Run,
    make_folder,
    save,
)
from warpfuse.bench.terminal import Terminal

SWEEP_CASES_PER_SAVE = 50  # saving a long run takes as long as measuring one of them


def run_benchmark(args: argparse.Namespace) -> bool:
    """Returns whether every result of warpfuse was right."""
    names = [args.family] if args.family else families.names()
    offered = {name: _load_family(name, args) for name in names}
    lineups = {
        name: choose_lineup(family, args.device, args.peers, args.quick)
        for name, family in offered.items()
    }
    chosen = {name: _choose_cases(family, args, lineups[name]) for name, family in offered.items()}
    _refuse_what_is_absent(args, list(offered.values()), list(lineups.values()))
    if not any(family.groups for family in chosen.values()):
        device = next(iter(lineups.values())).device
        raise BenchError(f"no case on {device} matches `{_command(args.family, args)}`")
    make_folder(args.output)
    failures = []
    for name, family in chosen.items():
        if family.groups:
            with equal_terms(lineups[name], args.threads or wf.get_num_threads()):
                failures += _FamilyRun(name, args, lineups[name]).measure(family).failures
    return not failures


def _load_family(name: str, args: argparse.Namespace) -> Family:
    """With cases for the user's files, if there are any."""
    family = families.load(name)
    if not args.files:
        if args.only_files:
            raise BenchError("--only-files needs a file: warpfuse bench sparse FILE...")
        return family
    if family.groups_for_files is None:
        raise BenchError(
            f"{name} takes no files, but got {args.files[0]}: name one family; "
            "only sparse takes files"
        )
    return dataclasses.replace(
        family,
        groups=family.groups_for_files(args.files, args.only_files),
        host_case=None if args.only_files else family.host_case,
    )


def _is_among(name: str, names: Sequence[str]) -> bool:
    return name.casefold() in map(str.casefold, names)


def _choose_cases(family: Family, args: argparse.Namespace, lineup: Lineup) -> Family:
    """The family cut down to the cases asked for."""
    groups = []
    for group in family.groups:
        quick_cases = [case for case in group.quick_cases if lineup.primary.supports(case.dtype)]
        offered = quick_cases if args.quick else group.cases
        cases = [case for case in offered if any(text in case.name for text in args.filter or [""])]
        runs_here = group.device == lineup.device and group.framework in (None, lineup.primary.name)
        if cases and runs_here and _is_among(group.name, args.group or [group.name]):
            groups.append(dataclasses.replace(group, cases=cases))
    with_host = lineup.device == "cuda" and lineup.primary.name == TORCH
    return dataclasses.replace(
        family, groups=groups, host_case=family.host_case if with_host else None
    )


def _refuse_what_is_absent(
    args: argparse.Namespace, offered: Sequence[Family], lineups: Sequence[Lineup]
) -> None:
    """Raises BenchError if no family has a peer or a group that was asked for."""
    device = lineups[0].device
    for peer in args.peers or ():
        if not any(peer in lineup.peers for lineup in lineups):
            notes = dict.fromkeys(note for lineup in lineups for note in lineup.notes)
            complaint = (
                f"--peers: {peer} is not installed, or takes no part in this run on {device}"
            )
            raise BenchError(". ".join([complaint, *notes]))
    names = [group.name for family in offered for group in family.groups if group.device == device]
    for name in args.group or ():
        if not _is_among(name, names):
            known = ", ".join(map(repr, dict.fromkeys(names)))
            raise BenchError(f"no group {name!r} on {device}: choose from {known}")


def _command(family: str | None, args: argparse.Namespace) -> str:
    """The command that repeats a run, wherever its files go."""
    peers = None if args.peers is None else ",".join(args.peers) or "none"
    options = {key: getattr(args, key) for key in ("device", "group", "filter", "threads")}
    words = [
        "warpfuse",
        "bench",
        *([family] if family else []),
        *(path.name for path in args.files),
        *(["--only-files"] if args.only_files else []),
        *(["--quick"] if args.quick else []),
    ]
    for key, value in (options | {"peers": peers}).items():
        for each in value if isinstance(value, list) else [value]:
            if each is not None:
                words += [f"--{key}", str(each)]
    return shlex.join(words)


class _FamilyRun:
    def __init__(self, name: str, args: argparse.Namespace, lineup: Lineup) -> None:
        self._quick, self._lineup, self._terminal = args.quick, lineup, Terminal()
        self._run = Run(
            family=name,
            command=_command(name, args),
            date=datetime.date.today().isoformat(),
            machine=describe_machine(lineup.device),
            versions=describe_versions(lineup),
            peers=list(lineup.peers),
            notes=list(lineup.notes),
        )
        self._bench = Bench(lineup, self._run.machine)
        self._disasters: dict[tuple[str, str], str] = {}
        self._json = args.output / f"{self._run.stem}.json"

    def measure(self, family: Family) -> Run:
        run, terminal = self._run, self._terminal
        terminal.say(f"{tables.title(run)}; peers: {', '.join(run.peers) or 'none'}", "bold")
        for note in run.notes:
            terminal.say(note, "yellow")
        chosen = probes(family, run.machine, quick=self._quick)
        steps = len(chosen) + bool(family.host_case) + sum(len(g.cases) for g in family.groups)
        guests = [each for each in self._lineup.libraries.values() if isinstance(each, GUESTS)]
        ahead = family.rehearsed and bool(guests)
        with terminal.progress(steps + ahead) as announce, contextlib.ExitStack() as at_any_end:
            at_any_end.callback(save, run, self._json)

            def start_step(name: str) -> None:
                save(run, self._json)
                announce(name)

            for probe in chosen:
                start_step(f"ceiling: {probe.name}")
                self._measure_ceiling(probe)
            # Before torch.compile has started the processes that would share the host.
            if family.host_case is not None:
                start_step("host time")
                run.host_time = self._bench.measure_host_time(family.host_case)
                self._note_problems(run.host_time)
            if ahead:
                start_step("compiling the peers")
                self._compile_ahead(family, guests)
            for group in family.groups:
                self._measure_group(group, announce)
            run.complete = True
        terminal.show(run)
        chart = self._json.with_suffix(".png")
        drawn = draw_chart(run, chart)
        terminal.say(f"Wrote {self._json}" + (f" and {chart}" if drawn else f". {NO_MATPLOTLIB}"))
        return run

    def _measure_ceiling(self, probe: Probe) -> None:
        everyone = list(self._lineup.libraries)
        group = Group(probe.name, self._lineup.device, probe.cases, cached=probe.cached)
        reached = [
            Ceiling(probe.name, case.name, case.least_bytes, timing, case.operations)
            for case in probe.cases
            if (result := self._measure_case(case, everyone, group))
            for timing in result.timings
        ]
        if reached:
            self._run.ceilings.append(max(reached, key=lambda each: each.bytes_per_microsecond))

    def _compile_ahead(self, family: Family, guests: Sequence[Library]) -> None:
        def cases_of(peer: Library) -> list[Case]:
            groups = (group for group in family.groups if group.admits(peer.name))
            return [case for group in groups for case in group.cases if peer.name in case.spellings]

        self._lineup.release_memory()
        on_torch = [peer for peer in guests if isinstance(peer, Torch)]
        trials = [Trial(type(peer), case) for peer in on_torch for case in cases_of(peer)]
        self._disasters = rehearse(trials, self._run.machine)
        for peer in guests:
            if isinstance(peer, Jax):
                peer.compile_ahead(cases_of(peer), self._lineup.primary)

    def _peers_for(self, group: Group, case: Case) -> list[str]:
        peers = []
        for peer in filter(group.admits, self._lineup.peers):
            if disaster := self._disasters.get((peer, case.name)):
                self._run.notes.append(f"Left {peer} out of {case.name}: {disaster}")
            else:
                peers.append(peer)
        return peers

    def _measure_group(self, group: Group, announce: Callable[[str], None]) -> None:
        measured = GroupResult(group.name, sweep=group.sweep, by_peer=group.by_peer)
        self._run.groups.append(measured)
        for index, case in enumerate(group.cases):
            if not group.sweep or index % SWEEP_CASES_PER_SAVE == 0:
                save(self._run, self._json)
            announce(f"{group.name}: {case.name}")
            if result := self._measure_case(case, self._peers_for(group, case), group):
                measured.cases.append(result)

    def _measure_case(self, case: Case, peers: Sequence[str], group: Group) -> CaseResult | None:
        try:
            case = self._bench.settle(case)
            result = self._bench.measure(case, peers, group)
        except CannotMeasureError as error:
            self._run.notes.append(f"Skipped {case.name}: {error}.")
            return None
        result.floor_microseconds = floor_microseconds(case, group, self._run.ceilings)
        self._note_problems(result)
        return result

    def _note_problems(self, result: CaseResult) -> None:
        for problem in result.problems:
            if problem.library == WARPFUSE:
                self._run.failures.append(f"{result.name}: {problem.reason}")
            else:
                who = f"{problem.library} ({problem.spelling})"
                self._run.notes.append(f"Left {who} out of {result.name}: {problem.reason}")
