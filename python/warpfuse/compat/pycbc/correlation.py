"""PyCBC's matched-filter back end: z = conj(x) * y, as a function and as two engines."""

from typing import Any

import warpfuse as wf


def _correlate_first(length: int, x: Any, y: Any, z: Any) -> None:
    # Reading `data`, unlike `_data`, brings a PyCBC array into the entered scheme.
    wf.correlate(x.data[:length], y.data[:length], out=z.data[:length])


def correlate(x: Any, y: Any, z: Any) -> None:
    """As in PyCBC's CPU back end, y and z may be longer than x."""
    _correlate_first(len(x), x, y, z)


def batch_correlate_execute(self: Any, y: Any) -> None:
    """Run a PyCBC ``BatchCorrelator``, whose vectors are separate allocations."""
    for x, z in zip(self.xs, self.zs, strict=True):
        _correlate_first(self.size, x, y, z)


class Correlator:
    """Correlates the same three arrays, with whatever they hold, at every call."""

    def __init__(self, x: Any, y: Any, z: Any) -> None:
        self._arrays = (x, y, z)

    def correlate(self) -> None:
        correlate(*self._arrays)


def _correlate_factory(x: Any, y: Any, z: Any) -> type[Correlator]:
    return Correlator
