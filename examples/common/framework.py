"""Chooses the array framework and the device. An example is written once for all of them."""

import argparse
import importlib
from dataclasses import dataclass, replace
from typing import Any

import warpfuse as wf

from .inputs import InputError

# Each framework's devices. Without a choice, the first framework that works is used.
FRAMEWORKS = {"numpy": ("cpu",), "cupy": ("cuda",), "torch": ("cpu", "cuda")}


@dataclass(frozen=True)
class Framework:
    name: str
    device: str
    xp: Any  # The framework's module.
    why_not_cuda: str | None = None  # Set if the CPU was not asked for, but was all there is.

    def upload(self, array: Any) -> Any:
        """A NumPy array as this framework's, on its device."""
        if self.name == "torch":
            return self.xp.from_numpy(array).to(self.device)
        return self.xp.asarray(array)

    def download(self, array: Any) -> Any:
        """The reverse of `upload`."""
        if self.name == "torch":
            return array.cpu().numpy()
        return array.get() if self.name == "cupy" else array


def add_framework_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", choices=["cpu", "cuda"], help="default: the best present")
    add("--framework", choices=FRAMEWORKS, help="default: the first that runs on the device")


def choose_framework(name: str | None, device: str | None) -> Framework:
    """What was asked for, or an InputError. Whatever is None becomes the best present."""
    if device is None and name is not None and len(FRAMEWORKS[name]) == 1:
        device = FRAMEWORKS[name][0]
    if device is not None:
        return _first_that_loads(name, device)
    try:
        return _first_that_loads(name, "cuda")
    except InputError as error:
        return replace(_first_that_loads(name, "cpu"), why_not_cuda=str(error))


def _first_that_loads(wanted: str | None, device: str) -> Framework:
    if wanted is not None and device not in FRAMEWORKS[wanted]:
        raise InputError(f"{wanted} does not run on device {device}")
    if device == "cuda" and not wf.cuda_available():
        raise InputError(f"CUDA is off: {wf.info().cuda_off_reason}")
    reasons = []
    for name, devices in FRAMEWORKS.items():
        if device not in devices or wanted not in (None, name):
            continue
        try:
            module = importlib.import_module(name)
        except ImportError as error:
            reasons.append(f"{name} cannot be imported ({' '.join(str(error).split())})")
            continue
        if name == "torch" and device == "cuda" and not module.cuda.is_available():
            reasons.append("torch sees no GPU")
            continue
        return Framework(name, device, module)
    raise InputError("; ".join(reasons))
