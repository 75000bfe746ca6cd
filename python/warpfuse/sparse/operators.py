"""The Sparse family's declarations. They take a pattern as `rows` and `columns`."""

from warpfuse.declaration import Operator
from warpfuse.matmul_rules import autocast_narrower
from warpfuse.sparse.rules import batching, gradients, result_shapes, sharding
from warpfuse.vector_rules import sharding as vector_sharding
from warpfuse.vector_rules.batching import reduction
from warpfuse.vector_rules.result_shapes import total

SURVEY = Operator("sparse_survey", result_shapes.survey, results=("findings",))
PLAN = Operator("sparse_plan", None, batching.one_by_one, results=("plan",))
MATMUL = Operator(
    "sparse_matmul",
    result_shapes.matmul,
    batching.matmul,
    gradients.MATMUL,
    sharding=sharding.matmul,
    autocast=autocast_narrower,
    checks_values=True,
)
SDDMM = Operator(
    "sparse_sddmm",
    result_shapes.sddmm,
    batching.sddmm,
    gradients.SDDMM,
    sharding=sharding.sddmm,
    autocast=autocast_narrower,
    checks_values=True,
)
TODENSE = Operator(
    "sparse_todense",
    result_shapes.todense,
    batching.dense_pair,
    gradients.TODENSE,
    sharding=sharding.todense,
    checks_values=True,
)
PICK = Operator(
    "sparse_pick", result_shapes.pick, batching.dense_pair, gradients.PICK, sharding=sharding.pick
)
FROMDENSE = Operator(
    "sparse_fromdense",
    result_shapes.fromdense,
    batching.fromdense,
    results=("data", "rows", "columns", "count"),
    sharding=sharding.fromdense,
)
ROWS = Operator("sparse_rows", result_shapes.rows, batching.one_by_one)
COMPRESS = Operator(
    "sparse_compress",
    result_shapes.compress,
    batching.one_by_one,
    results=("indptr", "indices", "order"),
    checks_values=True,
)

# The gradients' sum over a batch, always with keepdims. Unlike `sum`, it has forward mode.
Operator(
    "unbroadcast",
    total,
    reduction,
    gradients.UNBROADCAST,
    sharding=vector_sharding.total,
    runs="sum",
)
