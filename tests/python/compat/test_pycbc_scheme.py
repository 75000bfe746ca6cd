"""Real PyCBC under our scheme, held to its own CPU scheme."""

import copy
import pickle
from unittest import mock

import numpy as np
import pytest

import warpfuse as wf
from warpfuse.compat.pycbc import Scheme

pytest.importorskip("pycbc")

import pycbc.filter
import pycbc.scheme
from pycbc.filter.matchedfilter import BatchCorrelator, Correlator
from pycbc.types import Array, FrequencySeries, TimeSeries, empty, zeros

LENGTH = 4096
BAND = {"low_frequency_cutoff": 20.0, "high_frequency_cutoff": 400.0}
ARRIVAL = 1500


def make_inputs(dtype):
    """A template, noise with a delayed copy of it, and a noise density."""
    random = np.random.default_rng(0)
    waveform, noise = random.standard_normal((2, LENGTH))
    template = TimeSeries(waveform, delta_t=1 / 1024, dtype=dtype).to_frequencyseries()
    data = TimeSeries(noise + np.roll(waveform, ARRIVAL), delta_t=1 / 1024, dtype=dtype)
    psd = FrequencySeries(random.uniform(1, 2, len(template)), template.delta_f, dtype=dtype)
    return template, data, psd


def complex_arrays(count, length=100):
    parts = np.random.default_rng(1).standard_normal((count, 2 * length), np.float32)
    return [Array(row.view(np.complex64)) for row in parts]


def assigned(array):
    array = array.copy()
    array[3] = 2.0
    array[5:9] = array[20:24]
    array[10:14].clear()
    array.roll(7)
    array.resize(len(array) + 3)
    return array


# Each takes a template h, data d and a density s.
USES = {
    "matched_filter": lambda h, d, s: pycbc.filter.matched_filter(h, d, s, **BAND),
    "matched_filter_white": lambda h, d, s: pycbc.filter.matched_filter(h, d),
    "sigmasq": lambda h, d, s: pycbc.filter.sigmasq(h, s, **BAND),
    "sigmasq_white": lambda h, d, s: pycbc.filter.sigmasq(h),
    "sigmasq_series": lambda h, d, s: pycbc.filter.sigmasq_series(h, s, **BAND),
    "match": lambda h, d, s: pycbc.filter.match(h, d, s, **BAND),
    "match_phase": lambda h, d, s: pycbc.filter.match(h, d, s, return_phase=True, **BAND)[2],
    "overlap": lambda h, d, s: pycbc.filter.overlap(h, h + d.to_frequencyseries(), s, **BAND),
    "fft": lambda h, d, s: d.to_frequencyseries().to_timeseries(),
    "arithmetic": lambda h, d, s: abs(-h * 2 + h.conj() / s - h.real()),
    "products": lambda h, d, s: (h.vdot(h), h.dot(h), h.inner(s), s.inner(s)),
    "extremes": lambda h, d, s: (d.max(), d.min(), *h.abs_max_loc(), *d.max_loc()),
    "abs_arg_max": lambda h, d, s: h.abs_arg_max(),
    "sum": lambda h, d, s: (h.sum(), s.sum()),
    "squared_norm": lambda h, d, s: h.squared_norm(),
    "multiply_and_add": lambda h, d, s: h.copy().multiply_and_add(h.conj(), 0.5 - 2j),
    "take_list": lambda h, d, s: h.take([3, -1, 3]),
    "take_array": lambda h, d, s: h.take(Array([9, 2], dtype=np.uint32)),
    "slice": lambda h, d, s: d[100:900:2],
    "index": lambda h, d, s: [d[5], d[-1], *d[7:10], *d[[1, 2]]],
    "assign": lambda h, d, s: assigned(d),
}


def assert_agrees(result, expected, dtype):
    if isinstance(expected, Array):
        assert (type(result), result.dtype) == (type(expected), expected.dtype)
        for name in ("delta_t", "delta_f", "start_time"):
            assert getattr(result, name, None) == getattr(expected, name, None)
        result, expected = result.numpy(), expected.numpy()
    tolerance = 200 * np.finfo(dtype).eps
    floor = tolerance * (abs(expected).max() if isinstance(expected, np.ndarray) else 1)
    np.testing.assert_allclose(result, expected, rtol=tolerance, atol=floor)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_agrees_with_the_cpu_scheme(device, use, dtype):
    # The same arrays go in and out, carrying the slices that PyCBC has cached on them.
    inputs = make_inputs(dtype)
    with pycbc.scheme.CPUScheme():
        expected = use(*inputs)
    with Scheme(device):
        inside = use(*inputs)
    assert_agrees(inside, expected, dtype)
    assert_agrees(use(*inputs), expected, dtype)


