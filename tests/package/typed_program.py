"""Read by `mypy --strict` against the installed package, and never run.

Strict mypy rejects an ignore that is not needed, so each wrong call here must be flagged.
"""

from typing import assert_type

import numpy as np

import warpfuse as wf

x = np.ones((4, 4), np.float32)

assert_type(wf.__version__, str)
assert_type(wf.info().cards, tuple[wf.Card, ...])
assert_type(wf.matmul_plan(x, x).scratch_bytes, int)
assert_type(wf.sparse.fromdense(x).shape, tuple[int, int])
magnitude, index = wf.abs_max_loc(x)
wf.softmax(x, bias=[x, x], scale=0.5, empty_rows="uniform")
wf.pair_bias_attention(x, x, x, bias=x)
wf.decode_attention(x, x, x, x, window=8)
error: IndexError = wf.AxisError()

wf.softmax(x, empty_rows="skip")  # type: ignore[arg-type]
wf.matmul(x, x, precision="fast")  # type: ignore[arg-type]
wf.sum(x, axes=0)  # type: ignore[call-arg]
wf.pair_bias_attention(x, x)  # type: ignore[call-arg]
wf.decode_attention(x, x, x, x, window="8")  # type: ignore[arg-type]
wf.sparse.csr(x, x, x, shape=4)  # type: ignore[arg-type]
wf.set_num_threads(2.5)  # type: ignore[arg-type]
wf.softmin(x)  # type: ignore[attr-defined]
