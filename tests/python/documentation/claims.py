"""What docs/support.md says, as data. A cell that it cannot read fails the tests."""

import re
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from documentation.pages import ROOT, Page
from support.dtypes import BF16, C64, C128, F8, F16, F32, F64, I8, INEXACT, INTEGERS

PAGE = Page(ROOT / "docs" / "support.md")

_DTYPES = {
    "f16": (F16,),
    "bf16": (BF16,),
    "f32": (F32,),
    "f64": (F64,),
    "c64": (C64,),
    "c128": (C128,),
    "int": INTEGERS,
    "other int": tuple(map(np.dtype, ["bool", "i1", "i2", "u1", "u2", "u4", "u8"])),
    "f8": (F8,),
    "uint32": (np.dtype("uint32"),),
    "int8": (I8,),
    "uint8": (np.dtype("uint8"),),
    "float8_e4m3fn": (F8,),
    "float8_e5m2": (np.dtype(ml_dtypes.float8_e5m2),),
}
TRANSFORMS = ("grad", "2nd", "jvp", "vmap")
_MARKS = {"✓": True, "no": False}


@dataclass(frozen=True)
class Claims:
    dtypes: dict
    """Whether each is taken."""
    transforms: dict

    def taken(self):
        return [dtype for dtype, is_taken in self.dtypes.items() if is_taken]

    def refused(self):
        return [dtype for dtype, is_taken in self.dtypes.items() if not is_taken]

    def moving(self, transform):
        """The dtypes that a transform applies to."""
        return [dtype for dtype in self.taken() if transform == "vmap" or dtype in INEXACT]


def _names(cell):
    return re.findall(r"`([\w.]+)`", cell)


def _by_operator(first_heading, prefix=""):
    claims = {}
    for row in PAGE.tables(first_heading):
        names = _names(row.pop(first_heading))
        marks = {heading: _MARKS[cell] for heading, cell in row.items()}
        transforms = {name: marks.pop(name) for name in TRANSFORMS if name in marks}
        dtypes = {dtype: mark for heading, mark in marks.items() for dtype in _DTYPES[heading]}
        claims |= dict.fromkeys((prefix + name for name in names), Claims(dtypes, transforms))
    return claims


OPERATORS = _by_operator("Operator")
PYCBC = _by_operator("PyCBC function", "pycbc.")
CACHES = _by_operator("Cache of")
NOT_OPERATORS = {name for row in PAGE.tables("Name") for name in _names(row["Name"])}


@dataclass(frozen=True)
class Framework:
    devices: set
    transforms: bool
    lacks: set
    """Dtypes."""
    only: set
    """Its operators, if it does not have all."""


FRAMEWORKS = {
    row["Arrays"]: Framework(
        {
            device
            for device in ("CPU", "GPU")
            if "untried" not in row[device] and _MARKS[row[device]]
        },
        _MARKS[row["Derivatives and `vmap`"]],
        {dtype for name in re.findall(r"\w+", row["Has no"]) for dtype in _DTYPES[name]},
        set(_names(row["Operators"])),
    )
    for row in PAGE.tables("Arrays")
}
