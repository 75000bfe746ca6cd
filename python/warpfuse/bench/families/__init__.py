"""The benchmark's cases. Each module or package here is one family, and defines `FAMILY`."""

import importlib
import pkgutil

from warpfuse.bench.case import Family

ALL = "all"


def names() -> list[str]:
    return sorted(module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__))


def find(name: str) -> Family:
    """A saved run may be of a family that this version lacks, about which nothing is known."""
    return load(name) if name in names() else Family([])


def load(name: str) -> Family:
    family: Family = importlib.import_module(f"{__name__}.{name.replace('-', '_')}").FAMILY
    return family
