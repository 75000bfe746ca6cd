"""The vocabulary in which a family describes its benchmark."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from warpfuse.bench.frameworks import Framework

WARPFUSE = "warpfuse"
NUMPY = "numpy"
TORCH = "torch"
COMPILE = "torch.compile"
CUPY = "cupy"
JAX = "jax"
LIGER = "liger"
QUACK = "quack"
SCIPY = "scipy"
CUSPARSE = "cusparse"
FLEX = "flex"
CUEQUIVARIANCE = "cuequivariance"
PEERS = (NUMPY, TORCH, COMPILE, CUPY, JAX, LIGER, QUACK, SCIPY, CUSPARSE, FLEX, CUEQUIVARIANCE)
EAGER_PEERS = (NUMPY, TORCH, SCIPY, CUSPARSE)  # the others compile at first use

SIZES = "sizes"  # the group whose cases are the points of series

Shape = tuple[int, ...]
Operands = tuple[Any, ...]

# Ways to write one computation, by name. Each is called with its library's module, then the
# operands, so that a file of cases imports no framework.
Spellings = Mapping[str, Callable[..., Any]]


def given(library: Any, spellings: Spellings) -> Spellings:
    """As functions of the operands alone."""
    return {name: functools.partial(each, library) for name, each in spellings.items()}


def everywhere(spellings: Spellings) -> dict[str, Spellings]:
    """For those that the array frameworks all write alike."""
    return dict.fromkeys((NUMPY, TORCH, CUPY), spellings)


@dataclass(frozen=True)
class ThenEager:
    """A spelling that ends in a library's kernel, which a compiler would only call.

    Only `first` is compiled, once for all the spellings that share it.
    """

    first: Callable[..., Any]
    then: Callable[..., Any]

    def __call__(self, library: Any, *operands: Any) -> Any:
        return self.then(library, self.first(library, *operands), *operands)


class DType(NamedTuple):
    full_name: str
    size: int
    real: str  # the type of one component


DTYPES = {
    "bf16": DType("bfloat16", 2, "bf16"),
    "f16": DType("float16", 2, "f16"),
    "f32": DType("float32", 4, "f32"),
    "f64": DType("float64", 8, "f64"),
    "c64": DType("complex64", 8, "f32"),
    "c128": DType("complex128", 16, "f64"),
}


class PlanSize(NamedTuple):
    plan_bytes: int
    index_bytes: int  # of the arrays that it was made from


@dataclass(frozen=True)
class Point:
    """A case's place in a series of growing sizes."""

    series: str
    axis: str  # what the size counts
    size: int


class Settled(NamedTuple):
    name: str
    least_bytes: int


class BenchError(Exception):
    """A request that cannot be met; the message says why."""


@dataclass(frozen=True)
class Case:
    """One computation at one size.

    `spellings` is keyed by library. The first spelling of each array framework should be its
    plainest: run on operands widened to float64, it is the reference for every result. A case whose
    operands are too large for that brings a `reference`, which widens them piece by piece.
    """

    name: str
    make_operands: Callable[[Framework], Operands]
    spellings: Mapping[str, Spellings]
    least_bytes: int  # what any implementation must read and write
    dtype: str  # the precision expected of the result
    # How many values are summed into an element, which scales its rounding error; or, by output.
    terms: int | tuple[int, ...] = 1
    operations: int = 0  # real multiplications and additions, where they can set the floor
    in_place: bool = False  # the first operand is overwritten
    probabilities: bool = False  # the results, or their gradients, are far smaller than 1
    reference: Callable[..., Any] | None = None
    baseline: str | None = None  # the case of its group with whose time warpfuse's is compared
    route: Callable[..., str] | None = None  # names warpfuse's; called as its spellings are
    prepared: bool = False  # each spelling sets one input set up, and returns the function to time
    waits: bool = False  # some contender waits for the GPU, so all are timed by the wall clock
    # Prepared spellings that build a plan for warpfuse's call, and return its PlanSize.
    plans: Spellings = field(default_factory=dict)
    # Gives the case its full name and least bytes, where these depend on data not yet made.
    settle: Callable[[Framework], Settled] | None = None
    point: Point | None = None


@dataclass(frozen=True)
class Group:
    """Cases that share a geometric mean."""

    name: str
    device: str
    cases: Sequence[Case]
    quick_cases: Sequence[Case] = ()
    compiled: bool = False  # torch.compile takes part, at a few seconds a case
    cached: bool = False  # one input set, which stays in the CPU's cache
    long_rotation: bool = False  # on a GPU, for kernels whose cache hints outlast the usual one
    sweep: bool = False  # hundreds of cases: timed briefly, without floors, and shown as a spread
    rounds: int = 1  # on a GPU, for cases so power-hungry that its clock drifts between contenders
    framework: str | None = None  # the group runs only where this one makes the data
    by_peer: bool = False  # the ratio to each peer is shown, not only to the best

    @property
    def brief(self) -> bool:
        """Whether its cases are so many that each is timed briefly."""
        return self.sweep or self.name == SIZES

    def admits(self, library: str) -> bool:
        if self.name == SIZES:
            return library in (WARPFUSE, *EAGER_PEERS)
        return library != COMPILE or self.compiled


@dataclass(frozen=True)
class Family:
    groups: Sequence[Group]
    host_case: Case | None = None  # a call so small that its time is the host's, not the GPU's
    preferred_framework: str | None = None  # makes the data where it is installed
    unusual_peers: Sequence[str] = ()  # take part only when asked for, or when they make the data
    rehearsed: bool = False  # peers on PyTorch compile ahead; their spellings must pickle
    # The case with the highest rate of operations: by device, real dtype and whether to be quick.
    arithmetic_case: Callable[[str, str, bool], Case] | None = None
    title: str | None = None  # where its name in the command is not enough
    torch_on_gpu: str | None = None  # says which of PyTorch's kernels the peer of that name runs
    method: str = ""  # what a report should say about these cases, as Markdown list items
    # The groups with cases on a user's files: by their paths, and whether to have no other case.
    groups_for_files: Callable[[Sequence[Path], bool], Sequence[Group]] | None = None

    def libraries(self, device: str) -> set[str]:
        """Those that spell any of the device's cases."""
        return {
            library
            for group in self.groups
            if group.device == device
            for case in group.cases
            for library in case.spellings
            if group.admits(library)
        }

    def cases_of(self, library: str) -> list[Case]:
        groups = (group for group in self.groups if group.admits(library))
        return [case for group in groups for case in group.cases if library in case.spellings]
