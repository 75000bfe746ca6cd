"""Fits the planner's figures to measured plans, and rewrites the file that holds them.

    python fit.py libmatmul_estimates.so times

Estimates should be near the times, but above all the least estimate should be a quick plan's.
"""

import ctypes
import re
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.sparse import csc_array

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

FIGURES = Path(__file__).parents[2] / "src/matmul/cuda/costs/figures.cpp"
NUMBER = re.compile(r"(?<![\w.])\d+(?:\.\d+)?(?:e[-+]?\d+)?")
PLAIN_LIBRARY = re.compile(r"cublaslt( transposed)?")

# The search is over logarithms of figures, and errors are those of logarithms of times.
ROUNDS = 24
LONGEST_MOVE = 0.5
ANCHOR = 2e-5  # keeps a figure that few plans depend on near where it started
OUTLIER = 0.15  # larger errors count in proportion, not squared
CHOICE_WEIGHT = 0.3
CHOICE_BLUR = 0.1  # estimates this close together share the choice
# A user forgives a gain that we miss sooner than a loss to the call that they make today.
LIBRARY_LOSS_WEIGHT = 25.0
LIBRARY_BLUR = 0.04  # their call may be this much quicker than ours, or slower
RIVAL_LEAD = 0.06
# One cliff does more harm than many small losses.
CLIFF, CLIFF_WEIGHT = 0.1, 3.0
# Long products are fewer, but take most of a user's time. Past this they weigh more, up to a limit.
LONG_MICROSECONDS, HEAVIEST = 20.0, 3.0
HELD_OUT = 8  # one problem in this many


class Times:
    """A row for each measured plan that the planner still weighs, grouped by problem."""

    def __init__(self, library: str, path: str, figures: Floats) -> None:
        self._native = ctypes.CDLL(library)
        if self._native.figure_count() != len(figures):
            sys.exit(f"{FIGURES} does not give every figure, or {library} is out of date")
        self._native.read_times(path.encode())
        problems: list[str] = []
        plans = []
        for line in Path(path).read_text().splitlines():
            if line.startswith("P "):
                problems.append(line[2:])
            else:
                _, time, name = line.split(" ", 2)
                plans.append((len(problems) - 1, float(time), name))
        self._rows: Indices = np.arange(len(plans))
        self._rows = self._rows[np.isfinite(self.estimates(figures))]
        numbers, times, self.names = zip(*(plans[row] for row in self._rows), strict=True)
        kept, self.starts, self.problem = np.unique(numbers, return_index=True, return_inverse=True)
        self.problems = [problems[number] for number in kept]
        self.measured = np.log(times)
        self.regret = self.measured - self.least(self.measured)
        plain = np.array([bool(PLAIN_LIBRARY.fullmatch(name)) for name in self.names])
        rivalled = np.empty(len(self._rows), bool)
        self._native.mark_rivalled(
            self._rows.ctypes, ctypes.c_int64(len(rivalled)), rivalled.ctypes
        )
        peer = np.where(plain, self.measured - RIVAL_LEAD * rivalled, np.inf)
        self.library_loss = self.measured - self.least(peer)
        self.fitted = self.problem % HELD_OUT != 0
        length = np.exp(self.least(self.measured)) / LONG_MICROSECONDS
        self.weight = self.fitted * np.minimum(np.sqrt(1 + length), HEAVIEST)

    def least(self, values: Floats) -> Floats:
        """For each row, over its problem."""
        return np.asarray(np.minimum.reduceat(values, self.starts)[self.problem])

    def total(self, values: Floats) -> Floats:
        """Likewise."""
        return np.asarray(np.add.reduceat(values, self.starts)[self.problem])

    def estimates(self, figures: Floats, which: Indices | slice = slice(None)) -> Floats:
        rows, plain_figures = np.ascontiguousarray(self._rows[which]), np.exp(figures)
        results = np.empty(len(rows))
        count = ctypes.c_int64(len(rows))
        self._native.estimate(plain_figures.ctypes, rows.ctypes, count, results.ctypes)
        return np.log(results)

    def chosen(self, estimates: Floats) -> Indices:
        return np.asarray(np.lexsort((estimates, self.problem))[self.starts])