def test_warpfuse_runs_inside_the_scheme_and_only_there(device, monkeypatch):
    spies = {}
    for name in ("correlate", "weighted_inner", "abs_max_loc"):
        spies[name] = mock.Mock(wraps=getattr(wf, name))
        monkeypatch.setattr(wf, name, spies[name])
    inputs = make_inputs(np.float32)

    with Scheme(device):
        _, index = pycbc.filter.matched_filter(*inputs, **BAND).abs_max_loc()
    pycbc.filter.matched_filter(*inputs, **BAND).abs_max_loc()

    assert index == ARRIVAL
    for spy in spies.values():
        spy.assert_called_once()
        assert type(spy.call_args.args[0]).__module__ == {"cpu": "numpy", "cuda": "cupy"}[device]


def test_correlators(device, monkeypatch):
    monkeypatch.setattr(wf, "correlate", mock.Mock(wraps=wf.correlate))
    x, y, other = complex_arrays(3)
    product, other_product = x.conj() * y, other.conj() * y
    with Scheme(device):
        z, longer, *batch = (zeros(100, np.complex64) for _ in range(4))
        pycbc.filter.correlate(x[:60], y, longer)
        BatchCorrelator([x, other], batch, 100).execute(y)
        engine = Correlator(x, y, z)
        y *= 2
        engine.correlate()

    assert wf.correlate.call_count == 4
    assert_agrees(z, product * 2, np.float32)
    assert_agrees(batch[0], product, np.float32)
    assert_agrees(batch[1], other_product, np.float32)
    product[60:] = 0
    assert_agrees(longer, product, np.float32)


def test_arrays_move_in_and_out(device):
    before = Array([1.0, 2.0])
    with Scheme(device):
        arrays = [before, Array([1.0, 2.0]), Array(np.ones(2)), zeros(2), empty(2)]
        for array in arrays:
            assert isinstance(array.data, np.ndarray) == (device == "cpu")
            array[:] = before
    for array in arrays:
        assert isinstance(array.data, np.ndarray)
        assert array.data.tolist() == [1, 2]


@pytest.mark.parametrize("wrap", [Array, lambda data: FrequencySeries(data, delta_f=1)])
def test_cached_slices_follow_their_array(device, wrap):
    array = wrap(np.ones(6))
    assert array[1:4].sum() == 3
    with Scheme(device):
        array *= 2
        assert array[1:4].sum() == 6
    array *= 2
    assert array[1:4].sum() == 12
    with Scheme("cpu"):
        array[1:4] = 0
    assert array.sum() == 12


def test_the_cpu_scheme_never_copies():
    memory = np.ones(4)
    array = Array(memory, copy=False)
    with Scheme("cpu"):
        array *= 2
    array *= 2
    assert memory.tolist() == [4] * 4


def test_arrays_can_be_pickled(device):
    with Scheme(device):
        array = Array([1.0, 2.0])
        copies = [pickle.loads(pickle.dumps(array)), copy.deepcopy(array)]
        assert [duplicate.sum() for duplicate in copies] == [3, 3]
    assert copies == [array, array]


def test_it_is_a_scheme_of_the_matching_kind(device):
    scheme = Scheme(device=device)
    assert isinstance(scheme, Scheme)
    assert isinstance(scheme, pycbc.scheme.CPUScheme) == (device == "cpu")
    assert isinstance(scheme, pycbc.scheme.CUPYScheme) == (device == "cuda")
    assert scheme is Scheme(device)
    with scheme:
        assert pycbc.scheme.current_prefix() == "warpfuse"


def test_nesting_fails_and_leaves_pycbc_usable(device):
    with pytest.raises(RuntimeError, match="locked"), Scheme(device), Scheme("cpu"):
        pass
    assert pycbc.scheme.mgr.state is pycbc.scheme.default_context
    with Scheme(device):
        assert Array([1.0, 2.0]).sum() == 3
