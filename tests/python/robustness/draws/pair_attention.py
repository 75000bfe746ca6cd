"""Random calls of pair-bias attention."""

import numpy as np

import warpfuse as wf
from decode.choices import broadcast_shape, one_of, sometimes
from pair_attention.cases import Case, normal, random_case
from robustness.call import Call, arrays_in
from robustness.draws.choices import any_layouts, sides, usually, values
from robustness.draws.softmax import any_mask
from support.dtypes import F32, HALVES, REALS
from support.layouts import poison
from warpfuse.compat import evoformer


def _sizes(rng, size, batch_rank):
    """The batch, and the counts of queries, keys and channels."""
    width = one_of(
        rng, 16, 32, 32, 64, 128, 8 * int(rng.integers(1, 17)), int(rng.integers(1, 129))
    )
    matrices, queries, keys = sides(rng, 3, size / 2)
    if sometimes(rng, 0.5):
        (queries,) = (keys,) = sides(rng, 1, (queries * keys) ** 0.5)
    # With few queries or few keys, the factors outweigh the scores.
    most_rows = max(size // width, 8)
    queries, keys = min(queries, most_rows), min(keys, most_rows)
    matrices = min(matrices, most_rows // max(queries, keys))
    return sides(rng, batch_rank, matrices), (queries, keys, width)


def _dtype(rng):
    return one_of(rng, *HALVES, *REALS)


def _case(rng, size):
    batch, (queries, keys, width) = _sizes(rng, size, one_of(rng, 0, 1, 2, 2, 2, 3))
    dtype, shared = _dtype(rng), sometimes(rng)
    q, k, v = (
        values(rng, normal, (*(usually(rng, batch) if shared else batch), length, width), dtype)
        for length in (queries, keys, keys)
    )
    batch = np.broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2])
    scores = (*batch, queries, keys)
    # As protein models have them.
    over_keys = (*batch[:1], *[1] * len(batch[1:]), 1, keys)
    over_pairs = (*[1] * len(batch[:1]), *scores[len(batch[:1]) :])
    mask = any_mask(rng, one_of(rng, over_keys, broadcast_shape(rng, scores)), dtype)
    shapes = [over_pairs, over_keys] if sometimes(rng, 0.5) else [None, None]
    biases = [
        values(rng, normal, shape or broadcast_shape(rng, scores), one_of(rng, dtype, F32))
        for shape in shapes[: one_of(rng, 0, 1, 1, 2)]
    ]
    return Case(
        *(q, k, v, values(rng, normal, (*batch, queries, width), dtype), mask, biases),
        scale=one_of(rng, None, None, 0.3, -0.7, 0.0, 2.5),
        empty_rows=one_of(rng, "zero", "uniform"),
    )


def _forward_operands(case):
    return {name: x for name, x in case.operands.items() if name != "grad"}


def _verify_out(case, backend, out):
    assert out.dtype == case.q.dtype
    case.compare({"out": out}, backend.on_gpu)


def _forward(rng, size):
    case = _case(rng, size)
    arrays, written = _forward_operands(case), one_of(rng, (), ("out",))
    if written:
        arrays["out"] = poison(case.grad.shape, case.q.dtype)

    def run(_, placed):
        terms = arrays_in(placed)
        q, k, v, out = (terms.pop(name, None) for name in ("q", "k", "v", "out"))
        return (wf.pair_bias_attention(q, k, v, out=out, **case.keywords(**terms)),)

    def verify(backend, held, results):
        assert all(results[0] is held[name].array for name in written)
        _verify_out(case, backend, *results)

    return Call(repr(case), arrays, any_layouts(rng, arrays, written), run, verify, written)


def _both_ways(rng, size):
    case = _case(rng, size // 2)
    return Call(
        f"both ways: {case}",
        case.operands,
        any_layouts(rng, case.operands),
        lambda _, placed: case.call(placed),
        lambda backend, _, results: case.verify(backend, results),
    )


def _protein_case(rng, size, additive_mask, **options):
    (batch, rows, heads), sizes = _sizes(rng, size, 3)
    over_keys, over_pairs = (batch, rows, 1, 1, sizes[1]), (batch, 1, heads, *sizes[:2])
    terms = (None, [over_keys, over_pairs]) if additive_mask else (over_keys, [over_pairs])
    return random_case(rng, (batch, rows, heads), sizes, _dtype(rng), *terms, **options)


def _triangle_attention(rng, size):
    case = _protein_case(rng, size, False, scale=one_of(rng, None, 0.3), empty_rows="uniform")
    arrays = _forward_operands(case)

    def run(_, placed):
        return (evoformer.triangle_attention(**arrays_in(placed), scale=case.options["scale"]),)

    def verify(backend, _, results):
        _verify_out(case, backend, *results)

    return Call(f"triangle_attention: {case}", arrays, any_layouts(rng, arrays), run, verify)


def _evoformer_attention(rng, size):
    case = _protein_case(rng, size, True)
    arrays = _forward_operands(case)
    arrays |= {name: arrays[name].swapaxes(-2, -3) for name in "qkv"}

    def run(_, placed):
        q, k, v, *biases = arrays_in(placed).values()
        return (evoformer.DS4Sci_EvoformerAttention(q, k, v, biases),)

    def verify(backend, _, results):
        _verify_out(case, backend, results[0].swapaxes(-2, -3))

    return Call(f"DS4Sci_EvoformerAttention: {case}", arrays, any_layouts(rng, arrays), run, verify)


DRAWS = {
    wf.pair_bias_attention: _forward,
    wf.pair_bias_attention_backward: _both_ways,
    evoformer.triangle_attention: _triangle_attention,
    evoformer.DS4Sci_EvoformerAttention: _evoformer_attention,
}
