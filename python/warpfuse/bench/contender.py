"""One library's spelling of a case, ready to call."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import warpfuse as wf
from warpfuse.bench.case import COMPILE, TORCH, WARPFUSE, Case, Operands
from warpfuse.bench.frameworks import Framework
from warpfuse.bench.lineup import Lineup


@dataclass(frozen=True)
class Contender:
    library: str
    spelling: str
    framework: Framework  # whose arrays it takes
    call: Callable[..., Any]
    shared_sets: Sequence[Operands]  # the primary framework's arrays

    @functools.cached_property
    def operand_sets(self) -> list[Operands]:
        """Views of the shared input sets in this contender's framework."""
        return [tuple(map(self.framework.adopt, operands)) for operands in self.shared_sets]


def contenders_for(
    case: Case, lineup: Lineup, peers: Sequence[str], operand_sets: Sequence[Operands]
) -> Iterator[Contender]:
    """Every spelling of warpfuse and `peers`, all on the same memory."""
    for library in (WARPFUSE, *peers):
        owner = {WARPFUSE: lineup.primary.name, COMPILE: TORCH}.get(library, library)
        framework = lineup.frameworks[owner]
        if library not in case.spellings or not framework.supports(case.dtype):
            continue
        module: Any = wf if library == WARPFUSE else framework.module
        if library == COMPILE:
            module.compiler.reset()  # or earlier cases' shapes would use up the recompile limit
        for name, spelling in case.spellings[library].items():
            if library == COMPILE:
                spelling = module.compile(spelling, dynamic=False, fullgraph=True)
            call = functools.partial(spelling, module)
            yield Contender(library, name, framework, call, operand_sets)
