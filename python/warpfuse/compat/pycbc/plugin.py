"""Plugs warpfuse into PyCBC, on import. The only module here that needs PyCBC.

To find a function, PyCBC walks the entered scheme's classes, looks each one's prefix up in
``scheme_prefix`` and imports, say, ``pycbc.types.array_<prefix>``. The first module that has the
function wins, so what is not registered here falls to the parent scheme.
"""

import sys
from typing import Any

import pycbc.scheme
import pycbc.types.array

from warpfuse.compat import pycbc as array_back_end

from . import correlation
from .scheme import Scheme

_PREFIX = "warpfuse"


class CpuScheme(Scheme, pycbc.scheme.CPUScheme):  # type: ignore[misc]
    device = "cpu"
    num_threads = 1  # For PyCBC's FFTs, as in its default scheme.


class CudaScheme(Scheme, pycbc.scheme.CUPYScheme):  # type: ignore[misc]
    device = "cuda"


# One instance for each device, because PyCBC caches its look-ups by instance and never evicts.
SCHEMES: dict[str, Scheme] = {cls.device: object.__new__(cls) for cls in (CpuScheme, CudaScheme)}

_pycbc_convert = pycbc.types.array._convert_to_scheme


def _convert_to_scheme(array: Any) -> None:
    """Bring an array into the entered scheme; PyCBC calls this before every use of one.

    PyCBC's own version copies the data but keeps the array's cached slices, which then show the
    old memory. That gives stale values on the CPU and a TypeError across devices.
    """
    entered = pycbc.scheme.mgr.state
    if array._scheme is entered:
        return
    if not isinstance(entered, Scheme) and not isinstance(array._scheme, Scheme):
        _pycbc_convert(array)
    elif pycbc.types.array._scheme_matches_base_array(array._data):
        array._scheme = entered  # Same device: without a copy, views stay views.
    else:
        _pycbc_convert(array)
        array._saved.clear()


pycbc.scheme.scheme_prefix.update(dict.fromkeys((Scheme, CpuScheme, CudaScheme), _PREFIX))
sys.modules[f"pycbc.types.array_{_PREFIX}"] = array_back_end
sys.modules[f"pycbc.filter.matchedfilter_{_PREFIX}"] = correlation
pycbc.types.array._convert_to_scheme = _convert_to_scheme
