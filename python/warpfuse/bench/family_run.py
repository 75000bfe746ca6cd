"""Measures one family in this process, and saves as it goes."""

import argparse
import datetime
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import warpfuse as wf
from warpfuse.bench import wording
from warpfuse.bench.case import WARPFUSE, BenchError, Case, Group
from warpfuse.bench.ceilings import Probe, floor_microseconds, probes
from warpfuse.bench.charts import NO_MATPLOTLIB, can_draw, charts_of, write_png
from warpfuse.bench.lineup import describe_error, equal_terms
from warpfuse.bench.machine import describe_machine, describe_versions
from warpfuse.bench.measure import Bench, CannotMeasureError
from warpfuse.bench.rehearsal import Disasters
from warpfuse.bench.results import Build, CaseResult, Ceiling, GroupResult, Run
from warpfuse.bench.selection import Selection, command
from warpfuse.bench.storage import save
from warpfuse.bench.terminal import Terminal

SECONDS_BETWEEN_SAVES = 5  # saving a long run takes as long as measuring one of its cases


@dataclass(frozen=True)
class Job:
    """What the families of one command share."""

    args: argparse.Namespace
    build: Build
    disasters: Disasters
    ceilings: Sequence[Ceiling] = ()  # that earlier families measured

    def json(self, selection: Selection) -> Path:
        return Path(self.args.output, f"{selection.name}-{selection.primary.device}.json")


def measure_family(selection: Selection, job: Job) -> Run:
    with equal_terms(selection.lineup, job.args.threads or wf.get_num_threads()):
        return _FamilyRun(selection, job).measure()


class _FamilyRun:
    def __init__(self, selection: Selection, job: Job) -> None:
        self._family, self._lineup, self._job = selection.family, selection.lineup, job
        self._run = Run(
            family=selection.name,
            command=command(job.args),
            date=datetime.date.today().isoformat(),
            machine=describe_machine(self._lineup.device),
            versions=describe_versions(self._lineup),
            peers=list(self._lineup.peers),
            notes=list(self._lineup.notes),
            build=job.build,
        )
        self._bench, self._terminal = Bench(self._lineup, self._run.machine), Terminal()
        self._json, self._next_save, self._step = job.json(selection), 0.0, "its start"

    def measure(self) -> Run:
        run, terminal = self._run, self._terminal
        terminal.say(f"{wording.title(run)}; peers: {', '.join(run.peers) or 'none'}", "bold")
        for note in run.notes:
            terminal.say(note, "yellow")
        try:
            self._take_steps()
            run.complete = True
        except BenchError:
            raise
        except Exception as error:  # such as a GPU that an illegal access has left unusable
            traceback.print_exc()
            run.failures.append(f"the run stopped at {self._step}: {describe_error(error)}")
        finally:
            save(run, self._json)
        terminal.show(run)
        self._draw()
        return run

    def _draw(self) -> None:
        if not can_draw():
            self._terminal.say(f"Wrote {self._json}. {NO_MATPLOTLIB}")
            return
        charts = charts_of(self._run, self._run.stem).values()
        paths = [write_png(chart.draw(), self._json.with_name(chart.file)) for chart in charts]
        self._terminal.say(f"Wrote {' and '.join(map(str, [self._json, *paths]))}")

    def _take_steps(self) -> None:
        family, run = self._family, self._run
        chosen = probes(family, run.machine, quick=self._job.args.quick)
        cases = sum(len(group.cases) for group in family.groups)
        steps = len(chosen) + bool(family.host_case) + cases
        with self._terminal.progress(steps) as announce:

            def start_step(name: str) -> None:
                if time.monotonic() > self._next_save:
                    save(run, self._json)
                    self._next_save = time.monotonic() + SECONDS_BETWEEN_SAVES
                self._step = name
                announce(name)

            for probe in chosen:
                start_step(f"ceiling: {probe.name}")
                if ceiling := probe.among(self._job.ceilings) or self._measure_ceiling(probe):
                    run.ceilings.append(ceiling)
            # Before torch.compile has started the processes that would share the host.
            if family.host_case is not None:
                start_step("host time")
                run.host_time = self._bench.measure_host_time(family.host_case)
                self._note_problems(run.host_time)
            for group in family.groups:
                self._measure_group(group, start_step)

    def _measure_ceiling(self, probe: Probe) -> Ceiling | None:
        everyone = list(self._lineup.libraries)
        group = Group(probe.name, self._lineup.device, probe.cases, cached=probe.cached)
        reached = [
            Ceiling(probe.name, case.name, case.least_bytes, timing, case.operations)
            for case in probe.cases
            if (result := self._measure_case(case, everyone, group))
            for timing in result.timings
        ]
        return max(reached, key=lambda each: each.bytes_per_microsecond, default=None)

    def _peers_for(self, group: Group, case: Case) -> list[str]:
        peers = []
        for peer in filter(group.admits, self._lineup.peers):
            if disaster := self._job.disasters.get((peer, case.name)):
                self._run.notes.append(f"Left {peer} out of {case.name}: {disaster}")
            else:
                peers.append(peer)
        return peers

    def _measure_group(self, group: Group, start_step: Callable[[str], None]) -> None:
        measured = GroupResult(group.name, sweep=group.sweep, by_peer=group.by_peer)
        self._run.groups.append(measured)
        for case in group.cases:
            start_step(f"{group.name}: {case.name}")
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
