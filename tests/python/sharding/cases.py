"""Calls that must run without a gather, and how their results then lie.

In a shape, the axis whose size is written with `n` is sharded.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest

import warpfuse as wf
from frameworks.catalogue import appending, indices, normal, numbers
from support.dtypes import C128, F32, F64, I32
from vector.cases import as_tuple
from warpfuse.compat import evoformer, fastfold, paddle

SUMMED = "summed"
"""Of a result, in place of an axis: it is a sum over the devices."""
MERGED = "merged"
"""The devices exchange their own results, and no operand."""


@dataclass(frozen=True)
class Operand:
    sizes: str
    draws: Callable = numbers
    """Takes a shape, and gives a draw as the catalogue's do."""

    @property
    def axis(self):
        return next((i for i, size in enumerate(self.sizes.split()) if "n" in size), None)

    def draw(self, rng, n, dtype):
        shape = [
            int(size[:-1] or 1) * n if "n" in size else int(size) for size in self.sizes.split()
        ]
        return self.draws(*shape)(rng, dtype)


@dataclass(frozen=True)
class Case:
    name: str
    call: Callable
    operands: tuple
    results: tuple
    dtype: np.dtype
    has_gradient: bool
    is_grouped: bool
    """Whether all shards must have one size."""

    def __str__(self):
        return self.name

    def draw(self, rng, n):
        return [x.draw(rng, n, self.dtype) for x in self.operands]

    def run(self, *arrays):
        return as_tuple(self.call(*arrays))


def _case(name, call, operands, *results, dtype=C128, gradient=True, grouped=False):
    listed = tuple(Operand(x) if isinstance(x, str) else x for x in operands)
    return Case(name, call, listed, results, dtype, gradient, grouped)


def _real(*arguments, **options):
    return _case(*arguments, dtype=F64, **options)


def _inference(name, call, operands, *results, **options):
    listed = [Operand(x, normal) if isinstance(x, str) else x for x in operands]
    return _case(name, call, listed, *results, dtype=F32, gradient=False, **options)


def _kept(sizes):
    return Operand(sizes, lambda *shape: lambda rng, _: rng.random(shape) < 0.7)


def _picks(sizes, length):
    return Operand(sizes, lambda *shape: indices(length, *shape))


def _below(sizes, limit):
    return Operand(sizes, lambda *shape: lambda rng, _: rng.integers(0, limit, shape, I32))


def _positive(sizes):
    return Operand(sizes, lambda *shape: lambda rng, _: rng.uniform(0.01, 0.1, shape).astype(F32))


def _bytes(sizes):
    return Operand(sizes, lambda *shape: lambda rng, _: rng.integers(-99, 99, shape, np.int8))


def matrix_like(x, data=None):
    """A 3 by 4 matrix on one device, in x's framework. Its values are `data`, if that is given."""
    host = np.arange(1.0, 6), np.array([0, 3, 1, 1, 2], I32), np.array([0, 2, 2, 5], I32)
    if hasattr(x, "is_cuda"):
        import torch

        arrays = [torch.from_numpy(array).to(x.device) for array in host]
    elif isinstance(x, np.ndarray):
        arrays = host
    else:
        import jax

        with jax.ensure_compile_time_eval():
            arrays = list(map(jax.numpy.asarray, host))
    matrix = wf.sparse.csr(*arrays, (3, 4))
    return matrix if data is None else matrix.with_data(data)


def _softmax(x, kept, *biases):
    return wf.softmax(x, mask=kept, bias=biases, scale=0.5)


def _attention(q, k, v, kept, *biases):
    return wf.pair_bias_attention(q, k, v, mask=kept, bias=biases)


def _triangle(q, k, v, bias, kept):
    return evoformer.triangle_attention(q, k, v, bias, kept)


def _heads_last(q, k, v, *biases):
    return evoformer.DS4Sci_EvoformerAttention(q, k, v, biases)


