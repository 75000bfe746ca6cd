"""Fused GPU and CPU operators for PyTorch, JAX, CuPy and NumPy.

Each function takes arrays of one framework, in any layout, and returns that kind on that device.

    decode attention     decode_attention, merge_attention
    pair-bias attention  pair_bias_attention
    matmul               matmul, outer
    softmax              softmax
    sparse               sparse.csr, sparse.coo, sparse.asmatrix, then A @ x; sparse.sddmm
    vector               sum, dot, inner, weighted_inner, max_loc, cumsum, take and more

`warpfuse.compat` has a module, to import by name, for each library that warpfuse can stand in for.
The manual is installed in this package's folder: start at docs/getting-started.md.
"""

from warpfuse import sparse
from warpfuse._native import AxisError
from warpfuse._native import version as _version
from warpfuse.decode import decode_attention, merge_attention
from warpfuse.matmul import MatmulPlan, matmul, matmul_backward, matmul_plan, outer
from warpfuse.pair_attention import pair_bias_attention, pair_bias_attention_backward
from warpfuse.runtime import Card, Info, cuda_available, get_num_threads, info, set_num_threads
from warpfuse.softmax import softmax, softmax_backward
from warpfuse.vector import (
    abs_max_loc,
    correlate,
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
    threshold_and_cluster,
    vdot,
    weighted_inner,
)

__version__ = _version()

__all__ = [
    "AxisError",
    "Card",
    "Info",
    "MatmulPlan",
    "abs_max_loc",
    "correlate",
    "cuda_available",
    "cumsum",
    "decode_attention",
    "dot",
    "get_num_threads",
    "info",
    "inner",
    "matmul",
    "matmul_backward",
    "matmul_plan",
    "max",
    "max_loc",
    "merge_attention",
    "min",
    "multiply_and_add",
    "outer",
    "pair_bias_attention",
    "pair_bias_attention_backward",
    "set_num_threads",
    "softmax",
    "softmax_backward",
    "sparse",
    "squared_norm",
    "sum",
    "take",
    "threshold_and_cluster",
    "vdot",
    "weighted_inner",
]


def __dir__() -> list[str]:
    """So that completion offers the public names, and not the modules behind them."""
    return [*__all__, *(name for name in globals() if name.startswith("__"))]
