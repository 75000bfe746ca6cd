"""A small call of every public operator in any dtype, with its oracle.

No call does a framework's own arithmetic, so whatever refuses a dtype is warpfuse.
"""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np

import warpfuse as wf
from decode import oracle as decode_oracle
from decode.paddle_oracle import PaddleStep
from frameworks import dense_matrices
from frameworks.catalogue import ORACLE, TYPICAL, Example, numbers
from pair_attention.oracle import Attention
from softmax import oracle as softmax_oracle
from support.dtypes import C128, F32, F64, I32, I64, INEXACT, real_dtype, widen
from vector import oracle as vector_oracle
from vector.cases import as_tuple
from warpfuse.arrays import dtype_of
from warpfuse.compat import evoformer, fastfold, jax_sparse, paddle, pycbc


def operands(example, dtype):
    """The same values in every dtype of a kind. Where 1/32 is too fine, they are whole."""
    rng = np.random.default_rng(0)
    if dtype in INEXACT:
        return example.operands(rng, dtype)
    drawn = example.operands(rng, F64)
    whole = np.abs if dtype.kind in "ub" else np.positive
    return [whole(32 * x).astype(dtype) if x.dtype == F64 else x for x in drawn]


def result_dtypes(name, dtype, expected):
    """The oracle's results tell real from complex, and values from indices."""
    if name == "vdot" or hasattr(vector_oracle, name):
        return vector_oracle.result_dtypes(name.replace("vdot", "inner"), dtype)
    if name == "merge_attention":
        return dtype, F32
    rounded = {F64: real_dtype(dtype), C128: dtype, I64: dtype}
    return tuple(rounded.get(x.dtype, x.dtype) for x in expected)


def _call(ours, oracle, *draws):
    return Example("", lambda lib, *arrays: (ours if lib is wf else oracle)(*arrays), draws)


def _fixed(values, dtype=I32):
    return lambda _rng, _: np.array(values, dtype)


def _small(*shape):
    """Attention over these is far from picking one key."""

    def draw(rng, dtype):
        return (rng.integers(-24, 25, shape) / 32).astype(dtype)

    return draw


def _attention_backward(grad, q, k, v, bias):
    forward = wf.pair_bias_attention(q, k, v, bias=bias, return_state=True)
    return wf.pair_bias_attention_backward(grad, q, k, v, *forward, bias=bias)


def _decode(q, k_cache, v_cache, lengths, k, v):
    return as_tuple(wf.decode_attention(q, k_cache, v_cache, lengths, k=k, v=v))[0]


def _attend_after_append(step):
    caches = step.k_cache.astype(F64), step.v_cache.astype(F64)
    rows, slots, *new = step.writes()
    for cache, token in zip(caches, new, strict=True):
        cache[rows, :, slots] = token.value
    return step.attend(*caches)[0].value


def _paddle_step(x, cache_kv, lengths, scales):
    """An int32 x is a quantised one, which leaves the cache's dtype to be judged."""
    options = {"compute_dtype": "fp32", "qkv_out_scale": scales} if dtype_of(x) == "int32" else {}
    return paddle.masked_multihead_attention(x, cache_kv, sequence_lengths=lengths, **options)[0]


def _expected_paddle_step(x, cache_kv, lengths, _scales):
    step = PaddleStep(x, cache_kv, sequence_lengths=lengths)
    return _attend_after_append(step).reshape(len(x), -1)


def _swapped(x):
    return x.swapaxes(-2, -3)


