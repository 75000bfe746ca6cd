"""Who takes part in a run: the device, its array frameworks and the peers."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import warpfuse as wf
from warpfuse.bench.case import COMPILE, CUPY, TORCH, BenchError
from warpfuse.bench.frameworks import BY_DEVICE, Framework

NO_GPU_ARRAYS = "there is a GPU, but neither CuPy nor a CUDA build of PyTorch is installed"


@dataclass(frozen=True)
class Lineup:
    device: str
    frameworks: dict[str, Framework]
    peers: tuple[str, ...]
    notes: list[str]  # what the reader of the results should be told

    @property
    def primary(self) -> Framework:
        """The framework that makes the data and the references, and whose arrays warpfuse gets."""
        return next(iter(self.frameworks.values()))

    def release_memory(self) -> None:
        for framework in self.frameworks.values():
            framework.release_memory()


def choose_lineup(device: str | None, peers: Sequence[str] | None, quick: bool) -> Lineup:
    """The device and peers asked for; where None, the best device and every installed peer."""
    if device == "cuda" and not wf.cuda_available():
        raise BenchError(f"--device cuda, but CUDA is off: {wf.info().cuda_off_reason}")
    notes = []
    if device != "cpu" and wf.cuda_available():
        if frameworks := _load_frameworks("cuda", peers, quick):
            return Lineup("cuda", frameworks, _choose_peers("cuda", frameworks, peers, quick), [])
        if device == "cuda":
            raise BenchError(f"--device cuda: {NO_GPU_ARRAYS}")
        notes.append(f"Measured on the CPU: {NO_GPU_ARRAYS}.")
    frameworks = _load_frameworks("cpu", peers, quick)
    return Lineup("cpu", frameworks, _choose_peers("cpu", frameworks, peers, quick), notes)


def _load_frameworks(device: str, peers: Sequence[str] | None, quick: bool) -> dict[str, Framework]:
    """The device's first installed framework, and any other that is wanted as a peer."""
    loaded: dict[str, Framework] = {}
    for kind in BY_DEVICE[device]:
        # CuPy compiles each kernel at its first use, which a quick run cannot afford.
        wanted = not (quick and kind.name == CUPY) if peers is None else kind.name in peers
        if wanted or not loaded:
            with contextlib.suppress(ImportError):
                loaded[kind.name] = kind(device)
    return loaded


def _choose_peers(
    device: str, frameworks: dict[str, Framework], asked: Sequence[str] | None, quick: bool
) -> tuple[str, ...]:
    present = list(frameworks)
    if device == "cuda" and TORCH in frameworks and not quick:
        present.append(COMPILE)
    for name in asked or ():
        if name not in present:
            run = f"{'a quick' if quick else 'a'} run on {device}"
            raise BenchError(f"--peers: {name} is not installed, or takes no part in {run}")
    return tuple(name for name in present if asked is None or name in asked)


@contextlib.contextmanager
def equal_threads(lineup: Lineup, count: int) -> Iterator[None]:
    """Gives warpfuse, PyTorch and NumPy's BLAS the same number of threads."""
    with contextlib.ExitStack() as restore:
        libraries = [wf, *([lineup.frameworks[TORCH].module] if TORCH in lineup.frameworks else [])]
        for library in libraries:
            restore.callback(library.set_num_threads, library.get_num_threads())
            library.set_num_threads(count)
        try:
            from threadpoolctl import threadpool_limits
        except ImportError:
            if lineup.device == "cpu":
                lineup.notes.append("NumPy's BLAS chose its own thread count: no threadpoolctl.")
        else:
            restore.enter_context(threadpool_limits(count, user_api="blas"))
        yield
