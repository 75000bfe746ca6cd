"""A run from start to end: choose the cases, measure, and save as it goes."""

import argparse
import dataclasses
import datetime
import shlex
from collections.abc import Callable, Sequence

import warpfuse as wf
from warpfuse.bench import families, tables
from warpfuse.bench.case import COMPILE, TORCH, WARPFUSE, BenchError, Case, Family, Group
from warpfuse.bench.ceilings import Probe, probes
from warpfuse.bench.chart import NO_MATPLOTLIB, draw_chart
from warpfuse.bench.lineup import Lineup, choose_lineup, equal_threads
from warpfuse.bench.machine import describe_machine, describe_versions
from warpfuse.bench.measure import Bench, CannotMeasureError
from warpfuse.bench.results import (
    CACHED_READ,
    READ,
    CaseResult,
    Ceiling,
    GroupResult,
    Run,
    make_folder,
    save,
)
from warpfuse.bench.terminal import Terminal


def run_benchmark(args: argparse.Namespace) -> bool:
    """Returns whether every result of warpfuse was right."""
    lineup = choose_lineup(args.device, args.peers, args.quick)
    chosen = _choose_cases(args, lineup)
    make_folder(args.output)
    with equal_threads(lineup, args.threads or wf.get_num_threads()):
        runs = [_FamilyRun(name, args, lineup).measure(family) for name, family in chosen.items()]
    return not any(run.failures for run in runs)


def _choose_cases(args: argparse.Namespace, lineup: Lineup) -> dict[str, Family]:
    """Each family asked for, cut down to the cases asked for."""
    chosen, group_names = {}, {}
    for name in [args.family] if args.family else families.names():
        family = families.load(name)
        groups = []
        for group in (group for group in family.groups if group.device == lineup.device):
            group_names[group.name] = repr(group.name)
            offered = group.quick_cases if args.quick else group.cases
            cases = [case for case in offered if (args.filter or "") in case.name]
            if cases and args.group in (None, group.name):
                groups.append(dataclasses.replace(group, cases=cases))
        with_host = lineup.device == "cuda" and TORCH in lineup.frameworks
        if groups:
            chosen[name] = Family(groups, family.host_case if with_host else None)
    if args.group is not None and args.group not in group_names:
        known = ", ".join(group_names.values())
        raise BenchError(f"no group {args.group!r} on {lineup.device}: choose from {known}")
    if not chosen:
        raise BenchError(f"no case on {lineup.device} matches `{_command(args.family, args)}`")
    return chosen


def _command(family: str | None, args: argparse.Namespace) -> str:
    """The command that repeats a run, wherever its files go."""
    peers = None if args.peers is None else ",".join(args.peers) or "none"
    options = {key: getattr(args, key) for key in ("device", "group", "filter", "threads")}
    words = [
        "warpfuse",
        "bench",
        *([family] if family else []),
        *(["--quick"] if args.quick else []),
    ]
    for key, value in (options | {"peers": peers}).items():
        if value is not None:
            words += [f"--{key}", str(value)]
    return shlex.join(words)


def _read_ceiling(group: Group) -> str:
    return CACHED_READ if group.cached else READ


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
        self._json = args.output / f"{self._run.stem}.json"

    def measure(self, family: Family) -> Run:
        run, terminal = self._run, self._terminal
        terminal.say(f"{tables.title(run)}; peers: {', '.join(run.peers) or 'none'}", "bold")
        for note in run.notes:
            terminal.say(note, "yellow")
        needed = {_read_ceiling(group) for group in family.groups}
        chosen = [probe for probe in probes(run.machine) if probe.name in needed or not self._quick]
        steps = len(chosen) + bool(family.host_case) + sum(len(g.cases) for g in family.groups)
        with terminal.progress(steps) as announce:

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
            for group in family.groups:
                self._measure_group(group, start_step)
        run.complete = True
        save(run, self._json)
        terminal.show(run)
        chart = self._json.with_suffix(".png")
        drawn = draw_chart(run, chart)
        terminal.say(f"Wrote {self._json}" + (f" and {chart}" if drawn else f". {NO_MATPLOTLIB}"))
        return run

    def _measure_ceiling(self, probe: Probe) -> None:
        everyone = list(self._lineup.frameworks)
        results = [self._measure_case(case, everyone, probe.cached) for case in probe.cases]
        reached = [
            Ceiling(probe.name, result.name, result.least_bytes, timing)
            for result in results
            if result is not None
            for timing in result.timings
        ]
        if reached:
            self._run.ceilings.append(max(reached, key=lambda each: each.bytes_per_microsecond))

    def _measure_group(self, group: Group, start_step: Callable[[str], None]) -> None:
        peers = [peer for peer in self._lineup.peers if peer != COMPILE or group.compiled]
        ceiling = next((c for c in self._run.ceilings if c.name == _read_ceiling(group)), None)
        measured = GroupResult(group.name)
        self._run.groups.append(measured)
        for case in group.cases:
            start_step(f"{group.name}: {case.name}")
            if result := self._measure_case(case, peers, group.cached):
                if ceiling is not None:
                    result.floor_microseconds = case.least_bytes / ceiling.bytes_per_microsecond
                measured.cases.append(result)

    def _measure_case(self, case: Case, peers: Sequence[str], cached: bool) -> CaseResult | None:
        try:
            result = self._bench.measure(case, peers, cached=cached)
        except CannotMeasureError as error:
            self._run.notes.append(f"Skipped {case.name}: {error}.")
            return None
        self._note_problems(result)
        return result

    def _note_problems(self, result: CaseResult) -> None:
        for problem in result.problems:
            if problem.library == WARPFUSE:
                self._run.failures.append(f"{result.name}: {problem.reason}")
            else:
                who = f"{problem.library} ({problem.spelling})"
                self._run.notes.append(f"Left {who} out of {result.name}: {problem.reason}")
