"""Measured plans, joined with what the planner makes of them."""

import ctypes
import re
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

COSTS = Path(__file__).parents[2] / "src/matmul/cuda/costs"
FIGURES = COSTS / "figures.cpp"
NUMBER = re.compile(r"(?<![\w.])\d+(?:\.\d+)?(?:e[-+]?\d+)?")
PLAIN_LIBRARY = re.compile(r"cublaslt( transposed)?")

RIVAL_LEAD = 0.06
# Long products are fewer, but take most of a user's time. Past this they weigh more, up to a limit.
LONG_MICROSECONDS, HEAVIEST = 20.0, 3.0
HELD_OUT = 8  # one problem in this many


def read_figures() -> Floats:
    return np.log([float(number) for number in NUMBER.findall(FIGURES.read_text())])


class Times:
    """A row for each measured plan that the planner still weighs, grouped by problem.

    Figures, times and estimates are all logarithms.
    """

    def __init__(self, library: str, path: str) -> None:
        self.native = ctypes.CDLL(library)
        figures = read_figures()
        if self.native.figure_count() != len(figures):
            sys.exit(f"{FIGURES} does not give every figure, or {library} is out of date")
        self.native.read_times(path.encode())
        problem = -1
        plans = []
        for line in Path(path).read_text().splitlines():
            if line.startswith("P "):
                problem += 1
            else:
                _, time, name = line.split(" ", 2)
                plans.append((problem, float(time), name))
        self._rows: Indices = np.arange(len(plans))
        self._rows = self._rows[np.isfinite(self.estimates(figures))]
        numbers, times, self.names = zip(*(plans[row] for row in self._rows), strict=True)
        _, self.starts, self.problem = np.unique(numbers, return_index=True, return_inverse=True)
        self.measured = np.log(times)
        self.regret = self.measured - self.least(self.measured)
        plain = np.array([bool(PLAIN_LIBRARY.fullmatch(name)) for name in self.names])
        rivalled = np.empty(len(self._rows), bool)
        self.native.mark_rivalled(self._rows.ctypes, ctypes.c_int64(len(rivalled)), rivalled.ctypes)
        peer = np.where(plain, self.measured - RIVAL_LEAD * rivalled, np.inf)
        self.library_loss = self.measured - self.least(peer)
        self.fitted = self.problem % HELD_OUT != 0
        length = np.exp(self.least(self.measured)) / LONG_MICROSECONDS
        self.weight = self.fitted * np.minimum(np.sqrt(1 + length), HEAVIEST)

    def least(self, values: Floats) -> Floats:
        """For each row, over its problem."""
        return np.asarray(np.minimum.reduceat(values, self.starts)[self.problem])

    def estimates(self, figures: Floats, which: Indices | slice = slice(None)) -> Floats:
        rows, plain_figures = np.ascontiguousarray(self._rows[which]), np.exp(figures)
        results = np.empty(len(rows))
        count = ctypes.c_int64(len(rows))
        self.native.estimate(plain_figures.ctypes, rows.ctypes, count, results.ctypes)
        return np.log(results)

    def parts(self, figures: Floats) -> NDArray[np.void]:
        """Two PlanParts for each row: of its kernel, and of its copies."""
        features = ("features", np.float32, (self.native.feature_count(),))
        part = np.dtype([("kind", np.int64), ("microseconds", np.float64), features], align=True)
        parts, plain_figures = np.empty((len(self._rows), 2), part), np.exp(figures)
        count = ctypes.c_int64(len(parts))
        self.native.describe(plain_figures.ctypes, self._rows.ctypes, count, parts.ctypes)
        return parts

    def report(self, estimates: Floats) -> None:
        chosen = np.lexsort((estimates, self.problem))[self.starts]
        for name, fitted in (("fitted", True), ("held out", False)):
            rows = chosen[self.fitted[chosen] == fitted]
            error = np.median(np.abs(estimates - self.measured)[self.fitted == fitted])
            print(
                f"{name}: {len(rows)} problems, median error {error:.1%};",
                f"the choice takes {np.exp(self.regret[rows].mean()):.3f} times the best time,",
                f"{np.mean(self.regret[rows] > 0.2):.2%} lose a fifth to it, and",
                f"{np.mean(self.library_loss[rows] > 0.1):.2%} lose a tenth to plain cuBLASLt",
            )
