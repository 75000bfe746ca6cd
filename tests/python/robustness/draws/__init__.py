"""A random call of any operator. A family's DRAWS has a `draw(rng, size)` for each function.

The arrays of a call have about `size` elements, and its oracle takes time in proportion.
"""

import numpy as np

import warpfuse as wf
from robustness.draws import decode, internal, matmul, pair_attention, softmax, sparse, vector

FAMILIES = [family.DRAWS for family in (vector, softmax, pair_attention, decode, matmul, sparse)]
DRAWS = {function: draw for family in FAMILIES for function, draw in family.items()}
DRAWS |= internal.DRAWS  # by name
ONE_OF_EACH_FAMILY = [next(iter(family)) for family in FAMILIES]

# Operators with many kernels or options get more turns.
_TURNS = {
    wf.softmax: 4,
    wf.softmax_backward: 4,
    wf.pair_bias_attention: 2,
    wf.pair_bias_attention_backward: 5,
    wf.decode_attention: 8,
    decode.paddle.masked_multihead_attention: 2,
    wf.matmul: 7,
    wf.matmul_backward: 4,
    wf.sparse.matmul: 6,
    wf.sparse.sddmm: 2,
    wf.cumsum: 2,
}
ROUND = [function for function in DRAWS for _ in range(_TURNS.get(function, 1))]

LEAST_SIZE_LOG2, MOST_SIZE_LOG2 = 4, 21


def draw(function, backend, rng, size):
    """A call with only such dtypes as the back end has."""
    while True:
        call = DRAWS[function](rng, size)
        if all(backend.holds(x.dtype) for x in call.arrays.values()):
            return call


def numbered_call(backend, seed, number):
    """It depends on no other call."""
    rng = np.random.default_rng([seed, number])
    size = int(2 ** rng.uniform(LEAST_SIZE_LOG2, MOST_SIZE_LOG2))
    return draw(ROUND[number % len(ROUND)], backend, rng, size)


def one_of_each(backend, rng, size, functions=DRAWS):
    return [draw(function, backend, rng, size) for function in functions]
