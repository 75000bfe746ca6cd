"""Device time of JAX's calls, which cannot be captured in a graph from outside.

The calls are queued behind a long-running program, so the GPU never waits for the host. Their time
runs from when one result is ready to when a later one is.
"""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

from warpfuse.bench.case import Operands
from warpfuse.bench.contender import Contender
from warpfuse.bench.peers import Jax

# About 11 ms at 3 TB/s: several times what the host takes to queue the most programs.
STALL_FLOATS, STALL_PASSES = 2**27, 32
# Not timed: the host notices results late for some hundred microseconds after the stall ends.
LEADING_PROGRAMS = 8
MOST_PROGRAMS = 22  # JAX makes the host wait once 32 are in flight
SMALL_CALLS_PER_PROGRAM = 8  # shares out the gap between programs, which is wider than a graph's
QUEUE_SECONDS = 0.01
ROUNDS = 7


class JaxTimer:
    def __init__(self, library: Jax) -> None:
        self._jax = library.module
        self._placement = library.placement
        self._stall = self._jax.jit(self._passes)

    def time(self, contender: Contender) -> float:
        """Median seconds a call."""
        program, arguments, calls = self._program(contender.call, contender.operand_sets)
        ballast = self._jax.numpy.ones(STALL_FLOATS, "float32", device=self._placement)

        def seconds_each(programs: int) -> float:
            upcoming = itertools.cycle(arguments)

            def last_result(count: int) -> Any:
                for _ in range(count - 1):
                    program(*next(upcoming))  # dropped, so that the next can take its memory
                return program(*next(upcoming))

            self._stall(ballast)
            before, last = last_result(LEADING_PROGRAMS), last_result(programs)
            start = self._when_ready(before)
            return (self._when_ready(last) - start) / programs

        seconds_each(MOST_PROGRAMS // 2)  # compiles, and grows JAX's memory pool
        estimate = max(seconds_each(len(arguments)), QUEUE_SECONDS / MOST_PROGRAMS)
        programs = max(math.floor(QUEUE_SECONDS / estimate), len(arguments))
        return statistics.median(seconds_each(programs) for _ in range(ROUNDS)) / calls

    def _when_ready(self, result: Any) -> float:
        """Polls, because a thread that sleeps wakes late by an amount that varies."""
        arrays = self._jax.tree.leaves(result)
        while not arrays[-1].is_ready():
            pass
        now = time.perf_counter()
        self._jax.block_until_ready(arrays)  # raises if the program failed
        return now

    def _program(
        self, call: Callable[..., Any], sets: Sequence[Operands]
    ) -> tuple[Callable[..., Any], Sequence[Operands], int]:
        """A jitted function, the arguments that it takes in turn, and how many calls it holds."""
        count = SMALL_CALLS_PER_PROGRAM
        if len(sets) < count:  # few sets means large ones
            return call, sets, 1
        several = self._jax.jit(lambda *batch: [call(*operands) for operands in batch])
        starts = range(0, len(sets) - count + 1, count)
        return several, [tuple(sets[start : start + count]) for start in starts], count

    def _passes(self, ballast: Any) -> Any:
        for _ in range(STALL_PASSES):
            ballast = self._jax.lax.optimization_barrier(ballast + 1)
        return ballast
