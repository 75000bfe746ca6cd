"""Limits on this process's memory, which leave the machine and the card alone."""

import contextlib
import resource

import numpy as np

from robustness.footprint import mapped_and_resident_bytes


def lack_of_memory(backend):
    """The framework's own error, and what its message says."""
    if hasattr(backend, "cupy"):
        return backend.cupy.cuda.memory.OutOfMemoryError, "Out of memory"
    if not hasattr(backend, "torch"):
        return MemoryError, "Unable to allocate|out of memory"
    if backend.on_gpu:
        return backend.torch.OutOfMemoryError, "out of memory"
    return RuntimeError, "can't allocate memory"


@contextlib.contextmanager
def _address_space_left(spare):
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (mapped_and_resident_bytes()[0] + spare, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def _limit_pool(backend, spare):
    """To that much more than it has taken from the card. None lifts the limit."""
    if hasattr(backend, "cupy"):
        pool = backend.cupy.get_default_memory_pool()
        pool.set_limit(size=0 if spare is None else pool.total_bytes() + spare)
        return
    cuda = backend.torch.cuda
    total = cuda.mem_get_info()[1]
    share = 1.0 if spare is None else (cuda.memory_reserved() + spare) / total
    cuda.set_per_process_memory_fraction(share)


@contextlib.contextmanager
def _pool_left(backend, spare):
    backend.release_memory()
    try:
        _limit_pool(backend, 0)
        # Take what is free in the blocks that the pool has to keep.
        held = []
        for size in (2**20 + 2**9, 2**17, 2**13):
            with contextlib.suppress(lack_of_memory(backend)[0]):
                for _ in range(1000):
                    held.append(backend.full((size,), 0, np.dtype(np.uint8)))
        _limit_pool(backend, spare)
        yield
    finally:
        _limit_pool(backend, None)


def memory_left(backend, spare):
    """A context in which about `spare` more bytes can be had on the back end's device."""
    return _pool_left(backend, spare) if backend.on_gpu else _address_space_left(spare)
