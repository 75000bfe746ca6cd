"""Reads strain and template files in the HDF5 layout of GWOSC (gwosc.org)."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from common.inputs import InputError

from .signals import SEGMENT_SECONDS, Strain, Template

STRAIN_DATASET = "strain/Strain"
TEMPLATE_DATASET = "template"
MIN_SECONDS = 2 * SEGMENT_SECONDS  # With less, the noise estimate has next to nothing to average.


def read(paths: Sequence[Path]) -> tuple[list[Strain], Template]:
    """The strains and the one template. Contents tell them apart, so the order is free."""
    contents = [_read_file(path) for path in paths]
    strains = [content for content in contents if isinstance(content, Strain)]
    templates = [content for content in contents if isinstance(content, Template)]
    if not strains:
        raise InputError(f"no strain file was given (one with a dataset '{STRAIN_DATASET}')")
    if not templates:
        raise InputError(f"no template file was given (one with a dataset '{TEMPLATE_DATASET}')")
    if len(templates) > 1:
        raise InputError(f"{len(templates)} template files were given; give one")
    return strains, templates[0]


def _read_file(path: Path) -> Strain | Template:
    try:
        import h5py
    except ImportError:
        raise InputError("reading files needs h5py (pip install h5py)") from None
    try:
        path.open("rb").close()  # The system's reason is plainer than HDF5's.
        if not h5py.is_hdf5(path):
            raise InputError("not an HDF5 file")
        with h5py.File(path, "r") as file:
            if isinstance(file.get(STRAIN_DATASET), h5py.Dataset):
                return _read_strain(file, default_name=path.stem)
            if isinstance(file.get(TEMPLATE_DATASET), h5py.Dataset):
                return _read_template(file)
            raise InputError(f"has no dataset '{STRAIN_DATASET}' or '{TEMPLATE_DATASET}'")
    except OSError as error:
        reason = " ".join((error.strerror or str(error)).split())
        raise InputError(f"{path}: cannot be read: {reason}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _read_strain(file: Any, default_name: str) -> Strain:
    dataset = file[STRAIN_DATASET]
    start, spacing = _number(dataset, "Xstart"), _number(dataset, "Xspacing")
    if not 0 < spacing <= 1:
        raise InputError(f"attribute 'Xspacing' must be the seconds a sample, got {spacing:g}")
    samples = np.squeeze(dataset[()])
    if samples.ndim != 1 or samples.dtype.kind not in "fiu":
        raise InputError(f"'{STRAIN_DATASET}' must be one real series, got {_describe(dataset)}")

    strain = Strain(_detector(file) or default_name, samples.astype(np.float64), 1 / spacing, start)
    if len(samples) < round(MIN_SECONDS * strain.rate):
        raise InputError(
            f"too short: {len(samples) * spacing:g} s of strain, and estimating the noise takes "
            f"{MIN_SECONDS} s"
        )
    gaps = np.flatnonzero(~np.isfinite(samples))
    if gaps.size:
        raise InputError(
            f"the strain has gaps: {gaps.size} samples are NaN or infinite, the first at GPS "
            f"{strain.time_at(gaps[0]):.3f}; use a stretch without gaps"
        )
    if samples.min() == samples.max():
        raise InputError("the strain is constant, so it has no noise to estimate")
    return strain


def _read_template(file: Any) -> Template:
    dataset = file[TEMPLATE_DATASET]
    values = np.asarray(dataset[()])
    if values.ndim == 2 and 2 in values.shape and values.dtype.kind in "fiu":
        plus, cross = (values if len(values) == 2 else values.T).astype(np.float64)
        values = plus + 1j * cross
    if values.ndim != 1 or values.dtype.kind != "c":
        raise InputError(
            f"'{TEMPLATE_DATASET}' must be two real rows (plus, cross) or one complex series, "
            f"got {_describe(dataset)}"
        )
    if not np.isfinite(values).all():
        raise InputError("the template holds NaN or infinite samples")
    if not values[1:-1].any():  # The taper removes the two end samples.
        raise InputError("the template is empty or all zeros")
    states_rate = "meta" in file and "fs" in file["meta"].attrs
    rate = _number(file["meta"], "fs") if states_rate else None
    return Template(values.astype(np.complex128), rate)


def _number(node: Any, attribute: str) -> float:
    if attribute not in node.attrs:
        raise InputError(f"'{node.name}' has no attribute '{attribute}'")
    try:
        number = float(np.asarray(node.attrs[attribute]).item())
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"attribute '{attribute}' of '{node.name}' is not one finite number")
    return number


def _detector(file: Any) -> str | None:
    dataset = file.get("meta/Detector")
    if getattr(dataset, "size", 0) != 1:
        return None
    name = np.asarray(dataset[()]).item()
    return name.decode(errors="replace") if isinstance(name, bytes) else str(name)


def _describe(dataset: Any) -> str:
    return f"{dataset.dtype} of shape {dataset.shape}"