def loss_of(times: Times, estimates: Floats, choice_weight: float) -> tuple[float, Floats]:
    """With its gradient in the estimates."""
    error = estimates - times.measured
    weight = times.weight / (1 + 2 * times.regret) / len(error)
    size = np.sqrt(error**2 + OUTLIER**2)
    share = np.exp((times.least(estimates) - estimates) / CHOICE_BLUR)
    share /= times.total(share)
    library_loss = LIBRARY_BLUR * np.logaddexp(0, times.library_loss / LIBRARY_BLUR - 1)
    cliff = np.maximum(times.regret - CLIFF, 0)
    harm = times.regret + LIBRARY_LOSS_WEIGHT * library_loss + CLIFF_WEIGHT * cliff
    harm *= times.weight * choice_weight / len(times.starts)
    gradient = weight * error / size - share * (harm - times.total(share * harm)) / CHOICE_BLUR
    return float(weight @ size + share @ harm), gradient


def slopes_at(times: Times, figures: Floats, reach: list[Indices]) -> csc_array:
    step = 1e-5
    base = times.estimates(figures)
    nudged = figures + step * np.eye(len(figures))
    columns = [
        (times.estimates(each, rows) - base[rows]) / step
        for each, rows in zip(nudged, reach, strict=True)
    ]
    starts = np.cumsum([0, *map(len, reach)])
    return csc_array(
        (np.concatenate(columns), np.concatenate(reach), starts), (len(base), len(figures))
    )


def best_move(
    times: Times, figures: Floats, slopes: csc_array, drift: Floats, weight: float, longest: float
) -> Floats:
    """As if the estimates were linear in the figures."""
    base = times.estimates(figures)

    # Without it, the search would hardly move the figures that few plans depend on.
    scale = 1 / np.sqrt(slopes.power(2).sum(axis=0) / len(base) / OUTLIER + ANCHOR)

    def objective(scaled: Floats) -> tuple[float, Floats]:
        move = scaled * scale
        loss, gradient = loss_of(times, base + slopes @ move, weight)
        away = drift + move
        loss += ANCHOR * float(away @ away) / 2
        return loss, (slopes.T @ gradient + ANCHOR * away) * scale

    bounds = [(-longest / each, longest / each) for each in scale]
    found = minimize(objective, 0 * figures, jac=True, bounds=bounds, options={"maxiter": 60})
    return np.asarray(found.x * scale)


def fit(times: Times, start: Floats, rounds: int = ROUNDS) -> Floats:
    base = times.estimates(start)
    reach = [np.flatnonzero(times.estimates(each) != base) for each in start + np.eye(len(start))]
    figures = start
    for done in range(rounds):
        # Choices mean little until the estimates are roughly right.
        weight = CHOICE_WEIGHT if done >= rounds // 2 else 0
        longest = LONGEST_MOVE * min(1, (1 - done / rounds) ** 2 * 2)
        slopes = slopes_at(times, figures, reach)
        figures = figures + best_move(times, figures, slopes, figures - start, weight, longest)
    return figures


def report(times: Times, figures: Floats) -> None:
    estimates = times.estimates(figures)
    chosen = times.chosen(estimates)
    for name, fitted in (("fitted", True), ("held out", False)):
        rows = chosen[times.fitted[chosen] == fitted]
        error = np.median(np.abs(estimates - times.measured)[times.fitted == fitted])
        print(
            f"{name}: {len(rows)} problems, median error {error:.1%};",
            f"the choice takes {np.exp(times.regret[rows].mean()):.3f} times the best plan's time,",
            f"{np.mean(times.regret[rows] > 0.2):.2%} lose a fifth to it,",
            f"and {np.mean(times.library_loss[rows] > 0.1):.2%} lose a tenth to plain cuBLASLt",
        )


def read_figures() -> Floats:
    return np.log([float(number) for number in NUMBER.findall(FIGURES.read_text())])


def write_figures(figures: Floats) -> None:
    numbers = iter(np.exp(figures))
    FIGURES.write_text(NUMBER.sub(lambda _: f"{next(numbers):.3g}", FIGURES.read_text()))


def main(library: str, path: str) -> None:
    figures = read_figures()
    times = Times(library, path, figures)
    write_figures(fit(times, figures))
    report(times, read_figures())


if __name__ == "__main__":
    main(*sys.argv[1:])
