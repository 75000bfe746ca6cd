"""Series of cases in which one size grows in small steps, so that a cliff between kernels shows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from warpfuse.bench.case import SIZES, TORCH, Case, Group, Point

H100_MULTIPROCESSORS = 132  # many of the planners' rules count them


def ladder(low: int, high: int, *, steps: int = 2, edges: Iterable[int] = ()) -> list[int]:
    """The powers of two, their neighbours, and `steps` even steps from each power to the next.

    An edge is the last size before a planner changes kernel; it and the next size are added.
    """
    sizes = {size for edge in edges for size in (edge, edge + 1)}
    for power in (2**exponent for exponent in range(high.bit_length() + 1)):
        sizes |= {power - 1, power + 1, *(power + power * step // steps for step in range(steps))}
    return sorted(size for size in sizes if low <= size <= high)


def series(name: str, axis: str, sizes: Iterable[int], case: Callable[[int], Case]) -> list[Case]:
    return [replace(case(size), point=Point(name, axis, size)) for size in sizes]


def sizes_group(device: str, *all_series: Sequence[Case], long_rotation: bool = False) -> Group:
    cases = [case for each in all_series for case in each]
    return Group(SIZES, device, cases, cached=device == "cpu", long_rotation=long_rotation)


def without_spellings(case: Case, *prefixes: str) -> Case:
    """Less those of PyTorch's whose names start so."""
    kept = {
        name: how for name, how in case.spellings[TORCH].items() if not name.startswith(prefixes)
    }
    return replace(case, spellings={**case.spellings, TORCH: kept})


def size_text(size: int) -> str:
    """Of a power of two."""
    unit = min((size.bit_length() - 1) // 10, 3)
    return f"{size >> 10 * unit}{('', 'Ki', 'Mi', 'Gi')[unit]}"
