"""Find a gravitational-wave event in detector strain with a matched filter.

    python examples/find_event.py                                  # a simulated chirp
    python examples/find_event.py H1.hdf5 L1.hdf5 template.hdf5    # GWOSC files, in any order

A matched filter slides a template of the expected signal along the strain, trusting each frequency
by how quiet the detector is there. The result is a signal-to-noise ratio (SNR) for every moment;
an event is a peak in it. The FFTs come from NumPy, CuPy or PyTorch, and the sums, products and
searches from warpfuse, whose calls are the same for all three.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from common.framework import Framework, add_framework_options, choose_framework
from common.inputs import InputError
from event_search import files, simulation
from event_search.signals import SEGMENT_SECONDS, Strain, Template, fit_template, taper

import warpfuse as wf

CLUSTER_SECONDS = 1  # A loud event rings for a while; report it once.


@dataclass(frozen=True)
class Peak:
    snr: float
    index: int


@dataclass(frozen=True)
class Result:
    loudest: Peak
    triggers: list[Peak]


def noise_density(framework: Framework, strain: Any, rate: float) -> Any:
    """Step 1: each detector's noise power at each FFT bin, by Welch's method."""
    length = strain.shape[-1]
    segment = 2 * round(SEGMENT_SECONDS * rate / 2)
    window = np.blackman(segment)

    # Cut the strain into half-overlapping segments, and average their power spectra.
    starts = np.arange(0, length - segment + 1, segment // 2)
    segments = wf.take(strain, framework.upload(starts[:, None] + np.arange(segment)))
    spectra = framework.xp.fft.rfft(segments * framework.upload(window))
    density = wf.sum(wf.squared_norm(spectra), axis=-2)
    density /= len(starts) * rate * float(wf.inner(window, window))
    density[:, 1:-1] *= 2  # One-sided: add the negative frequencies' share.

    # The whole strain's FFT has finer bins than a segment's, so interpolate.
    position = np.abs(np.fft.fftfreq(length)) * segment
    below = np.minimum(position.astype(np.int64), segment // 2 - 1)
    left = wf.take(density, framework.upload(below))
    right = wf.take(density, framework.upload(below + 1))
    return wf.multiply_and_add(left, right - left, framework.upload(position - below))


def matched_filter(
    framework: Framework, strain: Any, template: Any, rate: float, precision: str
) -> Any:
    """Step 2: the complex SNR at each sample of ``strain``, which is [detectors, samples]."""
    xp = framework.xp
    length = strain.shape[-1]
    delta_f = rate / length

    # The noise is far louder at 10 Hz than at 100 Hz, and in single precision its rounding would
    # leak into the quiet band. So the spectra are made in double, and then narrowed.
    complex_type = getattr(xp, precision)
    real_type = xp.float32 if precision == "complex64" else xp.float64
    tapered = strain * framework.upload(taper(length))
    data = xp.asarray(xp.fft.fft(tapered) / rate, dtype=complex_type)
    model = xp.asarray(xp.fft.fft(template) / rate, dtype=complex_type)
    noise = xp.asarray(noise_density(framework, strain, rate), dtype=real_type)

    # sigma is how loud the template itself would be; it broadcasts against each detector's noise.
    sigma = xp.sqrt(delta_f * wf.weighted_inner(model, model, noise, keepdims=True).real)

    # A product of spectra is a correlation in time: one inverse FFT tries every arrival time.
    snr = xp.fft.ifft(wf.correlate(model, data) / noise, norm="forward") * (2 * delta_f / sigma)
    return xp.roll(snr, length // 2, -1)  # Times refer to the template's middle, the merger.


def find_peaks(snr: Any, rate: float, threshold: float) -> list[Result]:
    """Step 3: each detector's loudest sample, and all its separate peaks above the threshold."""
    loudest = map(Peak, *(array.tolist() for array in wf.abs_max_loc(snr)))
    values, indices, counts = wf.threshold_and_cluster(
        snr, threshold, window=round(CLUSTER_SECONDS * rate)
    )
    # Not abs(): each framework rounds its own way, and one peak would print as two SNRs.
    snrs, _ = wf.abs_max_loc(values[..., None])
    return [
        Result(peak, list(map(Peak, snrs[row, :n].tolist(), indices[row, :n].tolist())))
        for row, (peak, n) in enumerate(zip(loudest, counts.tolist(), strict=True))
    ]


