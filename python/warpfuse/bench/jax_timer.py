"""Device time of JAX's calls, which cannot be captured in a graph from outside.

The calls are queued behind a long-running program, so the GPU never waits for the host. Their time
is how much later the queue empties than it does with that program alone.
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
MOST_PROGRAMS = 24  # JAX makes the host wait once 32 are in flight
SMALL_CALLS_PER_PROGRAM = 8  # shares out the gap between programs, which is wider than a graph's
QUEUE_SECONDS = 0.01
ROUNDS = 5


class JaxTimer:
    def __init__(self, library: Jax) -> None:
        self._jax = library.module
        self._placement = library.placement
        self._stall = self._jax.jit(self._passes)

    def time(self, contender: Contender) -> float:
        """Median seconds a call."""
        program, arguments, calls = self._program(contender.call, contender.operand_sets)
        ballast = self._jax.numpy.ones(STALL_FLOATS, "float32", device=self._placement)

        def drain(programs: int) -> float:
            start = time.perf_counter()
            stalled, last = self._stall(ballast), None
            for operands in itertools.islice(itertools.cycle(arguments), programs):
                del last  # so that, as in a graph, the next result can take its memory
                last = program(*operands)
            self._jax.block_until_ready((stalled, last))
            return time.perf_counter() - start

        def seconds_each(programs: int) -> float:
            return (drain(programs) - drain(0)) / programs

        drain(MOST_PROGRAMS // 2)  # compiles, and grows JAX's memory pool
        estimate = max(seconds_each(len(arguments)), QUEUE_SECONDS / MOST_PROGRAMS)
        programs = max(math.floor(QUEUE_SECONDS / estimate), len(arguments))
        seconds = statistics.median(seconds_each(programs) for _ in range(ROUNDS)) / calls
        if seconds <= 0:
            raise RuntimeError("its calls are too short to tell from the timer's noise")
        return seconds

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
