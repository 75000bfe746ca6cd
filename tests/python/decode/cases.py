"""Calls of `decode_attention` on host values, which any back end can be checked against."""

import math

import numpy as np
import pytest

import warpfuse as wf
from decode import bounds, oracle
from support import data
from support.dtypes import BF16, F8, F16, F32, F64, I8, I32
from support.errors import raises
from support.layouts import PACKED, Layout, Placed, place_each, poison_free_memory
from support.tolerances import assert_matches, assert_same_bits

Q_DTYPES = (F16, BF16, F32)
CACHES = ("k_cache", "v_cache")
SLOTS_BEFORE_HEADS = Layout(order=(0, 2, 1, 3))
# Reading a larger input back, to see that it was not written, would take most of a test's time.
LARGEST_INPUT_READ_BACK = 2**13
# In a longer row an ordinary key weighs too little to be missed.
LONGEST_PLAIN_ROW = 48
# Of q and of the caches: each way to multiply, and each way to load.
KERNELS = [(F16, F16), (BF16, BF16), (F32, F32), (BF16, F8), (F16, I8)]
# Only a large capacity has a GPU split rows by their lengths. Pages make it cheap.
EVEN_SPLIT = {"page_size": 16, "capacity": 2**16}


def name_of(dtypes):
    return "-".join(map(str, dtypes))


each_dtype = pytest.mark.parametrize("dtype", Q_DTYPES, ids=str)
each_kernel = pytest.mark.parametrize("dtypes", KERNELS, ids=name_of)
each_schedule = pytest.mark.parametrize("schedule", [{}, EVEN_SPLIT], ids=["small", "large"])


def assert_estimated(actual, estimate, label):
    """Where the oracle has NaN, so must the result have NaN or inf. It may spread over the head."""
    spoilt = np.isnan(estimate.value)
    if spoilt.any():
        assert not np.isfinite(actual[spoilt].astype(F64)).any(), f"{label}: a NaN or inf is lost"
        kept = ~spoilt.any(-1)
        actual, estimate = actual[kept], estimate.map(lambda part: part[kept])
    assert_matches(actual, *estimate, label)


def assert_within(actual, estimate, label):
    """For an estimate that has been rounded already."""
    assert_matches(actual.astype(F64), *estimate, label)


def assert_refused(backend, case, error, *mentions, layouts=PACKED):
    inputs = case.place(backend, layouts)
    with raises(error, case.operator, *mentions):
        case.call(inputs)
    case.assert_unchanged(inputs)