_CACHE, _TOKEN, _LENGTHS = _small(2, 1, 4, 16), _small(2, 1, 16), _fixed([3, 1])
_ATTENTION = {
    "softmax_backward": _call(
        lambda grad, y: wf.softmax_backward(grad, y, bias_shapes=[(4,)]),
        lambda grad, y: softmax_oracle.softmax_backward(grad, y, bias_shapes=[(4,)]),
        *(numbers(3, 4), _small(3, 4)),
    ),
    "pair_bias_attention_backward": _call(
        _attention_backward,
        lambda grad, q, k, v, bias: Attention(q, k, v, biases=[bias]).gradients(grad),
        *(*4 * [_small(2, 3, 2)], _small(3, 3)),
    ),
    "decode_attention": _call(
        _decode,
        lambda *arrays: _attend_after_append(decode_oracle.Step(*arrays)),
        *(_small(2, 2, 16), _CACHE, _CACHE, _LENGTHS, _TOKEN, _TOKEN),
    ),
    "merge_attention": _call(
        wf.merge_attention,
        lambda *arrays: tuple(x.value for x in decode_oracle.merge_attention(*arrays)),
        *(numbers(2, 2, 4), _fixed([[0, 1], [2, -1]], F32)),
    ),
    "paddle.masked_multihead_attention": _call(
        _paddle_step,
        _expected_paddle_step,
        *(_small(2, 64), _small(2, 2, 1, 4, 16), _LENGTHS, _fixed(64 * [1], F32)),
    ),
    "evoformer.triangle_attention": _call(
        evoformer.triangle_attention,
        ORACLE.pair_bias_attention,
        *(*3 * [numbers(1, 2, 1, 2, 2)], numbers(1, 1, 1, 2, 2)),
    ),
    "evoformer.DS4Sci_EvoformerAttention": _call(
        lambda q, k, v, bias: evoformer.DS4Sci_EvoformerAttention(q, k, v, [None, bias]),
        lambda *x: _swapped(ORACLE.pair_bias_attention(*map(_swapped, x[:3]), x[3])),
        *(*3 * [numbers(1, 1, 2, 2, 2)], numbers(1, 1, 2, 2, 2)),
    ),
}


def _over_keys(x, kept, bias=()):
    keys = kept[:, :, None, None]
    return ORACLE.softmax(x, bias, mask=keys, scale=0.5, empty_rows="uniform")


_SCORES, _KEYS = numbers(1, 2, 1, 3, 3), _fixed([[[1, 0, 1], [0, 0, 0]]], bool)
_FASTFOLD = {
    "fastfold.softmax": _call(fastfold.softmax, ORACLE.softmax, _SCORES),
    "fastfold.scale_mask_softmax": _call(
        lambda *x: fastfold.scale_mask_softmax(*x, 0.5), _over_keys, _SCORES, _KEYS
    ),
    "fastfold.scale_mask_bias_softmax": _call(
        lambda *x: fastfold.scale_mask_bias_softmax(*x, 0.5),
        *(_over_keys, _SCORES, _KEYS, numbers(1, 1, 1, 3, 3)),
    ),
}

_SHAPE = (2, 3)
_ENTRIES = {
    "csr": (numbers(4), _fixed([2, 0, 2, 1]), _fixed([0, 3, 4])),
    "coo": (numbers(4), _fixed([1, 0, 0, 0]), _fixed([1, 2, 0, 2])),
}


def _of_a_matrix(format, use, *draws):
    """`use` takes `wf` or ORACLE, a matrix of that kind, and the other operands."""

    def call(lib, data, first, second, *others):
        return use(lib, getattr(lib.sparse, format)(data, first, second, _SHAPE), *others)

    return Example("", call, (*_ENTRIES[format], *draws))


def _sddmm(lib, u, v, row, col, unread):
    return lib.sparse.sddmm(lib.sparse.coo(unread, row, col, _SHAPE), u, v)


def _unplanned(format, name, *draws):
    function = getattr(jax_sparse, f"{format}_{name}")

    def oracle(data, first, second, x=None):
        matrix = getattr(dense_matrices, format)(data, first, second, _SHAPE)
        return matrix.todense() if x is None else matrix @ x

    return _call(lambda *x: function(*x, shape=_SHAPE), oracle, *_ENTRIES[format], *draws)


