"""A made-up event: one chirp, buried in the coloured noise of two detectors."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .signals import Strain, Template

RATE = 4096.0
LENGTH = 64 * int(RATE)
GPS_START = 1_000_000_000.0


class Injection(NamedTuple):
    detector: str
    merger: int  # A sample index.
    snr: float
    phase: float


INJECTIONS = (Injection("Sim1", 150_000, 20, 0.7), Injection("Sim2", 150_029, 15, 2.9))


def chirp() -> NDArray[np.complex128]:
    """Two stars spiralling together, to leading order; they merge at the middle sample."""
    seconds, final_hz, final_seconds = 2.0, 400.0, 0.004
    time = (np.arange(LENGTH) - LENGTH // 2) / RATE
    remaining = 1 + np.maximum(-time, 0) / final_seconds
    frequency = final_hz * remaining ** (-3 / 8)
    fade_in = np.clip(4 * (time + seconds), 0, 1)
    ring_down = np.exp(-np.maximum(time, 0) / final_seconds)
    amplitude = 1e-21 * remaining ** (-1 / 4) * fade_in * ring_down
    return np.asarray(amplitude * np.exp(2j * np.pi * np.cumsum(frequency) / RATE))


def noise_density(frequency: NDArray[np.floating]) -> NDArray[np.float64]:
    """Like a real detector's: a seismic wall, a quiet band near 100 Hz, rising shot noise."""
    return np.asarray(5e-47 * ((45 / np.maximum(frequency, 10)) ** 8 + 1 + (frequency / 300) ** 2))


def simulate(seed: int) -> tuple[list[Strain], Template]:
    random = np.random.default_rng(seed)
    template = chirp()
    density = noise_density(np.fft.rfftfreq(LENGTH, 1 / RATE))
    strains = []
    for injection in INJECTIONS:
        white = np.fft.rfft(random.standard_normal(LENGTH))
        noise = np.fft.irfft(white * np.sqrt(density * RATE / 2))
        arriving = np.roll(template, injection.merger - LENGTH // 2)
        signal = (arriving * np.exp(1j * injection.phase)).real
        snr = np.sqrt(4 / (RATE * LENGTH) * np.sum(np.abs(np.fft.rfft(signal)) ** 2 / density))
        samples = noise + signal * (injection.snr / snr)
        strains.append(Strain(injection.detector, samples, RATE, GPS_START))
    return strains, Template(template, RATE)
