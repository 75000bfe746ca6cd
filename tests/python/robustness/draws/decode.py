"""Random calls of the Decode operators."""

import warpfuse as wf
from decode import oracle
from decode.cases import CACHES, Q_DTYPES, assert_estimated
from decode.choices import aligned_layout, one_of, sometimes
from decode.random_cases import (
    Sizes,
    random_case,
    random_paddle_cache_layout,
    random_paddle_case,
    random_parts,
)
from robustness.call import Call, arrays_in
from robustness.draws.choices import aligned, any_layouts, sides, up_to
from support.dtypes import F8, F32, I8
from support.layouts import poison
from support.tolerances import assert_matches
from warpfuse.compat import paddle

# With more, a mask or a bias over a page table's spare slots would cost too much.
MOST_QUERIES_WITH_SPARE_SLOTS = 32


def _sizes(rng, size, dim, tokens):
    group = one_of(rng, 1, 1, 2, 4, 8, up_to(rng, 40))
    keys = max(2 * size // max(dim, 4 * group * (tokens or 1)), 1)
    units = min(up_to(rng, 300), max(keys // 4, 1))
    (batch, kv_heads), (longest,) = sides(rng, 2, units), sides(rng, 1, keys / units)
    few = batch * kv_heads * group * (tokens or 1) <= MOST_QUERIES_WITH_SPARE_SLOTS
    return Sizes(batch, (kv_heads * group, kv_heads), dim, tokens, longest, 2**15 if few else 1)


def _decode_attention(rng, size):
    dtype = one_of(rng, *Q_DTYPES)
    dim = one_of(rng, 32, 64, 64, 80, 128, 128, 256, up_to(rng, 256), int(rng.integers(1, 257)))
    tokens = up_to(rng, 16) if sometimes(rng, 0.4) else None
    case = random_case(
        rng, dtype, one_of(rng, dtype, dtype, F8, I8), _sizes(rng, size, dim, tokens)
    )
    arrays, written = case.arrays, CACHES if "k" in case.arrays else ()
    if sometimes(rng):
        arrays["out"], written = poison(case["q"].shape, dtype), (*written, "out")
    layouts = any_layouts(rng, arrays, written)
    if sometimes(rng, 0.4):
        layouts |= {name: aligned_layout(rng) for name in CACHES}

    def run(_, placed):
        return (case.call(placed, return_lse=False),) if "out" in placed else case.call(placed)

    def verify(backend, held, results):
        if "out" not in held:
            return case.verify(backend, held, results)
        assert results[0] is held["out"].array
        exact, _ = case.expected(backend, [held[name].array for name in CACHES])
        assert_estimated(results[0], exact, "out")

    return Call(f"decode_attention({case})", arrays, layouts, run, verify, written)


def _merge_attention(rng, size):
    dim = one_of(rng, 64, 128, up_to(rng, 600))
    parts = up_to(rng, min(max(size // dim, 2), 300))
    rows = sides(rng, one_of(rng, 0, 1, 2, 2, 3), size / (dim * parts))
    outs, lses = random_parts(rng, (parts, *rows, dim), one_of(rng, *Q_DTYPES))
    arrays = {"outs": outs, "lses": lses}

    def run(_, placed):
        return wf.merge_attention(**arrays_in(placed))

    def verify(_backend, _held, results):
        (out, lse), (exact_out, exact_lse) = results, oracle.merge_attention(outs, lses)
        assert (out.dtype, lse.dtype) == (outs.dtype, F32)
        assert_estimated(out, exact_out, "out")
        assert_matches(lse, *exact_lse, "lse")

    return Call("merge_attention", arrays, any_layouts(rng, arrays), run, verify)


def _masked_multihead_attention(rng, size):
    key_layout = one_of(rng, "paddle", "plain")
    other = 8 * up_to(rng, 32) if key_layout == "paddle" else up_to(rng, 256)
    sizes = _sizes(rng, size, one_of(rng, 32, 64, 128, 192, other, other), None)
    case = random_paddle_case(rng, one_of(rng, *Q_DTYPES), key_layout, sizes)
    # The framework flattens the others.
    flattened = case.arrays.keys() - {"x", "src_mask", "beam_cache_offset"}
    layouts = aligned(any_layouts(rng, case.arrays), *flattened)
    layouts["cache_kv"] = random_paddle_cache_layout(rng, key_layout)

    def run(_, placed):
        return case.call(placed)

    return Call(f"{case.operator}({case})", case.arrays, layouts, run, case.verify, ("cache_kv",))


DRAWS = {
    wf.decode_attention: _decode_attention,
    wf.merge_attention: _merge_attention,
    paddle.masked_multihead_attention: _masked_multihead_attention,
}
