"""Random products: the shapes, layouts and dtypes that users bring and no list of cases has."""

import math
from dataclasses import replace
from random import Random

from warpfuse.bench.case import DTYPES, Shape
from warpfuse.bench.families.matmul.product import (
    Operand,
    Product,
    dense_strides,
    row_major,
    transposed,
)

DTYPE_WEIGHTS = {"bf16": 30, "f16": 20, "f32": 26, "f64": 10, "c64": 8, "c128": 6}
LAYOUT_WEIGHTS = {"row-major": 40, "transposed": 25, "permuted": 15, "sliced": 12, "offset": 8}
BROADCAST_WEIGHTS = {"": 45, "a": 15, "b": 25, "ab": 15}  # the operands that are shared
BATCH_RANK_WEIGHTS = (35, 30, 22, 13)
VECTOR_SHARE = 0.08  # of operands
LARGEST_SIZE = 4096
LARGEST_BATCH_SIZES = (1, 16384, 256, 64)  # of an axis, by their number

# Each keeps a product under about a millisecond on an H100.
MOST_OPERATIONS = {"bf16": 5e11, "f16": 5e11, "f32": 4e10, "f64": 4e10}
MOST_BYTES = 2**29
MOST_EXPANDED_BYTES = 2**31  # for a library that copies a shared operand for each matrix


def random_product(seed: int, index: int) -> Product:
    """The same arguments always give the same product."""
    random = Random(f"{seed}/{index}")
    dtype = _choose(random, DTYPE_WEIGHTS)
    (batch_rank,) = random.choices(range(len(BATCH_RANK_WEIGHTS)), BATCH_RANK_WEIGHTS)
    while True:
        a, b = (random_operand(random, shape) for shape in _shapes(random, batch_rank))
        if _is_affordable(product := Product(a, b, dtype)):
            return product


def _choose(random: Random, weights: dict[str, int]) -> str:
    return random.choices(list(weights), list(weights.values()))[0]


def random_size(random: Random, largest: int) -> int:
    """Log-uniform. Half are made round: a power of two, or 1.5 times one."""
    size = int((largest + 1) ** random.random())
    if random.random() < 0.5:
        return size
    step = 2 ** max(size.bit_length() - random.choice((1, 1, 2)), 0)
    return min((size + step // 2) // step * step, largest)


def _shapes(random: Random, batch_rank: int) -> tuple[Shape, Shape]:
    m, k, n = (random_size(random, LARGEST_SIZE) for _ in range(3))
    batch = tuple(random_size(random, LARGEST_BATCH_SIZES[batch_rank]) for _ in range(batch_rank))
    shared = _choose(random, BROADCAST_WEIGHTS)
    batches = dict.fromkeys("ab", batch)
    if len(shared) == 1 and batch:
        batches[shared] = _shared_batch(random, batch)
    elif len(shared) == 2 and batch_rank > 1:  # every matrix of one meets every one of the other
        for name, axis in zip(shared, random.sample(range(batch_rank), 2), strict=True):
            batches[name] = (*batch[:axis], 1, *batch[axis + 1 :])
    a, b = (*batches["a"], m, k), (*batches["b"], k, n)
    a, b = ((k,) if random.random() < VECTOR_SHARE else shape for shape in (a, b))
    return a, b


def _shared_batch(random: Random, batch: Shape) -> Shape:
    """Without its leading axes, or with a size of 1 in some."""
    chosen = random.randrange(len(batch))
    if random.random() < 0.5:
        return batch[chosen + 1 :]
    return tuple(
        1 if axis == chosen or random.random() < 0.25 else size for axis, size in enumerate(batch)
    )


def random_operand(random: Random, shape: Shape) -> Operand:
    layout, rank = _choose(random, LAYOUT_WEIGHTS), len(shape)
    if layout == "sliced":
        return _sliced(random, shape)
    if layout == "offset":  # as a parameter in one flat buffer has
        return replace(row_major(*shape), offset=random.randint(1, 7), layout=layout)
    if layout == "row-major" or rank == 1:
        return row_major(*shape)
    if layout == "transposed" or rank == 2:
        return transposed(*shape)
    order = list(range(rank))
    while order[:-2] == list(range(rank - 2)):
        random.shuffle(order)
    return Operand(shape, dense_strides(shape, order), layout=layout)


def _sliced(random: Random, shape: Shape) -> Operand:
    """Cut from a larger array, along an axis of its matrices."""
    axis = len(shape) - random.choice((1, 1, 2)[: len(shape) + 1])
    size, trimmed = shape[axis], random.randint(1, 16)
    length, start, step = random.choice(
        [
            (3 * size, size * random.randrange(3), 1),  # one of q, k and v
            (size + trimmed, random.choice((0, trimmed)), 1),
            (2 * size, random.randrange(2), 2),
        ]
    )
    stored = transposed if len(shape) > 1 and random.random() < 0.25 else row_major
    strides = list(stored(*shape[:axis], length, *shape[axis + 1 :]).strides)
    offset = start * strides[axis]
    strides[axis] *= step
    return Operand(shape, tuple(strides), offset, "sliced")


def _is_affordable(product: Product) -> bool:
    kind, m, k, n = DTYPES[product.dtype], product.m, product.k, product.n
    held = product.a.buffer_size + product.b.buffer_size + math.prod(product.result_shape)
    expanded = math.prod(product.batch) * (m * k + k * n + m * n)
    return (
        product.operations <= MOST_OPERATIONS[kind.real]
        and held * kind.size <= MOST_BYTES
        and expanded * kind.size <= MOST_EXPANDED_BYTES
    )
