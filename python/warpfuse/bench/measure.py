"""Measures one case: makes its data, checks every contender, and times those that are right."""

import contextlib
import dataclasses
import functools
import math
import statistics
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import warpfuse as wf
from warpfuse.bench.case import TORCH, WARPFUSE, Case, Group, Operands
from warpfuse.bench.check import WrongResultError, check
from warpfuse.bench.contender import Contender, contenders_for
from warpfuse.bench.frameworks import Framework, Library
from warpfuse.bench.graph_timer import (
    FULL_BUDGET,
    SWEEP_BUDGET,
    Budget,
    CuPyGraphTimer,
    GraphTimer,
    TorchGraphTimer,
)
from warpfuse.bench.host_timer import time_first_calls, time_launches, time_to_finish
from warpfuse.bench.jax_timer import JaxTimer
from warpfuse.bench.lineup import Lineup, describe_error
from warpfuse.bench.peers import Jax
from warpfuse.bench.results import CaseResult, Machine, PlanCost, Problem, Timing

MOST_INPUT_SETS = 64
MOST_SWEEP_INPUT_SETS = 32
GPU_ROTATION_BYTES = 200_000_000
LONG_ROTATION_SHARE = 0.1  # of the GPU's memory
CPU_ROTATION_BYTES = (2**27, 2**30)  # bounds on four times the last cache


class CannotMeasureError(Exception):
    """This machine cannot run the case at all; the message says why."""


