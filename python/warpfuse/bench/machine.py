"""Describes the hardware and software of a run."""

import contextlib
import ctypes
import hashlib
import platform
import subprocess
import uuid
from pathlib import Path

import warpfuse as wf
from warpfuse import _native
from warpfuse.bench.case import COMPILE, FLEX
from warpfuse.bench.lineup import Lineup
from warpfuse.bench.results import Build, Gpu, Machine

CPU_INFO = Path("/proc/cpuinfo")
CPU_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")
DRIVER = "libcuda.so.1"
PACKAGE = Path(wf.__file__).parent
DIGEST_DIGITS = 12


def describe_machine(device: str) -> Machine:
    info = wf.info()
    gpu = None
    if device == "cuda":
        card = info.cards[0]
        gpu = Gpu(card.name, card.memory_bytes, card.multiprocessors, card.kernels, _card_uuid())
    return Machine(_cpu_name(), info.simd_target, wf.get_num_threads(), _last_cache_bytes(), gpu)


def describe_versions(lineup: Lineup) -> dict[str, str]:
    libraries = {
        name: each.version for name, each in lineup.libraries.items() if name not in (COMPILE, FLEX)
    }
    return {"warpfuse": wf.__version__, "python": platform.python_version(), **libraries}


def describe_build() -> Build:
    """The digest is of the code that is measured, so it leaves out the benchmark's own."""
    sources = [path for path in PACKAGE.rglob("*.py") if not path.is_relative_to(PACKAGE / "bench")]
    digest = hashlib.sha256()
    for path in (Path(_native.__file__), *sorted(sources)):
        digest.update(path.read_bytes())
    return Build(digest.hexdigest()[:DIGEST_DIGITS], _revision())


def _revision() -> str | None:
    """Of the checkout that the package runs from; an installed copy is in none."""

    def git(*words: str) -> str:
        done = subprocess.run(["git", "-C", PACKAGE, *words], capture_output=True, check=True)
        return done.stdout.decode().strip()

    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        if git("ls-files", "__init__.py"):
            return git("describe", "--always", "--dirty", "--exclude=*")
    return None


def _card_uuid() -> str | None:
    """The first card's, as nvidia-smi shows it. `wf.info` has started the driver."""
    with contextlib.suppress(OSError, AttributeError):
        driver, card, found = ctypes.CDLL(DRIVER), ctypes.c_int(), ctypes.create_string_buffer(16)
        if driver.cuDeviceGet(ctypes.byref(card), 0) == driver.cuDeviceGetUuid_v2(found, card) == 0:
            return f"GPU-{uuid.UUID(bytes=found.raw)}"
    return None


def _cpu_name() -> str:
    lines = CPU_INFO.read_text().splitlines() if CPU_INFO.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def _last_cache_bytes() -> int:
    sizes = (path.read_text().strip() for path in CPU_CACHES.glob("index*/size"))
    return max((int(size.removesuffix("K")) * 1024 for size in sizes), default=0)
