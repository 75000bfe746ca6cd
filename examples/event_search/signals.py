"""Strain and templates on the host, and how a template is made to fit a strain."""

import math
from dataclasses import dataclass

import numpy as np
from common.inputs import InputError
from numpy.typing import NDArray

SEGMENT_SECONDS = 4  # Of the segments that the noise estimate averages.
TAPER_FRACTION = 1 / 8


@dataclass(frozen=True, eq=False)
class Strain:
    detector: str
    samples: NDArray[np.float64]
    rate: float  # Hz
    start: float  # GPS seconds

    def time_at(self, index: int) -> float:
        return self.start + index / self.rate


@dataclass(frozen=True, eq=False)
class Template:
    """Both polarisations, as plus + i * cross, with the merger near the middle sample."""

    samples: NDArray[np.complex128]
    rate: float | None  # Hz; None if the file does not say.


def taper(length: int) -> NDArray[np.float64]:
    """A symmetric Tukey window: it fades both ends out, so that the FFT sees no jump."""
    position = np.linspace(0, 1, length)
    rise = np.minimum(np.minimum(position, 1 - position) / (TAPER_FRACTION / 2), 1)
    return np.asarray(np.sin(np.pi / 2 * rise) ** 2)


def fit_template(template: Template, strain: Strain) -> NDArray[np.complex128]:
    """The tapered template, cut or padded about its middle to the strain's length."""
    length, target = len(template.samples), len(strain.samples)
    if template.rate is None and length != target:
        raise InputError(
            f"the template has {length} samples and {strain.detector} has {target}, and the "
            "template states no sample rate (attribute 'fs' of 'meta') to line them up by"
        )
    if template.rate is not None and not math.isclose(template.rate, strain.rate, rel_tol=1e-6):
        raise InputError(
            f"the template's sample rate is {template.rate:g} Hz but {strain.detector}'s is "
            f"{strain.rate:g} Hz; use files of one rate"
        )

    kept = min(length, target)
    first = length // 2 - kept // 2
    if not first <= np.abs(template.samples).argmax() < first + kept:
        raise InputError(
            f"the template has {length} samples, and cutting it about its middle to "
            f"{strain.detector}'s {target} would lose its peak"
        )
    before = target // 2 - kept // 2
    tapered = template.samples[first : first + kept] * taper(kept)
    return np.pad(tapered, (before, target - kept - before))
