"""How far a product may be from the exact one, whatever the order of its additions."""

import numpy as np

from support.dtypes import C64, COMPLEXES, F32, HALVES, widen
from support.tolerances import ROUNDINGS_IN_A_TERM, working_roundoff

# Each of two factors may be cut to 11 significant bits.
TF32_ERROR = 2 * 2.0**-10


def magnitudes(values):
    return np.abs(widen(values))


def relative_bound(dtype, depth, precision="exact"):
    """As a share of the sum of the terms' magnitudes, before the last rounding to `dtype`."""
    tf32 = precision == "tf32" and dtype in (F32, C64)
    # Each part of a complex product is a sum of two.
    additions = depth * (2 if dtype in COMPLEXES else 1)
    # Tensor cores truncate their sums, which doubles the error of rounding.
    roundoff = working_roundoff(dtype) * (2 if tf32 or dtype in HALVES else 1)
    # The oracle's own sums are no better than a float64 kernel's.
    roundoff += working_roundoff(np.dtype(np.float64))
    return (additions + ROUNDINGS_IN_A_TERM) * roundoff + (TF32_ERROR if tf32 else 0)