def _decode(*names, append=False, **options):
    def call(*arrays):
        count = len(arrays) - len(names)
        named = dict(zip(names, arrays[count:], strict=True)) | options
        if "cos" in named:
            named["rotary"] = named.pop("cos"), named.pop("sin")
        return (appending if append else wf.decode_attention)(*arrays[:count], **named)

    return call


def _paddle(x, cache, lengths, rotary, added):
    return paddle.masked_multihead_attention(
        x, cache, src_mask=added, sequence_lengths=lengths, rotary_tensor=rotary, rotary_emb_dims=1
    )


def _accumulated(a, b, grad, grad_a, grad_b):
    return wf.matmul_backward(a, b, grad, grad_a=grad_a, grad_b=grad_b, accumulate=True)


_PAGES = Operand("2 2", lambda *_: lambda _rng, _dtype: np.array([[4, 1], [2, 5]], I32))

CASES = (
    _case("sum", wf.sum, ["n 5"], 0),
    _case("sum-across", lambda x: wf.sum(x, (0, 2)), ["n 3 2"], SUMMED, gradient=False),
    _case("dot", wf.dot, ["n 5", "5"], 0),
    _case("inner-across", wf.inner, ["3 n", "n"], SUMMED),
    _case("weighted_inner", lambda *x: wf.weighted_inner(*x, axis=0), ["3 n", "1 n", "3 1"], 0),
    _case("min", lambda x: wf.min(x, (0, 2)), ["2 n 3"], 0),
    _real("max-across", wf.max, ["3 n"], MERGED, gradient=False),
    _case("max_loc", wf.max_loc, ["2 n 5"], 1, 1),
    _case("abs_max_loc", lambda x: wf.abs_max_loc(x, 0, keepdims=True), ["3 2 n"], 2, 2),
    _case("cumsum", lambda x: wf.cumsum(x, 0), ["5 n"], 1),
    _case("squared_norm", wf.squared_norm, ["3 n"], 1),
    _case("correlate", wf.correlate, ["n 1", "5"], 0),
    _case("multiply_and_add", lambda x, *y: wf.multiply_and_add(x * 1, *y), ["n 5", "5", ""], 0),
    _case("take", wf.take, ["2 n 5", _picks("2 3", 5)], 1),
    _case("take-rows", lambda *x: wf.take(*x, 0), ["5 3", _picks("n 2", 5)], 0, grouped=True),
    _case("clusters", lambda x: wf.threshold_and_cluster(x, 0.7, 2), ["2 n 7"], 1, 1, 1),
    _real("softmax", _softmax, ["n 2 5", _kept("n 1 5"), "2 5", "n 1 5"], 0),
    _real("softmax-heads", _softmax, ["3 n 5", _kept("3 1 5"), "n 5"], 1),
    _real("softmax-columns", lambda x, b: wf.softmax(x, bias=b, axis=0), ["5 n", "5 1"], 1),
    _real(
        "fastfold",
        lambda *x: fastfold.scale_mask_bias_softmax(*x, 0.5),
        ["1 n 2 3 3", _kept("1 n 3"), "1 1 2 3 3"],
        1,
    ),
    _real("attention-heads", _attention, [*["2 n 3 2"] * 3, _kept("2 1 1 3"), "n 3 3", "3"], 1),
    _real("attention-queries", _attention, ["2 n 2", "2 3 2", "3 2", _kept("3"), "n 3"], 1),
    _real("triangle", _triangle, [*["1 n 2 3 2"] * 3, "1 1 2 3 3", _kept("1 n 1 1 3")], 1),
    _real("evoformer", _heads_last, [*["1 2 3 n 2"] * 3, "1 2 1 1 3", "1 1 n 3 3"], 3),
    _case("matmul", lambda a, b: wf.matmul(a, b, alpha=0.5j), ["n 3 4", "4 2"], 0),
    _case("matmul-rows", wf.matmul, ["2 n 4", "4"], 1),
    _case("matmul-columns", wf.matmul, ["3", "2 3 n"], 1),
    _case("matmul-depth", wf.matmul, ["3 n", "n 2"], SUMMED),
    _case("matmul_backward", wf.matmul_backward, ["n 3", "3 2", "n 2"], 0, SUMMED, gradient=False),
    _inference("matmul_backward-into", _accumulated, ["n 3", "3 2", "n 2", "n 3", "3 2"], 0, None),
    _case("outer", wf.outer, ["3", "n"], 1),
    _case("sparse", lambda x: matrix_like(x) @ x, ["n 4 2"], 0),
    _case("sparse-columns", lambda data, x: matrix_like(x, data).H @ x, ["5", "3 n"], 1),
    _case("sparse-x-first", lambda data, x: x @ matrix_like(x, data), ["5", "n 3"], 0),
    _case("sparse-values", lambda data, x: matrix_like(x, data) @ x, ["n 5", "4"], 0),
    _case("sddmm", lambda u, v: wf.sparse.sddmm(matrix_like(u), u, v), ["n 3 2", "4 2"], 0),
    _case("sddmm-depth", lambda *x: wf.sparse.sddmm(matrix_like(x[0]), *x), ["3 n", "4 n"], SUMMED),
    _case("todense", lambda data: matrix_like(data, data).todense(), ["n 5"], 0),
    _inference(
        "decode-rows",
        _decode("cos", "sin", "position_offset", "mask", append=True, return_lse=True),
        [
            *("n 4 16", "n 2 7 16", "n 2 7 16", _below("n", 7), "n 2 16", "n 2 16"),
            *("12 4", "12 4", _below("n", 5), _kept("n 1 7")),
        ],
        *(0, 0, 0, 0),
    ),
    _inference(
        "decode-groups",
        _decode("alibi_slopes", "sinks", "k_scale", "v_scale", "bias", append=True),
        [
            *("2 3 2n 16", _bytes("2 n 7 16"), _bytes("2 n 7 16"), _below("2", 4)),
            *("2 3 n 16", "2 3 n 16", "2n", "2n", _positive("n"), _positive("1"), "2n 7"),
        ],
        *(2, 1, 1),
        grouped=True,
    ),
    _inference(
        "decode-one-kv-head",
        _decode(append=True),
        ["2 n 16", "2 1 7 16", "2 1 7 16", _below("2", 7), "2 1 16", "2 1 16"],
        *(1, None, None),
        grouped=True,
    ),
    _inference(
        "decode-pages-by-heads",
        _decode("page_table", append=True),
        ["2 n 16", "6 n 4 16", "6 n 4 16", _below("2", 8), "2 n 16", "2 n 16", _PAGES],
        *(1, 1, 1),
    ),
    _inference(
        "decode-pages-by-rows",
        _decode("page_table"),
        ["n 4 16", "6 2 4 16", "6 2 4 16", _below("n", 8), _below("n 2", 6)],
        0,
    ),
    _inference(
        "decode-beams",
        _decode("beam_table"),
        ["3 n 16", "3 n 7 16", "3 n 7 16", _below("3", 7), _below("3 7", 3)],
        1,
    ),
    _inference("merge_attention", wf.merge_attention, ["3 2 n 16", "3 2 n"], 1, 1),
    _inference(
        "paddle",
        _paddle,
        ["n 128", "2 n 2 7 16", _below("n 1", 7), "2 n 1 1 16", "n 1 1 7"],
        *(0, 1),
    ),
)

BY_NAME = {case.name: case for case in CASES}
every_case = pytest.mark.parametrize("case", CASES, ids=str)


def assert_same(found, expected):
    """To the rounding of sums in another order."""
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "biu" or expected.dtype.itemsize == 1:
        return np.testing.assert_array_equal(found, expected)
    finite = np.abs(expected[np.isfinite(expected)])
    bound = 64 * np.finfo(expected.dtype).eps * max(finite.max(initial=0), 1)
    return np.testing.assert_allclose(found, expected, rtol=0, atol=bound)
