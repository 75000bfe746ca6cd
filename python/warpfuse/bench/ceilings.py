"""The machine's own limits, each the best that any library reaches on a trivial case."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from warpfuse.bench.case import (
    DTYPES,
    NUMPY,
    WARPFUSE,
    Case,
    Family,
    Group,
    Spellings,
    everywhere,
)
from warpfuse.bench.results import (
    ARITHMETIC,
    CACHED_READ,
    COPY,
    READ,
    SMALLEST_KERNEL,
    Ceiling,
    Machine,
)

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

    def among(self, ceilings: Sequence[Ceiling]) -> Ceiling | None:
        """The result of this same probe, if it has been measured."""
        mine = {(self.name, case.name) for case in self.cases}
        return next((each for each in ceilings if (each.name, each.case) in mine), None)


def probes(family: Family, machine: Machine, *, quick: bool) -> list[Probe]:
    """Those that the family's floors need; unless `quick`, the other general ones too."""
    groups = [group for group in family.groups if not group.sweep]
    if not groups:
        return []
    needed = {_read_ceiling(group) for group in groups}
    chosen = [probe for probe in _general_probes(machine) if probe.name in needed or not quick]
    if family.arithmetic_case is not None:
        for real in sorted({DTYPES[case.dtype].real for group in groups for case in group.cases}):
            case = family.arithmetic_case(groups[0].device, real, quick)
            chosen.append(Probe(ARITHMETIC.format(real), [case]))
    return chosen


def floor_microseconds(case: Case, group: Group, ceilings: Sequence[Ceiling]) -> float | None:
    by_name = {ceiling.name: ceiling for ceiling in ceilings}
    read = by_name.get(_read_ceiling(group))
    if read is None or group.sweep:
        return None
    arithmetic = by_name.get(ARITHMETIC.format(DTYPES[case.dtype].real))
    computing = case.operations / arithmetic.operations_per_microsecond if arithmetic else 0
    return max(case.least_bytes / read.bytes_per_microsecond, computing)


def _read_ceiling(group: Group) -> str:
    return CACHED_READ if group.cached else READ


def _general_probes(machine: Machine) -> list[Probe]:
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
        spellings=everywhere(spellings),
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
