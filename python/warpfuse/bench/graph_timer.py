"""Device time on the GPU, from replays of a CUDA graph that holds many calls."""

import contextlib
import itertools
import math
import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from warpfuse.bench.contender import Contender
from warpfuse.bench.frameworks import Library

MOST_CALLS = 128
FEWEST_REPLAYS, MOST_REPLAYS = 3, 11


class Budget(NamedTuple):
    graph_seconds: float  # long enough to hide the few microseconds between two replays
    replay_seconds: float


FULL_BUDGET, SWEEP_BUDGET = Budget(0.003, 0.04), Budget(0.001, 0.004)


class GraphTimer(ABC):
    """Times calls on one framework's arrays, on a stream of its own."""

    def __init__(self, framework: Library, budget: Budget) -> None:
        self._framework, self._budget = framework, budget
        self._cuda = framework.module.cuda

    def time(self, contender: Contender) -> float:
        """Median seconds a call. Raises if it cannot be captured, leaving the stream usable."""
        sets = contender.operand_sets

        def run(calls: int) -> None:
            for operands in itertools.islice(itertools.cycle(sets), calls):
                contender.call(*operands)

        self._framework.synchronize()
        with self._on_stream():
            # Memory pools and cuBLAS's workspace are per stream: fill them before capturing.
            self._warm_up(lambda: run(1))
            estimate = self._wall_seconds(lambda: run(len(sets))) / len(sets)
            wanted = min(self._budget.graph_seconds / estimate, MOST_CALLS)
            calls = len(sets) * math.ceil(wanted / len(sets))
            return self._median_seconds(self._capture(lambda: run(calls))) / calls

    def _wall_seconds(self, work: Callable[[], None]) -> float:
        self._framework.synchronize()
        start = time.perf_counter()
        work()
        self._framework.synchronize()
        return time.perf_counter() - start

    def _median_seconds(self, replay: Callable[[], None]) -> float:
        affordable = int(self._budget.replay_seconds / self._wall_seconds(replay))
        events = [
            self._event() for _ in range(1 + min(max(affordable, FEWEST_REPLAYS), MOST_REPLAYS))
        ]
        # The first replay is not timed: it keeps the GPU busy while the host queues the others.
        for event in events:
            replay()
            event.record()
        self._framework.synchronize()
        return (
            statistics.median(itertools.starmap(self._milliseconds, itertools.pairwise(events)))
            / 1e3
        )

    def _warm_up(self, work: Callable[[], None]) -> None:
        work()

    @abstractmethod
    def _on_stream(self) -> Any: ...

    @abstractmethod
    def _capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """Returns the function that replays `work` on the current stream."""

    @abstractmethod
    def _event(self) -> Any: ...

    @abstractmethod
    def _milliseconds(self, start: Any, end: Any) -> float: ...


class TorchGraphTimer(GraphTimer):
    def __init__(self, framework: Library, budget: Budget) -> None:
        super().__init__(framework, budget)
        self._stream = self._cuda.Stream()

    def _on_stream(self) -> Any:
        return self._cuda.stream(self._stream)

    def _warm_up(self, work: Callable[[], None]) -> None:
        # A call that waits for the GPU is refused here: failing mid-capture upsets the allocator.
        self._cuda.set_sync_debug_mode("error")
        try:
            work()
        finally:
            self._cuda.set_sync_debug_mode("default")

    def _capture(self, work: Callable[[], None]) -> Callable[[], None]:
        graph = self._cuda.CUDAGraph()
        # JAX's threads may call CUDA at any time, which by default would end the capture.
        with self._cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            work()
        replay: Callable[[], None] = graph.replay
        return replay

    def _event(self) -> Any:
        return self._cuda.Event(enable_timing=True)

    def _milliseconds(self, start: Any, end: Any) -> float:
        return float(start.elapsed_time(end))


class CuPyGraphTimer(GraphTimer):
    def __init__(self, framework: Library, budget: Budget) -> None:
        super().__init__(framework, budget)
        self._stream = self._cuda.Stream(non_blocking=True)

    def _on_stream(self) -> Any:
        return self._stream

    def _capture(self, work: Callable[[], None]) -> Callable[[], None]:
        # The graph's temporaries go back to the pool, so nothing may allocate until it is done.
        self._stream.begin_capture()
        try:
            work()
        except Exception as error:
            with contextlib.suppress(RuntimeError):  # an invalidated capture ends with an error
                self._stream.end_capture()
            if isinstance(error, NotImplementedError):  # CuPy will not let cuBLAS be captured
                return work
            raise
        replay: Callable[[], None] = self._stream.end_capture().launch
        return replay

    def _event(self) -> Any:
        return self._cuda.Event()

    def _milliseconds(self, start: Any, end: Any) -> float:
        return float(self._cuda.get_elapsed_time(start, end))