def _first_four(*indices):
    """The oracle of `fromdense` with nnz=4, for a matrix without zeros."""
    return lambda x: (widen(x).reshape(-1)[:4], *(np.array(each, I32) for each in indices))


def _stored(matrix):
    return matrix.data, matrix.indices, matrix.indptr


_DENSE, _FIRST_ROWS, _FIRST_COLUMNS, _FIRST_STARTS = (
    numbers(2, 3),
    [0, 0, 0, 1],
    [0, 1, 2, 0],
    [0, 3, 4],
)
_SPARSE = {
    "sparse.csr": _of_a_matrix("csr", lambda _, A: A.todense()),
    "sparse.coo": _of_a_matrix("coo", lambda _, A: A.tocsr().todense()),
    "sparse.fromdense": _call(
        lambda x: _stored(wf.sparse.fromdense(x, nnz=4)),
        *(_first_four(_FIRST_COLUMNS, _FIRST_STARTS), _DENSE),
    ),
    "sparse.matmul": _of_a_matrix(
        "csr", lambda lib, A, x: wf.sparse.matmul(A, x) if lib is wf else A @ x, numbers(3, 2)
    ),
    "sparse.sddmm": Example(
        "", _sddmm, (numbers(2, 2), numbers(3, 2), *_ENTRIES["coo"][1:], _ENTRIES["coo"][0])
    ),
    "jax_sparse.csr_fromdense": _call(
        lambda x: jax_sparse.csr_fromdense(x, nnz=4),
        *(_first_four(_FIRST_COLUMNS, _FIRST_STARTS), _DENSE),
    ),
    "jax_sparse.coo_fromdense": _call(
        lambda x: jax_sparse.coo_fromdense(x, nnz=4),
        *(_first_four(_FIRST_ROWS, _FIRST_COLUMNS), _DENSE),
    ),
} | {
    f"jax_sparse.{format}_{name}": _unplanned(format, name, *draws)
    for format in _ENTRIES
    for name, draws in {"spmv": [numbers(3)], "spmm": [numbers(3, 2)], "todense": []}.items()
}

_ROW = numbers(5)
_CALLS = (
    {example.name: example for example in TYPICAL if example.name in wf.__all__}
    | {
        "vdot": _call(wf.vdot, ORACLE.inner, _ROW, _ROW),
        "multiply_and_add": _call(wf.multiply_and_add, ORACLE.multiply_and_add, *3 * [_ROW]),
        "matmul_backward": _call(wf.matmul_backward, ORACLE.matmul_backward, *3 * [numbers(2, 2)]),
    }
    | _ATTENTION
    | _FASTFOLD
    | _SPARSE
)
CALLS = {name: replace(example, name=name) for name, example in _CALLS.items()}


def _pycbc(name, oracle, count=1, *more):
    def ours(first, *others):
        return getattr(pycbc, name)(SimpleNamespace(_data=first), *others, *more)

    return _call(ours, lambda *arrays: oracle(*arrays, *more), *count * [_ROW])


PYCBC_CALLS = {
    f"pycbc.{name}": _pycbc(name, *how)
    for name, how in {
        "inner": (ORACLE.inner, 2),
        "weighted_inner": (ORACLE.weighted_inner, 3),
        "vdot": (ORACLE.inner, 2),
        "dot": (ORACLE.dot, 2),
        "sum": (ORACLE.sum,),
        "cumsum": (ORACLE.cumsum,),
        "squared_norm": (ORACLE.squared_norm,),
        "min": (ORACLE.min,),
        "max": (ORACLE.max,),
        "max_loc": (ORACLE.max_loc,),
        "abs_max_loc": (ORACLE.abs_max_loc,),
        "abs_arg_max": (lambda x: ORACLE.abs_max_loc(x)[1],),
        "take": (ORACLE.take, 1, [3, 0, -1]),
        "multiply_and_add": (ORACLE.multiply_and_add, 2, 3),
    }.items()
}
