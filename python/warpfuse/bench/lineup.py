"""Who takes part in a run: the device, its array frameworks and the peers."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import warpfuse as wf
from warpfuse.bench.case import COMPILE, EAGER_PEERS, JAX, TORCH, BenchError, Family
from warpfuse.bench.frameworks import BY_DEVICE, Framework, Library
from warpfuse.bench.peers import GUESTS

NO_GPU_ARRAYS = "there is a GPU, but neither CuPy nor a CUDA build of PyTorch is installed"


@dataclass(frozen=True)
class Lineup:
    device: str
    primary: Framework  # makes the data and the references; warpfuse gets its arrays
    libraries: dict[str, Library]  # the primary framework and the peers
    peers: tuple[str, ...]
    notes: list[str]  # what the reader of the results should be told

    def release_memory(self) -> None:
        for library in self.libraries.values():
            library.release_memory()


def choose_peers(
    family: Family, primary: Framework, peers: Sequence[str] | None, *, quick: bool
) -> list[type[Library]]:
    """Of those that spell the family's cases: the ones asked for, or where None the usual ones."""

    def is_wanted(name: str) -> bool:
        if peers is not None:
            return name in peers
        return name == primary.name or _is_usual(name, family, primary.device, quick)

    written_for = family.libraries(primary.device)
    kinds = (*BY_DEVICE[primary.device], *GUESTS)
    return [kind for kind in kinds if kind.name in written_for and is_wanted(kind.name)]


def make_lineup(primary: Framework, kinds: Sequence[type[Library]], notes: Sequence[str]) -> Lineup:
    """With those of the peers that are installed."""
    libraries: dict[str, Library] = {primary.name: primary}
    chosen, notes = [], list(notes)
    for kind in kinds:
        try:
            if kind.name not in libraries:
                libraries[kind.name] = kind(primary.device)
            chosen.append(kind.name)
        except ImportError:
            continue
        except Exception as error:  # a broken installation must not stop the others
            notes.append(f"Left {kind.name} out: {describe_error(error)}")
    return Lineup(primary.device, primary, libraries, tuple(chosen), notes)


def describe_error(error: Exception, kind: str | None = None) -> str:
    first, *rest = str(error).strip().split("\n")
    summary = " ".join([first, *rest[:1]]) if first.endswith(":") else first
    return f"{kind or type(error).__name__}: {summary}"


def _is_usual(peer: str, family: Family, device: str, quick: bool) -> bool:
    """Whether a peer takes part without being asked for."""
    if peer in family.unusual_peers:
        return False
    if quick:
        return peer in EAGER_PEERS
    return peer != COMPILE or device == "cuda"  # on a CPU it runs a C++ compiler for every case


def choose_primary(device: str | None, preferred: str | None) -> tuple[Framework, list[str]]:
    """The first installed framework of the best device, and any note on that choice."""
    if device == "cuda" and not wf.cuda_available():
        raise BenchError(f"--device cuda, but CUDA is off: {wf.info().cuda_off_reason}")
    notes: list[str] = []
    for place in ("cuda", "cpu") if device != "cpu" and wf.cuda_available() else ("cpu",):
        for kind in sorted(BY_DEVICE[place], key=lambda kind: kind.name != preferred):
            with contextlib.suppress(ImportError):
                return kind(place), notes
        if device == "cuda":
            raise BenchError(f"--device cuda: {NO_GPU_ARRAYS}")
        notes.append(f"Measured on the CPU: {NO_GPU_ARRAYS}.")
    raise BenchError("NumPy cannot be imported")


@contextlib.contextmanager
def equal_terms(lineup: Lineup, threads: int) -> Iterator[None]:
    """Configures each library, with the same threads for warpfuse, PyTorch and NumPy's BLAS."""
    with contextlib.ExitStack() as restore:
        for library in lineup.libraries.values():
            restore.enter_context(library.configured())
        torch = [each.module for each in lineup.libraries.values() if each.package == TORCH]
        for module in (wf, *torch[:1]):
            restore.callback(module.set_num_threads, module.get_num_threads())
            module.set_num_threads(threads)
        cores = len(os.sched_getaffinity(0))
        if lineup.device == "cpu" and JAX in lineup.peers and threads != cores:
            lineup.notes.append(f"JAX has no setting for threads, and had all {cores} cores.")
        try:
            from threadpoolctl import threadpool_limits
        except ImportError:
            if lineup.device == "cpu":
                lineup.notes.append("NumPy's BLAS chose its own thread count: no threadpoolctl.")
        else:
            restore.enter_context(threadpool_limits(threads, user_api="blas"))
        yield
