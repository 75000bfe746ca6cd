"""Wall-clock timing: of calls that no graph can hold, and of the host's share of a GPU call."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Sequence

from warpfuse.bench.case import Operands
from warpfuse.bench.contender import Contender
from warpfuse.bench.frameworks import Library

CPU_ROUNDS = 5
CPU_BATCH_SECONDS = 0.005
TRIAL_ROUNDS = 2
HOPELESS_FACTOR = 1.5  # a spelling this much slower than its library's best stops after the trials
SETTLE_STEP_SECONDS = (
    0.01  # a scheduler tick, at which other threads' CPU time is brought up to date
)
SETTLE_MOST_STEPS = 30

FIRST_CALL_ROUNDS = 5

LAUNCH_ROUNDS = 50
LAUNCH_BATCH_CALLS = 100  # far fewer than the GPU's queue holds, so no launch waits for room


def time_to_finish(contenders: Sequence[Contender]) -> list[float]:
    """Median seconds a call. Taking turns spreads a noisy neighbour over every contender."""
    samples: list[list[float]] = [[] for _ in contenders]
    # One count for all, so that nobody starts on the input set that the last one left in cache.
    turns = itertools.count()

    def run(contender: Contender, calls: int) -> float:
        sets = contender.operand_sets
        batch = [sets[next(turns) % len(sets)] for _ in range(calls)]
        return _time_batch(contender.call, batch, contender.framework)

    entries = list(zip(contenders, samples, strict=True))

    def best_of(library: str) -> float:
        return min(min(seconds) for contender, seconds in entries if contender.library == library)

    last_library = None
    for finished_rounds in range(CPU_ROUNDS):
        if finished_rounds == TRIAL_ROUNDS:
            entries = [(c, s) for c, s in entries if min(s) <= HOPELESS_FACTOR * best_of(c.library)]
        for contender, seconds in entries:
            if contender.library != last_library:
                _let_threads_settle()
                last_library = contender.library
            estimate = min(seconds) if seconds else run(contender, 1)
            calls = math.ceil(CPU_BATCH_SECONDS / estimate)
            if calls > 1:  # short enough to feel sleeping threads and a cold cache
                run(contender, calls // 2)
            seconds.append(run(contender, calls))
    return [statistics.median(seconds) for seconds in samples]


def time_first_calls(prepare: Callable[[], Callable[[], object]], device: Library) -> float:
    """Median seconds of work that happens once, so that each sample is set up afresh."""
    return statistics.median(_time_batch(prepare(), [()], device) for _ in range(FIRST_CALL_ROUNDS))


def time_launches(contenders: Sequence[Contender]) -> list[float]:
    """Median seconds that the host spends in a GPU call; it waits only between batches."""
    samples: list[list[float]] = [[] for _ in contenders]
    for _ in range(LAUNCH_ROUNDS):
        for contender, seconds in zip(contenders, samples, strict=True):
            contender.framework.synchronize()
            batch = [contender.operand_sets[0]] * LAUNCH_BATCH_CALLS
            seconds.append(_time_batch(contender.call, batch))
    return [statistics.median(seconds) for seconds in samples]


def _time_batch(
    call: Callable[..., object], batch: Sequence[Operands], wait_for: Library | None = None
) -> float:
    if wait_for is not None:
        wait_for.synchronize()
    start = time.perf_counter()
    for operands in batch:
        call(*operands)
    if wait_for is not None:
        wait_for.synchronize()
    return (time.perf_counter() - start) / len(batch)


def _let_threads_settle() -> None:
    """Sleeps until the process is idle: thread pools spin for a while after their last task."""
    for _ in range(SETTLE_MOST_STEPS):
        used = time.process_time()
        time.sleep(SETTLE_STEP_SECONDS)
        if time.process_time() - used < SETTLE_STEP_SECONDS / 4:
            return
