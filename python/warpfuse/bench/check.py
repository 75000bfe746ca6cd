"""Compares a contender's result with the float64 reference."""

import math
from typing import Any

from warpfuse.bench.case import DTYPES, Case
from warpfuse.bench.frameworks import Framework

# The largest error, as a share of the largest value. Peers get more room: a plain running sum is
# less accurate than warpfuse promises to be, but it is not wrong.
OUR_TOLERANCE = {"bf16": 1e-2, "f16": 2e-3, "f32": 2e-5, "f64": 1e-12}
PEER_TOLERANCE = {"bf16": 5e-2, "f16": 1e-2, "f32": 2e-3, "f64": 1e-9}
# A peer that compares rounded magnitudes may settle a near tie the other way.
PEER_SHARE_OF_OTHER_INDICES = 1e-4
# For probabilities the tolerance bounds the error's norm; one entry may be this much further out.
WORST_PROBABILITY_FACTOR = 3


class WrongResultError(Exception):
    """A result disagrees with the reference; the message says how."""


def as_tuple(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple) else (result,)


def check(framework: Framework, case: Case, result: Any, reference: Any, *, peer: bool) -> None:
    """Raises WrongResultError unless every output agrees. `reference` belongs to `framework`."""
    outputs, expected_outputs = as_tuple(result), as_tuple(reference)
    if len(outputs) != len(expected_outputs):
        raise WrongResultError(f"{len(outputs)} outputs instead of {len(expected_outputs)}")
    tolerance = (PEER_TOLERANCE if peer else OUR_TOLERANCE)[DTYPES[case.dtype].real]
    all_terms = case.terms if isinstance(case.terms, tuple) else (case.terms,) * len(outputs)
    for *pair, terms in zip(outputs, expected_outputs, all_terms, strict=True):
        output, expected = map(framework.adopt, pair)
        if tuple(output.shape) != tuple(expected.shape):
            raise WrongResultError(
                f"shape {tuple(output.shape)} instead of {tuple(expected.shape)}"
            )
        if framework.is_integer(expected):
            different, count = int((output != expected).sum()), math.prod(expected.shape)
            if different > (count * PEER_SHARE_OF_OTHER_INDICES if peer else 0):
                raise WrongResultError(f"{different} of {count} integers differ")
            continue
        errors = abs(framework.copy(output, widen=True) - expected)
        error = _relative_error(case, errors, expected, terms)
        if not error <= tolerance:  # also true of NaN
            raise WrongResultError(f"relative error {error:.1e}, above {tolerance:.0e}")


def _relative_error(case: Case, errors: Any, expected: Any, terms: int) -> float:
    worst, largest = float(errors.max()), float(abs(expected).max())
    if not case.probabilities:
        # A sum can land near zero by chance; its rounding error does not shrink with it.
        return worst / max(largest, math.sqrt(terms))
    # A few are far above the rest, so the largest alone would hide errors in all the others.
    in_norm = math.sqrt(float((errors * errors).sum()) / float((expected * expected).sum()))
    return max(in_norm, worst / largest / WORST_PROBABILITY_FACTOR)