class Case:
    """Arguments by name, with `cos` and `sin` for `rotary`. Host arrays go to the back end."""

    operator = "decode_attention"

    def __init__(self, additions=None, **arguments):
        self.arguments = {name: value for name, value in arguments.items() if value is not None}
        self.additions = additions

    def __repr__(self):
        def show(name, value):
            if not isinstance(value, np.ndarray):
                return repr(value)
            if name.endswith("lengths") and value.size <= 16:
                return f"{value.dtype}({value.tolist()})"
            return f"{value.dtype}{list(value.shape)}"

        return ", ".join(f"{name}={show(name, value)}" for name, value in self.arguments.items())

    def __getitem__(self, name):
        return self.arguments[name]

    def but(self, **changes):
        return type(self)(self.additions, **self.arguments | changes)

    @property
    def arrays(self):
        return {name: x for name, x in self.arguments.items() if isinstance(x, np.ndarray)}

    @property
    def step(self):
        return oracle.Step(**self.arguments)

    def place(self, backend, layouts=PACKED):
        return place_each(backend, self.arrays, layouts)

    def call(self, inputs, **more):
        return self.run(**{name: placed.array for name, placed in inputs.items()} | more)

    def run(self, **arrays):
        arguments = {"return_lse": "out" not in self.arguments} | self.arguments | arrays
        if "cos" in arguments:
            arguments["rotary"] = arguments.pop("cos"), arguments.pop("sin")
        return wf.decode_attention(**arguments)

    def check(self, backend, layouts=PACKED):
        """Place, call and verify. Returns out, lse and the caches as host arrays.

        A call with two results takes no `out`, so a second call, which appends the same, tries it.
        """
        inputs, q = self.place(backend, layouts), self["q"]
        poison_free_memory(backend, [q.nbytes, math.prod(q.shape[:-1]) * F32.itemsize])
        results = self.call(inputs)
        out_layout = layouts.get("out", PACKED) if isinstance(layouts, dict) else layouts
        out = Placed.output(backend, q.shape, q.dtype, out_layout)
        returned = self.call(inputs, out=out.array, return_lse=False)
        assert returned is out.array, f"{self} must return the array that it wrote"
        self.assert_unchanged(inputs, but=CACHES if "k" in inputs else ())
        return self.verify(backend, inputs, results, out.read())

    def verify(self, backend, inputs, results, *more_outs):
        assert all(map(backend.owns, results)), f"{self} returned {results!r}"
        caches = [inputs[name].read() if "k" in inputs else self[name] for name in CACHES]
        return self.compare(backend, *map(backend.read, results), caches, more_outs)

    def compare(self, backend, out, lse, caches, more_outs=()):
        assert (out.dtype, lse.dtype) == (self["q"].dtype, F32), self
        exact_out, exact_lse = self.expected(backend, caches)
        for each in (out, *more_outs):
            assert_estimated(each, exact_out, f"out of {self}")
        clean = ~np.isnan(exact_out.value).any(-1)
        assert_matches(lse[clean], *exact_lse.map(lambda part: part[clean]), f"lse of {self}")
        return out, lse, *caches

    def expected(self, backend, caches):
        """Checks the caches first, so that attention is judged on the keys that were written."""
        step = self.step
        weights_in = bounds.weight_dtype(backend, step.q.dtype, step.k_cache.dtype)
        with np.errstate(all="ignore"):
            if step.appended:
                self._compare_caches(step, caches)
            return step.attend(*caches, weights_in=weights_in, additions=self.additions)

    def assert_unchanged(self, inputs, but=()):
        for name, placed in inputs.items():
            if name not in but and self[name].size <= LARGEST_INPUT_READ_BACK:
                placed.assert_unchanged()

    def _compare_caches(self, step, caches):
        rows, slots, *stored = step.writes()
        for name, cache, new in zip(CACHES, caches, stored, strict=True):
            written = cache[rows, :, slots]
            assert_within(written, new, f"the new tokens in {name} of {self}")
            expected = getattr(step, name).copy()
            expected[rows, :, slots] = written
            assert_same_bits(cache, expected, f"the rest of {name} of {self}")


def size_one(rng, shape, dtype, unit=1.0):
    """Noise of about size 1 in this unit, so that scores differ and attention is far from even."""
    count = math.prod(shape)
    pool = rng.uniform(-2, 2, min(count, data.PERIOD)) / unit
    return np.resize(oracle.encode(pool, dtype), count).reshape(shape)


def wild_indices(rng, shape, dtype):
    """None names a row or a page. The last is 0 when cut to 32 bits."""
    limits = np.iinfo(dtype)
    return rng.choice(np.array([-1, limits.min, limits.max, 2 ** (limits.bits - 2)], dtype), shape)


