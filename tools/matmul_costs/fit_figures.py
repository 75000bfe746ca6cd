"""Fits the planner's figures to measured plans, and rewrites the file that holds them.

python fit_figures.py libmatmul_estimates.so times
"""

import sys

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csc_array
from times import FIGURES, NUMBER, Floats, Indices, Times, read_figures

# The search is over logarithms of figures, and errors are those of logarithms of times.
ROUNDS = 16
LONGEST_MOVE = 0.5
ANCHOR = 2e-5  # keeps a figure that few plans depend on near where it started
OUTLIER = 0.15  # larger errors count in proportion, not squared


def loss_of(times: Times, estimates: Floats) -> tuple[float, Floats]:
    """With its gradient in the estimates. The quicker plans of a problem weigh more."""
    error = estimates - times.measured
    weight = times.weight / (1 + 2 * times.regret) / len(error)
    size = np.sqrt(error**2 + OUTLIER**2)
    return float(weight @ size), weight * error / size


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
    times: Times, figures: Floats, slopes: csc_array, drift: Floats, longest: float
) -> Floats:
    """As if the estimates were linear in the figures."""
    base = times.estimates(figures)

    # Without it, the search would hardly move the figures that few plans depend on.
    scale = 1 / np.sqrt(slopes.power(2).sum(axis=0) / len(base) / OUTLIER + ANCHOR)

    def objective(scaled: Floats) -> tuple[float, Floats]:
        move = scaled * scale
        loss, gradient = loss_of(times, base + slopes @ move)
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
        longest = LONGEST_MOVE * min(1, (1 - done / rounds) ** 2 * 2)
        slopes = slopes_at(times, figures, reach)
        figures = figures + best_move(times, figures, slopes, figures - start, longest)
    return figures


def write_figures(figures: Floats) -> None:
    numbers = iter(np.exp(figures))
    FIGURES.write_text(NUMBER.sub(lambda _: f"{next(numbers):.3g}", FIGURES.read_text()))


def main(library: str, path: str) -> None:
    times = Times(library, path)
    write_figures(fit(times, read_figures()))
    times.report(times.estimates(read_figures()))


if __name__ == "__main__":
    main(*sys.argv[1:])