def near_one(samples: Any) -> Any:
    """Rescale by a power of two, which is exact and which the SNR does not depend on.

    Strain is about 1e-21, so its power would underflow in single precision.
    """
    _, exponent = np.frexp(np.abs(samples).max())
    return samples * 2.0 ** -int(exponent)


def search(
    framework: Framework,
    strains: Sequence[Strain],
    template: Template,
    precision: str = "complex128",
    threshold: float = 8.0,
) -> list[Result]:
    """One result for each strain. Those of one length and sample rate go as one batch."""
    batches = defaultdict(list)
    for strain in strains:
        batches[len(strain.samples), strain.rate].append(strain)

    results: dict[Strain, Result] = {}
    for (_, rate), batch in batches.items():
        samples = framework.upload(np.stack([near_one(strain.samples) for strain in batch]))
        model = framework.upload(near_one(fit_template(template, batch[0])))
        snr = matched_filter(framework, samples, model, rate, precision)
        results.update(zip(batch, find_peaks(snr, rate, threshold), strict=True))
    return [results[strain] for strain in strains]


def report(strains: Sequence[Strain], results: Sequence[Result], threshold: float) -> None:
    width = max(len("Detector"), *(len(strain.detector) for strain in strains))

    def print_row(strain: Strain, peak: Peak) -> None:
        time = strain.time_at(peak.index)
        print(f"{strain.detector:<{width}} {peak.snr:11.6f} {peak.index:9} {time:18.6f}")

    print(f"\n{'Detector':<{width}} {'Peak SNR':>11} {'Index':>9} {'GPS time':>18}")
    for strain, result in zip(strains, results, strict=True):
        print_row(strain, result.loudest)
    print(f"\nTriggers above SNR {threshold:g}: {sum(len(result.triggers) for result in results)}")
    for strain, result in zip(strains, results, strict=True):
        for trigger in result.triggers:
            print_row(strain, trigger)


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("files", nargs="*", type=Path, metavar="FILE", help="strain files and one template file")
    add_framework_options(parser)
    add("--precision", choices=["complex128", "complex64"], default="complex128")
    add("--threshold", type=float, default=8.0, help="the SNR that a trigger exceeds (default: 8)")
    add("--seed", type=int, default=0, help="of the simulated noise (default: 0)")
    arguments = parser.parse_intermixed_args(argv)
    if not arguments.threshold >= 0:
        parser.error(f"--threshold must be 0 or more, got {arguments.threshold}")
    if arguments.seed < 0:
        parser.error(f"--seed must be 0 or more, got {arguments.seed}")
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse_arguments(argv)
    try:
        framework = choose_framework(arguments.framework, arguments.device)
        if arguments.files:
            strains, template = files.read(arguments.files)
        else:
            strains, template = simulation.simulate(arguments.seed)
        results = search(framework, strains, template, arguments.precision, arguments.threshold)
    except InputError as error:
        print(f"find_event: {error}", file=sys.stderr)
        return 1

    print(f"Ran on {framework.device} with {framework.name}, in {arguments.precision}.")
    if framework.why_not_cuda:
        print(f"Not on the GPU: {framework.why_not_cuda}")
    if not arguments.files:
        for strain, injection, result in zip(strains, simulation.INJECTIONS, results, strict=True):
            print(
                f"{strain.detector}: a chirp of SNR {injection.snr:g} was injected at index "
                f"{injection.merger} and found at index {result.loudest.index}."
            )
    report(strains, results, arguments.threshold)
    return 0


if __name__ == "__main__":
    sys.exit(main())