def _page_table(rng, ends, page_size, capacity, dtype):
    """Rows own shuffled pages. Returns the table and the number of pages, of which one is spare."""
    table = wild_indices(rng, (len(ends), -(-capacity // page_size)), dtype)
    used = np.arange(table.shape[1]) * page_size < ends[:, None]
    table[used] = rng.permutation(used.sum() + 1)[1:]
    return table, used.sum() + 1


def _beam_table(rng, lengths, capacity, dtype):
    """Old positions lie in any row that holds them, and so never where the call appends."""
    rows = len(lengths) + rng.integers(2)
    held = np.append(lengths, capacity)
    position, own = np.arange(capacity), np.arange(len(lengths))[:, None]
    table = rng.integers(max(rows, 1), size=(len(lengths), capacity))
    table = np.where(position < held[table], table, own).astype(dtype)
    return np.where(position < lengths[:, None], table, wild_indices(rng, table.shape, dtype)), rows


def _dominant_key(query, scale, length):
    """A key that this query weighs about as much as all of a row's ordinary keys together."""
    query = query.astype(F64)
    reach = scale * np.sum(query**2, -1, keepdims=True)
    return np.clip(query * math.log(length) / np.where(reach == 0, 1, reach), -6, 6)


def plant_dominant_keys(rng, step):
    """At the ends of long rows and at edges of tiles, which a kernel may drop or repeat."""
    group = step.heads // step.kv_heads
    for row in np.flatnonzero(step.ends > LONGEST_PLAIN_ROW):
        visible = step.visible(row)
        tiles = np.array([16, 16, 32, 64, 128, 256, 1024])
        edges = rng.choice(visible, len(tiles)) // tiles * tiles
        old_end = step.ends[row] - step.appended
        chosen = np.intersect1d(visible, [visible[0], old_end - 1, *edges, *(edges - 1)])
        rows, slots = step.places(row, chosen)
        last_token = step.queries.value[row, -1].reshape(step.kv_heads, group, -1)
        readers = last_token[:, rng.integers(group, size=len(chosen))].swapaxes(0, 1)
        keys = _dominant_key(readers, step.scale, len(visible)) / step.head_scales()[0]
        step.k_cache[rows, :, slots] = oracle.encode(keys, step.k_cache.dtype)
        if step.appended:
            step.k[row] = _dominant_key(step.q[row][..., ::group, :], step.scale, len(visible))


def poison_unused_slots(step):
    """With NaN, or int8's extreme. Slots that the call is about to write are among them."""
    unused = np.ones((step.cache_rows, step.page_size), bool)
    for row in np.flatnonzero(step.ends):
        positions = step.visible(row)
        unused[step.places(row, positions[positions < step.lengths[row]])] = False
    for cache in (step.k_cache, step.v_cache):
        cache.swapaxes(1, 2)[unused] = -128 if cache.dtype == I8 else np.nan


def typical_case(
    rng,
    lengths,
    heads=(4, 2),
    dim=64,
    dtype=F16,
    cache_dtype=None,
    *,
    tokens=None,
    append=False,
    capacity=None,
    page_size=None,
    beams=False,
    pairs=None,
    index_dtype=I32,
    poisoned=None,
    **arguments,
):
    """A call on random arrays. `heads` is (H, G), and `pairs` is how many of them rotate.

    By default the longest row fills the cache, and a coin decides if unused slots are `poisoned`.
    """
    lengths, cache_dtype = np.array(lengths, index_dtype), cache_dtype or dtype
    leading = (len(lengths),) if tokens is None else (len(lengths), tokens)
    ends = np.where(lengths < 0, 0, lengths + append * math.prod(leading[1:]))
    rows, slots = len(lengths), int(ends.max(initial=0)) if capacity is None else capacity
    if page_size:
        arguments["page_table"], rows = _page_table(rng, ends, page_size, slots, index_dtype)
        slots = page_size
    elif beams:
        arguments["beam_table"], rows = _beam_table(rng, lengths, slots, index_dtype)
    for name, usual in (("k", 0.031), ("v", 0.017)):
        if cache_dtype in (F8, I8):
            arguments.setdefault(f"{name}_scale", usual)
        scale = arguments.get(f"{name}_scale")
        unit = 1.0 if scale is None else np.asarray(scale).astype(F64).mean()
        arguments[f"{name}_cache"] = size_one(rng, (rows, heads[1], slots, dim), cache_dtype, unit)
        if append:
            arguments[name] = size_one(rng, (*leading, heads[1], dim), dtype)
    if pairs is not None:
        positions = max(np.max(ends + arguments.get("position_offset", 0), initial=1), 1)
        for name in ("cos", "sin"):
            arguments[name] = size_one(rng, (positions, pairs), F32, unit=2)
    case = Case(q=size_one(rng, (*leading, heads[0], dim), dtype), lengths=lengths, **arguments)
    if case["q"].size:
        plant_dominant_keys(rng, case.step)
    if rng.integers(2) if poisoned is None else poisoned:
        poison_unused_slots(case.step)
    return case


def census_case(rng, lengths, *shape, **options):
    """Equal scores over small integers. Sums are exact, so any one key shows in `lse`."""
    case = typical_case(rng, lengths, *shape, poisoned=False, **options)
    values = case["v_cache"]
    values[...] = size_one(rng, values.shape, I8, unit=0.5)
    case["q"][...] = 0
    # All that rounds is the joining of a row's pieces.
    case.additions = 32
    return case
