"""The Vector family's sizes. The module here spells the operators."""

from collections.abc import Callable
from dataclasses import replace

from warpfuse.bench.case import TORCH, WARPFUSE, Case, Family, Group, Shape, Spellings
from warpfuse.bench.families.vector.operators import (
    abs_max_loc,
    correlate,
    cumsum,
    dot,
    extreme,
    inner,
    inner_widened,
    inner_with_template,
    max_loc,
    multiply_and_add,
    squared_norm,
    take,
    threshold_and_cluster,
    total,
    weighted_inner,
)
from warpfuse.bench.sizes import H100_MULTIPROCESSORS, ladder, series, size_text, sizes_group


def headline(*shapes: Shape) -> list[Case]:
    operators = (inner, weighted_inner, abs_max_loc, total, cumsum)
    return [operator(shape) for shape in shapes for operator in operators]


def remaining_operators(length: int) -> list[Case]:
    on_one_row = (dot, squared_norm, correlate, multiply_and_add, take, threshold_and_cluster)
    extremes = [extreme((length,), "min"), extreme((length,), "max"), max_loc((length,))]
    return extremes + [operator(length) for operator in on_one_row]


def _gpu_groups() -> list[Group]:
    batch, short, medium = (128, 2**19), (2**20, 32), (65536, 1000)
    columns, odd = (16384, 4096), (128, 2**19 + 1)
    main = headline((2**20,), (2**26,), batch)
    other = [
        *remaining_operators(2**26),
        *(operator(short) for operator in (total, inner, cumsum)),
        *(operator(medium) for operator in (total, abs_max_loc, cumsum)),
        *(operator(columns, axis=0) for operator in (total, extreme, cumsum)),
        *(operator(odd) for operator in (total, inner, cumsum)),
        total(batch, "bf16"),
        cumsum((2**26,), "f64"),
        weighted_inner((2**25,), "c128"),
        inner_widened((2**26,)),
        inner_with_template(batch),
    ]
    return [Group("headline", "cuda", main, main, compiled=True), Group("other", "cuda", other)]


def _cpu_groups() -> list[Group]:
    small, large = headline((2**16,), (64, 1024)), headline((2**23,), (128, 2**16))
    return [
        Group("in cache", "cpu", small + remaining_operators(2**16), small, cached=True),
        Group("out of cache", "cpu", large + remaining_operators(2**23)),
    ]


def _sizes(device: str, lengths: list[int], elements: int, row_lengths: list[int]) -> Group:
    def by_length(name: str, operator: Callable[[Shape], Case]) -> list[Case]:
        return series(f"{name}, one row", "length", lengths, lambda n: operator((n,)))

    def by_row_length(name: str, operator: Callable[[Shape], Case]) -> list[Case]:
        name = f"{name}, {size_text(elements)} elements"
        return series(name, "row length", row_lengths, lambda n: operator((elements // n, n)))

    operators = {"sum f32": total, "cumsum f32": cumsum, "abs_max_loc c64": abs_max_loc}
    ways = (by_length, by_row_length)
    return sizes_group(device, *(way(*each) for way in ways for each in operators.items()))


def _sizes_groups() -> list[Group]:
    # On an H100 a scan reads up to 64 KiB a multiprocessor twice, and 32 rows for each fill it.
    lengths = ladder(2**11, 2**26, edges=[H100_MULTIPROCESSORS * 2**14])
    row_lengths = ladder(2, 2**17, edges=[2**24 // (H100_MULTIPROCESSORS * 32)])
    return [
        _sizes("cuda", lengths, 2**24, row_lengths),
        _sizes("cpu", ladder(2**13, 2**20), 2**18, ladder(2, 2**9)),
    ]


def _host_case() -> Case:
    by_torch: Spellings = {
        "sum(x)": lambda torch, x: torch.sum(x),
        "sum(x, -1)": lambda torch, x: torch.sum(x, -1),
    }
    spellings = {WARPFUSE: {"sum(x)": lambda wf, x: wf.sum(x)}, TORCH: by_torch}
    return replace(total((1024,)), spellings=spellings)


FAMILY = Family([*_gpu_groups(), *_cpu_groups(), *_sizes_groups()], _host_case(), rehearsed=True)
