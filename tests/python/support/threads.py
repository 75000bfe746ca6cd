"""Running with several threads: the library's own, or Python's."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import warpfuse as wf


@contextlib.contextmanager
def cpu_threads(count):
    before = wf.get_num_threads()
    wf.set_num_threads(count)
    try:
        assert wf.get_num_threads() == count
        yield
    finally:
        wf.set_num_threads(before)


def run_together(backend, work, jobs):
    """Start `work(job)` for every job at once, each on its own thread and stream."""
    start = threading.Barrier(len(jobs), timeout=60)

    def run(job):
        with backend.side_stream():
            start.wait()
            result = work(job)
            backend.synchronize()
            return result

    backend.synchronize()
    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(run, jobs))
