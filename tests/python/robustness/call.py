"""A call of any operator, in the one form that every test here takes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from support.backends import NumPyBackend
from support.layouts import PACKED, place_each
from support.tolerances import assert_same_bits


class Held(NamedTuple):
    """What a placed array held after a call. It stands in for that array."""

    array: np.ndarray

    def read(self):
        return self.array


class Outcome(NamedTuple):
    """Host copies. A result that is one of the arguments is the very array in `held`."""

    held: dict
    results: tuple


@dataclass
class Call:
    """`arrays` has the inputs' host values, and the old values of those that are `written`.

    `run(backend, placed)` gives a tuple of results. `verify(backend, held, results)` holds an
    Outcome to the family's oracle.
    """

    description: str
    arrays: dict
    layouts: dict
    run: Callable
    verify: Callable
    written: tuple = ()
    uses_atomics: bool = False

    def __str__(self):
        lines = [self.description]
        for name, values in self.arrays.items():
            stored = [
                n if step else 1 for n, step in zip(values.shape, values.strides, strict=True)
            ]
            expanded = f" from {stored}" if values.size and stored != list(values.shape) else ""
            layout = vars(self.layouts.get(name, PACKED))
            unusual = {field: value for field, value in layout.items() if value}
            lines.append(f"  {name}: {values.dtype}{list(values.shape)}{expanded} {unusual}")
        return "\n".join(lines)

    def place(self, backend):
        return place_each(backend, self.arrays, self.layouts)

    def read_back(self, backend, placed, results):
        """Also checks the poison round every argument, and that only `written` ones changed."""
        held = {name: Held(each.read()) for name, each in placed.items()}
        for name in held.keys() - self.written:
            assert_same_bits(held[name].array, self.arrays[name], f"{name}, which is only read")
        assert all(map(backend.owns, results)), f"the results are {list(map(type, results))}"
        given = {id(placed[name].array): held[name].array for name in held}
        found = (given[id(x)] if id(x) in given else backend.read(x) for x in results)
        return Outcome(held, tuple(found))

    def outcome(self, backend):
        placed = self.place(backend)
        return self.read_back(backend, placed, self.run(backend, placed))

    def assert_right(self, backend, outcome):
        host = NumPyBackend()
        host.on_gpu = backend.on_gpu  # which some bounds depend on
        self.verify(host, *outcome)

    def assert_repeated(self, backend, outcome, first):
        """To the bit, where that is promised."""
        if self.uses_atomics and backend.on_gpu:
            return self.assert_right(backend, outcome)
        for name in self.written:
            assert_same_bits(outcome.held[name].array, first.held[name].array, f"{name} of {self}")
        for place, pair in enumerate(zip(outcome.results, first.results, strict=True)):
            assert_same_bits(*pair, f"result {place} of {self}")


def arrays_in(placed):
    return {name: each.array for name, each in placed.items()}
