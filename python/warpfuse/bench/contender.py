"""One library's spelling of a case, ready to call."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import warpfuse as wf
from warpfuse.bench.case import WARPFUSE, Case, Operands
from warpfuse.bench.frameworks import Library
from warpfuse.bench.lineup import Lineup


@dataclass(frozen=True)
class Contender:
    library: str
    spelling: str
    framework: Library  # whose arrays it takes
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
    for name, spelling in case.spellings.get(WARPFUSE, {}).items():
        call = functools.partial(spelling, wf)
        yield Contender(WARPFUSE, name, lineup.primary, call, operand_sets)
    for peer in peers:
        library = lineup.libraries[peer]
        if peer in case.spellings and library.supports(case.dtype):
            for name, bound in library.bind(case.spellings[peer]).items():
                yield Contender(peer, name, library, bound, operand_sets)
