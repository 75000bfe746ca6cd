"""What this build and this machine can do."""

import functools
import operator
from dataclasses import dataclass
from typing import Literal

from warpfuse import _native

# Asking the driver takes milliseconds, and its answer holds for the life of the process.
_cuda_status = functools.cache(_native.cuda_status)


@dataclass(frozen=True)
class Card:
    name: str
    capability: tuple[int, int]
    memory_bytes: int
    multiprocessors: int
    kernels: Literal["hopper", "portable"]


@dataclass(frozen=True)
class Info:
    version: str
    simd_target: str
    threads: int
    cuda_architectures: str
    """Those compiled in; empty in a build without CUDA."""
    cuda_off_reason: str | None
    cards: tuple[Card, ...]


def info() -> Info:
    """Describe the back ends. This loads the CUDA driver, which a later `fork` then cannot use."""
    architectures, off_reason, cards = _cuda_status()
    return Info(
        version=_native.version(),
        simd_target=_native.simd_target(),
        threads=get_num_threads(),
        cuda_architectures=architectures,
        cuda_off_reason=off_reason or None,
        cards=tuple(Card(*card) for card in cards),
    )


def cuda_available() -> bool:
    """Whether this build can run on a GPU of this machine. `info()` says why not."""
    return info().cuda_off_reason is None


def get_num_threads() -> int:
    """How many CPU threads a call may use. Results never depend on it."""
    return _native.get_num_threads()


def set_num_threads(count: int) -> None:
    """Override WARPFUSE_NUM_THREADS and OpenMP's default, for the whole process."""
    _native.set_num_threads(operator.index(count))
