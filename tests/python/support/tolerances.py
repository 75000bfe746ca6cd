"""Comparing results with an oracle's, within bounds that follow from rounding-error analysis."""

import math

import numpy as np

from support.dtypes import COMPLEXES, F32, INEXACT, limits, widen

# A complex product followed by a complex quotient.
ROUNDINGS_IN_A_TERM = 8
# Pairwise summation, as NumPy does it, starts from runs of this many terms added in turn.
SEQUENTIAL_RUN = 16


def unit_roundoff(dtype):
    return float(limits(dtype).eps) / 2


def working_roundoff(*dtypes):
    """That of work done in the most precise of these dtypes, and in f32 at the least."""
    return min(unit_roundoff(dtype) for dtype in (F32, *dtypes) if dtype in INEXACT)


def summation_bound(sum_of_magnitudes, terms, roundoff):
    """The worst error in forming `terms` products and adding them pairwise."""
    additions = min(terms - 1, SEQUENTIAL_RUN + math.log2(terms)) if terms else 0
    return (ROUNDINGS_IN_A_TERM + additions) * roundoff * sum_of_magnitudes


def _agrees(actual, exact, bound):
    rounded = exact.astype(actual.dtype)
    agrees = actual == rounded
    if actual.dtype not in INEXACT or agrees.all():
        return agrees
    if actual.dtype in COMPLEXES:
        return _agrees(actual.real, exact.real, bound) & _agrees(actual.imag, exact.imag, bound)
    agrees |= np.isnan(actual) & np.isnan(rounded)
    if bound is None:
        return agrees
    last_rounding = unit_roundoff(actual.dtype) * (np.abs(exact) + bound)
    allowed = bound + last_rounding + float(limits(actual.dtype).smallest_subnormal)
    return agrees | (np.isfinite(allowed) & (np.abs(widen(actual) - exact) <= allowed))


def assert_matches(actual, exact, bound=None, label="result"):
    """Assert that `actual` is a value within `bound` of `exact`, rounded once to its own dtype.

    Without a bound it must be `exact` itself, so rounded. Infinities and NaNs must coincide.
    """
    exact = np.asarray(exact)
    assert actual.shape == exact.shape, f"{label}: shape {actual.shape}, expected {exact.shape}"
    with np.errstate(all="ignore"):
        agrees = _agrees(actual, exact, bound)
    if not agrees.all():
        wrong = np.argwhere(~agrees)
        first = tuple(wrong[0].tolist())
        within = "exactly" if bound is None else f"± {np.broadcast_to(bound, exact.shape)[first]}"
        raise AssertionError(
            f"{label}: {len(wrong)} of {exact.size} wrong; "
            f"at {first} got {actual[first]}, expected {exact[first]} {within}"
        )


def assert_same_bits(actual, expected, label="result"):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), label
    got, wanted = (np.ascontiguousarray(x).reshape(-1) for x in (actual, expected))
    differs = got.view(np.uint8) != wanted.view(np.uint8)
    if differs.any():
        first = differs.argmax() // got.itemsize
        raise AssertionError(
            f"{label}: the bits of element {first} differ: {got[first]} and {wanted[first]}"
        )
