"""Offsets past 2^31 elements. No test holds more than 9 GB."""

import numpy as np
import pytest

import warpfuse as wf
from decode import oracle
from decode.cases import CACHES, assert_estimated, size_one, typical_case
from decode.paddle_cases import paddle_case
from support.backends import once_on_each_device
from support.dtypes import F16, F32, I8, I32
from support.layouts import Placed
from support.tolerances import assert_matches, assert_same_bits

pytestmark = [pytest.mark.huge, once_on_each_device]

U8 = np.dtype(np.uint8)
# It fits in 32 bits. The offset of index 2 does not, and that of index 4 wraps round to 0.
FAR = 2**30
ROOM = 2**22


class FarApart:
    """Small arrays in one buffer, each with five indices of some axis FAR elements apart."""

    def __init__(self, backend, itemsize=2):
        self._backend = backend
        self._buffer = backend.full((itemsize * (4 * FAR + ROOM),), 0, U8)
        self._bytes_used = 0

    def place(self, values, axis):
        assert values.shape[axis] == 5
        part = np.empty(values.take([0], axis).shape, U8)
        strides = [*part.strides[:axis], FAR, *part.strides[axis + 1 :]]
        start = self._bytes_used // values.itemsize
        self._bytes_used += -(-part.size * values.itemsize // 256) * 256
        array = self._backend.view(self._buffer, values.dtype, values.shape, strides, start)
        array[...] = self._backend.array(values)
        return array


def check_with(backend, case, far_arrays):
    arrays = {name: Placed(backend, values).array for name, values in case.arrays.items()}
    arrays |= far_arrays
    out, lse = map(backend.read, case.run(**arrays))
    return case.compare(backend, out, lse, [backend.read(arrays[name]) for name in CACHES])


@pytest.mark.parametrize("dim", [64, 20])
@pytest.mark.parametrize("capacity", [40, 20_000])
def test_an_append_to_row_4_leaves_row_0_untouched(backend, rng, dim, capacity):
    lengths = [-1, 3, 20, 0, capacity - 1]
    case = typical_case(rng, lengths, (2, 1), dim, append=True, poisoned=False)
    far = FarApart(backend)
    _, _, *caches = check_with(backend, case, {name: far.place(case[name], 0) for name in CACHES})
    for name, cache in zip(CACHES, caches, strict=True):
        assert_same_bits(cache[0], case[name][0], f"row 0 of {name}")


@pytest.mark.parametrize(
    ("axis", "lengths", "options"),
    [
        (0, [30, 20], {"page_size": 16}),
        (0, [5, 4], {"page_size": 3}),
        (1, [40, 7], {"heads": (5, 5)}),
        (2, [4, 2], {}),
        (3, [40, 7], {"dim": 5}),
    ],
    ids=["pages", "small-pages", "heads", "slots", "channels"],
)
def test_each_axis_of_the_caches(backend, rng, axis, lengths, options):
    case = typical_case(rng, lengths, cache_dtype=I8, append=True, **options)
    far = FarApart(backend, itemsize=1)
    check_with(backend, case, {name: far.place(case[name], axis) for name in CACHES})


def test_rows_of_the_other_arrays(backend, rng):
    scoring = {"mask": rng.integers(4, size=(5, 4, 31)).astype(F16)}
    scoring["bias"] = size_one(rng, (5, 4, 31), F16)
    case = typical_case(rng, [30, 2, 9, 17, 25], append=True, **scoring)
    far = FarApart(backend)
    arrays = {name: far.place(case[name], 0) for name in ("q", "k", "v", *scoring)}
    results = check_with(backend, case, arrays)
    out = far.place(np.full_like(case["q"], np.nan), 0)
    case.call(case.place(backend), out=out, return_lse=False)
    case.compare(backend, backend.read(out), results[1], results[2:])


def test_the_end_of_a_row_of_2_to_the_25_keys(backend, rng):
    """A window keeps the oracle's work small."""
    slots, window = 2**25 + 70, 100
    case = typical_case(rng, [window - 1], (4, 1), 64, F16, I8, append=True)
    caches = {name: backend.full((1, 1, slots, 64), -128, I8) for name in CACHES}
    for name, cache in caches.items():
        cache[:, :, -window:] = backend.array(case[name])
    lengths = backend.array([slots - 1], I32)
    results = case.call(case.place(backend), **caches, lengths=lengths, window=window)
    ends = [backend.read(cache[:, :, -window:]) for cache in caches.values()]
    case.compare(backend, *map(backend.read, results), ends)


def test_all_of_a_row_of_2_to_the_25_keys(backend):
    """The last key outweighs all the others together three times over."""
    slots = 2**25 + 1
    cache = backend.full((1, 1, slots, 64), 0, I8)
    cache[0, 0, -1] = 4
    q, lengths = backend.full((1, 1, 64), 1, F32), backend.array([slots], I32)
    scale = np.log(3 * 2**25) / 256
    out, lse = wf.decode_attention(q, cache, cache, lengths, scale=scale, return_lse=True)
    # A dropped share of the other keys, or a wrong last one, is far outside this.
    assert_matches(backend.read(out), np.full((1, 1, 64), 3.0), 1e-3)
    assert_matches(backend.read(lse), [[np.log(2**27)]], 1e-3)


def test_paddles_rows(backend, rng):
    case = paddle_case(rng, [30, 2, 9, 17, 25])
    cache_kv = FarApart(backend).place(case["cache_kv"], 1)
    out, _ = case.call(case.place(backend), cache_kv=cache_kv)
    case.compare(backend, backend.read(out), backend.read(cache_kv))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_merging(backend, rng, axis):
    outs, lses = size_one(rng, (5, 5, 5), F16), size_one(rng, (5, 5), F32)
    out, _ = wf.merge_attention(FarApart(backend).place(outs, axis), backend.array(lses))
    assert_estimated(backend.read(out), oracle.merge_attention(outs, lses)[0], "out")