class Bench:
    def __init__(self, lineup: Lineup, machine: Machine) -> None:
        self._lineup = lineup
        self._on_gpu = lineup.device == "cuda"
        self._long_rotation_bytes = (
            int(LONG_ROTATION_SHARE * machine.gpu.memory_bytes) if machine.gpu else 0
        )
        if self._on_gpu:
            self._timers = {
                (each.package, budget): _gpu_timer(each, budget)
                for each in lineup.libraries.values()
                for budget in (FULL_BUDGET, SWEEP_BUDGET)
            }
            self._rotation_bytes = GPU_ROTATION_BYTES
        else:
            least, most = CPU_ROTATION_BYTES
            self._rotation_bytes = min(max(4 * machine.last_cache_bytes, least), most)

    def settle(self, case: Case) -> Case:
        if case.settle is None:
            return case
        with self._measuring():
            name, least_bytes = case.settle(self._lineup.primary)
        return dataclasses.replace(case, name=name, least_bytes=least_bytes)

    def measure(self, case: Case, peers: Sequence[str], group: Group) -> CaseResult:
        """The time of a call for warpfuse and for each of `peers`' spellings."""
        result = CaseResult(case.name, case.least_bytes, baseline=case.baseline, point=case.point)
        if not group.brief:  # whose cases reuse each other's memory, to save time
            self._lineup.release_memory()
        with self._measuring():
            sets = self._operand_sets(
                case,
                touched_bytes=0 if group.cached else self._rotation_bytes,
                held_bytes=self._long_rotation_bytes if group.long_rotation else 0,
                most=MOST_SWEEP_INPUT_SETS if group.brief else MOST_INPUT_SETS,
            )
            contenders = self._right_contenders(case, peers, sets, result)
            if case.route is not None and any(each.library == WARPFUSE for each in contenders):
                result.route = case.route(wf, *sets[0])
            if self._on_gpu and not case.waits:
                self._time_on_gpu(contenders, group, result)
            else:
                result.timings += map(_timing, contenders, time_to_finish(contenders))
            if case.plans and result.ours is not None:
                self._time_plans(case, sets[0], result)
        return result

    def measure_host_time(self, case: Case) -> CaseResult:
        """The host's time in an eager call on PyTorch's GPU tensors."""
        result = CaseResult(case.name, case.least_bytes)
        contenders = self._right_contenders(case, [TORCH], self._operand_sets(case), result)
        result.timings += map(_timing, contenders, time_launches(contenders))
        return result

    def _time_on_gpu(self, contenders: list[Contender], group: Group, result: CaseResult) -> None:
        """Every other round goes backwards, so that nobody always has the coolest card."""
        budget = SWEEP_BUDGET if group.brief else FULL_BUDGET
        turns: list[tuple[Contender, list[float]]] = [(each, []) for each in contenders]
        for done in range(group.rounds):
            for contender, times in reversed(turns) if done % 2 else turns:
                self._lineup.release_memory()
                with self._noting_problems(contender, result):
                    times.append(self._timers[contender.framework.package, budget].time(contender))
                    ours = contender.library == WARPFUSE and contender.framework.name == TORCH
                    if ours and done == 0:
                        result.scratch_bytes = _scratch_bytes(contender)
            turns = [(contender, times) for contender, times in turns if len(times) > done]
        result.timings += (_timing(each, statistics.median(times)) for each, times in turns)

    def _time_plans(self, case: Case, operands: Operands, result: CaseResult) -> None:
        primary, result.plans = self._lineup.primary, []
        for name, spelling in case.plans.items():
            prepare = functools.partial(spelling, wf, *operands)
            with self._noting_problems(Contender(WARPFUSE, name, primary, prepare, []), result):
                size = prepare()()  # which also loads the kernels and fills the memory pool
                result.plans.append(PlanCost(name, time_first_calls(prepare, primary) * 1e6, *size))

    @contextlib.contextmanager
    def _measuring(self) -> Iterator[None]:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", module=rf"{TORCH}\b")  # the compiler's advice
                yield
        except self._lineup.primary.out_of_memory as error:
            raise CannotMeasureError("not enough memory") from error

    def _operand_sets(
        self, case: Case, touched_bytes: int = 0, held_bytes: int = 0, most: int = 1
    ) -> list[Operands]:
        """Enough that their calls touch `touched_bytes`, and as many as fit in `held_bytes`."""
        primary = self._lineup.primary
        if not primary.supports(case.dtype):
            raise CannotMeasureError(f"{primary.name} has no {case.dtype}")
        primary.reseed()
        first = case.make_operands(primary)
        held = sum(operand.nbytes for operand in first)
        count = max(math.ceil(touched_bytes / min(held, case.least_bytes)), held_bytes // held)
        sets = [
            first,
            *(case.make_operands(primary) for _ in range(1, min(count, most))),
        ]
        primary.synchronize()
        return sets

    def _right_contenders(
        self, case: Case, peers: Sequence[str], sets: list[Operands], result: CaseResult
    ) -> list[Contender]:
        """Those that agree with the reference. The others are noted in `result`."""
        primary = self._lineup.primary
        reference = _reference(case, primary, sets[0])
        right = []
        # All are bound before any runs: binding one compiled peer discards another's code.
        for contender in list(contenders_for(case, self._lineup, peers, sets)):
            with self._noting_problems(contender, result):
                first, *rest = contender.operand_sets[0]
                if case.in_place:
                    first = contender.framework.adopt(primary.copy(sets[0][0]))
                    primary.synchronize()
                output = contender.call(first, *rest)
                primary.synchronize()
                check(primary, case, output, reference, peer=contender.library != WARPFUSE)
                right.append(contender)
        return right

    @contextlib.contextmanager
    def _noting_problems(self, contender: Contender, result: CaseResult) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # whatever a library raises, the others can still be measured
            if contender.library == WARPFUSE and isinstance(
                error, self._lineup.primary.out_of_memory
            ):
                raise
            kind = "wrong result" if isinstance(error, WrongResultError) else None
            reason = describe_error(error, kind)
            result.problems.append(Problem(contender.library, contender.spelling, reason))


def _reference(case: Case, framework: Framework, operands: Operands) -> Any:
    if case.reference is not None:
        return case.reference(framework.module, *operands)
    plainest = next(iter(case.spellings[framework.name].values()))
    return plainest(framework.module, *(framework.copy(x, widen=True) for x in operands))


def _gpu_timer(library: Library, budget: Budget) -> GraphTimer | JaxTimer:
    if isinstance(library, Jax):
        return JaxTimer(library)
    return (TorchGraphTimer if library.package == TORCH else CuPyGraphTimer)(library, budget)


def _timing(contender: Contender, seconds: float) -> Timing:
    return Timing(contender.library, contender.spelling, seconds * 1e6)


def _scratch_bytes(contender: Contender) -> int:
    """The most that a call asks of PyTorch's allocator, beyond its outputs."""
    cuda = contender.framework.module.cuda
    cuda.reset_peak_memory_stats()
    outputs = contender.call(*contender.operand_sets[0])
    counts = cuda.memory_stats()
    del outputs
    return int(counts["requested_bytes.all.peak"] - counts["requested_bytes.all.current"])
