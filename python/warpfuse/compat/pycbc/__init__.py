"""A PyCBC array back end: ``with Scheme("cuda"):`` runs PyCBC's arrays on warpfuse.

The functions carry the names and signatures that PyCBC looks for. They need no PyCBC: ``self`` is
anything that keeps a NumPy or CuPy array in ``_data``.
"""

from .arithmetic import (
    abs_arg_max,
    abs_max_loc,
    cumsum,
    dot,
    inner,
    max,
    max_loc,
    min,
    multiply_and_add,
    squared_norm,
    sum,
    take,
    vdot,
    weighted_inner,
)
from .scheme import Scheme
from .storage import (
    _copy,
    _copy_base_array,
    _getvalue,
    _scheme_matches_base_array,
    _to_device,
    clear,
    empty,
    numpy,
    ptr,
    zeros,
)

__all__ = [
    "Scheme",
    "_copy",
    "_copy_base_array",
    "_getvalue",
    "_scheme_matches_base_array",
    "_to_device",
    "abs_arg_max",
    "abs_max_loc",
    "clear",
    "cumsum",
    "dot",
    "empty",
    "inner",
    "max",
    "max_loc",
    "min",
    "multiply_and_add",
    "numpy",
    "ptr",
    "squared_norm",
    "sum",
    "take",
    "vdot",
    "weighted_inner",
    "zeros",
]
