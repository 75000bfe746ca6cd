"""Operators run on the caller's stream, and can be captured in a graph and replayed."""

from functools import partial

import pytest

import warpfuse as wf
from support.backends import on_gpu, only_on
from support.dtypes import C64, F32
from vector.cases import OPERATORS, typical_case

# One block; many blocks on one series; many rows; a leading axis; a few long rows.
PROBLEMS = [
    ((100,), -1, F32),
    ((1000003,), -1, F32),
    ((500, 300), -1, C64),
    ((50001, 5), 0, F32),
    ((3, 70001), -1, C64),
]


@pytest.fixture(autouse=True)
def _unchecked(monkeypatch):
    """Checking indices waits for the stream, which no capture allows."""
    monkeypatch.delenv("WARPFUSE_CHECK", raising=False)


def overwrite(inputs, sources):
    """Copy on the current stream, without waiting."""
    for placed, source in zip(inputs, sources, strict=True):
        placed.buffer[...] = source.buffer


@on_gpu
@pytest.mark.parametrize("name", OPERATORS)
def test_a_side_stream(backend, rng, name):
    for shape, axis, dtype in PROBLEMS:
        old, new = (typical_case(name, rng, shape, dtype, axis, exact=True) for _ in range(2))
        inputs, old_values, new_values = old.place(backend), old.place(backend), new.place(backend)
        backend.synchronize()
        with backend.side_stream():
            # A first call loads kernels and fills the allocator, either of which may wait.
            overwrite(inputs, old_values)
            old.call(backend, inputs)
            # A kernel on any other stream would now run early, and see the old values.
            backend.stall()
            overwrite(inputs, new_values)
            new.verify(backend, new.call(backend, inputs))


@only_on("torch-cuda")
@pytest.mark.parametrize("name", OPERATORS)
def test_capture_then_new_values_then_replay(backend, rng, name):
    for shape, axis, dtype in PROBLEMS:
        captured, *later = (
            typical_case(name, rng, shape, dtype, axis, exact=True) for _ in range(3)
        )
        inputs = captured.place(backend)
        graph, results = backend.capture(partial(captured.call, backend, inputs))
        # Twice, because the second replay meets the scratch that the first one left.
        for case in later:
            overwrite(inputs, case.place(backend))
            graph.replay()
            case.verify(backend, results)


@only_on("torch-cuda")
def test_a_factor_on_the_device_is_read_at_replay(backend):
    x, y, factor = (backend.array(values, F32) for values in ([0, 0], [1, 2], 1))
    graph, _ = backend.capture(lambda: wf.multiply_and_add(x, y, factor))
    factor.fill_(5)
    graph.replay()
    assert backend.read(x).tolist() == [5, 10]
