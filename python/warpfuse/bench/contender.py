"""One library's spelling of a case, ready to call."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import warpfuse as wf
from warpfuse.bench.case import WARPFUSE, Case, Operands, given
from warpfuse.bench.frameworks import Library
from warpfuse.bench.lineup import Lineup


@dataclass(frozen=True)
class Contender:
    library: str
    spelling: str
    framework: Library  # whose arrays it takes
    call: Callable[..., Any]
    shared_sets: Sequence[Operands]  # the primary framework's arrays
    prepare: Callable[..., Any] | None = None  # turns an input set into the one operand of `call`

    @functools.cached_property
    def operand_sets(self) -> list[Operands]:
        """Views of the shared input sets in this contender's framework."""
        sets = [tuple(map(self.framework.adopt, operands)) for operands in self.shared_sets]
        return sets if self.prepare is None else [(self.prepare(*operands),) for operands in sets]


def contenders_for(
    case: Case, lineup: Lineup, peers: Sequence[str], operand_sets: Sequence[Operands]
) -> Iterator[Contender]:
    """Every spelling of warpfuse and `peers`, all on the same memory."""

    def contender(library: str, name: str, arrays: Library, bound: Callable[..., Any]) -> Contender:
        if case.prepared:
            return Contender(library, name, arrays, operator.call, operand_sets, prepare=bound)
        return Contender(library, name, arrays, bound, operand_sets)

    for name, bound in given(wf, case.spellings.get(WARPFUSE, {})).items():
        yield contender(WARPFUSE, name, lineup.primary, bound)
    for peer in peers:
        library = lineup.libraries[peer]
        if peer in case.spellings and library.supports(case.dtype):
            for name, bound in library.bind(case.spellings[peer]).items():
                yield contender(peer, name, library, bound)
