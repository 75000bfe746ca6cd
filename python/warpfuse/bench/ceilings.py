"""The machine's own limits, each the best that any library reaches on a trivial case."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from warpfuse.bench.case import CUPY, DTYPES, NUMPY, TORCH, WARPFUSE, Case, Spellings
from warpfuse.bench.results import CACHED_READ, COPY, READ, SMALLEST_KERNEL, Machine

FLOAT_BYTES = DTYPES["f32"].size
CPU_BUFFER_BYTES = 2**27  # with as many more as it takes to be well past the last cache
CACHED_BUFFER_BYTES = (2**18, 2**20)  # the small one suits one core's cache, the large many cores'
GPU_BUFFER_BYTES = 2**32
GPU_MEMORY_PER_BUFFER = 12  # the float64 reference and the check take several times the buffer


@dataclass(frozen=True)
class Probe:
    """The cases of which the fastest sets a ceiling."""

    name: str
    cases: Sequence[Case]
    cached: bool = False


def probes(machine: Machine) -> list[Probe]:
    if machine.gpu is None:
        size = CPU_BUFFER_BYTES
        small_reads = [case for small in CACHED_BUFFER_BYTES for case in _reads(small)]
        third = Probe(CACHED_READ, small_reads, cached=True)
    else:
        size = GPU_BUFFER_BYTES
        while size * GPU_MEMORY_PER_BUFFER > machine.gpu.memory_bytes:
            size //= 2
        negate = _case("negative", FLOAT_BYTES, 1, {"negative": lambda xp, x: xp.negative(x)})
        third = Probe(SMALLEST_KERNEL, [negate])
    return [Probe(READ, _reads(size)), Probe(COPY, [_copy(size)]), third]


def _case(operator: str, size: int, arrays: int, spellings: Spellings) -> Case:
    """A case for the array frameworks on `size` bytes of f32, cut into `arrays` operands."""
    shape = (size // arrays // FLOAT_BYTES,)
    return Case(
        name=f"{operator} f32 {list(shape)}",
        make_operands=lambda make: tuple(make.normal(shape, "f32") for _ in range(arrays)),
        spellings=dict.fromkeys((NUMPY, TORCH, CUPY), spellings),
        least_bytes=size,
        dtype="f32",
    )


def _reads(size: int) -> list[Case]:
    total = _case("sum", size, 1, {"sum": lambda xp, x: xp.sum(x)})
    dot = _case("dot", size, 2, {"dot": lambda xp, x, y: xp.dot(x, y)})
    return [
        replace(
            case,
            spellings={**case.spellings, WARPFUSE: case.spellings[NUMPY]},
            terms=size // FLOAT_BYTES,
        )
        for case in (total, dot)
    ]


def _copy(size: int) -> Case:
    def assign(xp: object, target: Any, source: Any) -> Any:
        target[...] = source
        return target

    # In a graph an assignment becomes a memcpy node, which a kernel outruns.
    spellings: Spellings = {
        "assign": assign,
        "multiply by 1": lambda xp, target, source: xp.multiply(source, 1, out=target),
    }
    return replace(_case("copy", size, 2, spellings), in_place=True)
