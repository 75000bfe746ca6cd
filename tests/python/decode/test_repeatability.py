"""The same inputs give the same bits: run after run, on any stream, and at any CPU thread count.

A captured graph reads its lengths at each replay.
"""

import numpy as np
import pytest

import warpfuse as wf
from decode import oracle
from decode.cases import CACHES, assert_estimated, size_one, typical_case
from decode.paddle_cases import paddle_case
from support.backends import on_gpu, once_on_each_device, only_on
from support.dtypes import BF16, F8, F16, F32, I8, I32
from support.layouts import overwrite
from support.streams import late_inputs
from support.threads import cpu_threads, run_together
from support.tolerances import assert_same_bits

# Each is large enough to be shared among threads or blocks. An append writes the same every time.
PROBLEMS = {
    "one-row": lambda rng: typical_case(rng, [3000], (8, 1), 64, F32, append=True, pairs=32),
    "many-rows": lambda rng: typical_case(rng, np.arange(300) % 70, (2, 1), 16, F16, I8),
    "ragged": lambda rng: typical_case(
        rng, [9000, 17, -1, 2500], (4, 2), 32, BF16, append=True, page_size=16, capacity=2**16
    ),
    "paddle": lambda rng: paddle_case(rng, [700, 90], with_bias=True, rotary_emb_dims=1),
}

each_problem = pytest.mark.parametrize("make_case", PROBLEMS.values(), ids=PROBLEMS)


def assert_repeated(backend, results, first, label):
    for result, expected in zip(results, first, strict=False):
        assert_same_bits(backend.read(result), expected, label)


@once_on_each_device
@each_problem
def test_many_runs(backend, rng, make_case):
    case = make_case(rng)
    inputs = case.place(backend)
    first = case.verify(backend, inputs, case.call(inputs))
    # Nothing waits between the runs, so that each may start before the last has ended.
    for run, results in enumerate([case.call(inputs) for _ in range(30)]):
        assert_repeated(backend, results, first, f"run {run} of {case}")


@only_on("numpy")
@each_problem
def test_every_thread_count(backend, rng, make_case):
    case = make_case(rng)
    with cpu_threads(1):
        alone = case.check(backend)
    for count in range(2, 6):
        with cpu_threads(count):
            results = case.call(case.place(backend))
        assert_repeated(backend, results, alone, f"{case} on {count} threads")


def test_several_callers_at_once(backend, rng):
    cases = [make_case(rng) for make_case in (*PROBLEMS.values(), PROBLEMS["ragged"])]
    jobs = [(case, case.place(backend)) for case in cases]
    alone = [case.verify(backend, inputs, case.call(inputs)) for case, inputs in jobs]
    together = run_together(backend, lambda job: [job[0].call(job[1]) for _ in range(5)], jobs)
    for case, runs, first in zip(cases, together, alone, strict=True):
        for results in runs:
            assert_repeated(backend, results, first, f"{case} among others")


@on_gpu
@each_problem
def test_a_side_stream(backend, rng, make_case):
    old, new = make_case(rng), make_case(rng)
    with late_inputs(backend, old, new) as inputs:
        new.verify(backend, inputs, new.call(inputs))


@only_on("torch-cuda")
@each_problem
def test_capture_then_new_values_then_replay(backend, rng, make_case):
    first, *later = (make_case(rng) for _ in range(3))
    inputs = first.place(backend)
    graph, results = backend.capture(lambda: first.call(inputs))
    # Twice, because the second replay meets the scratch that the first one left.
    for case in later:
        overwrite(inputs, case.place(backend))
        graph.replay()
        case.verify(backend, inputs, results)


@only_on("torch-cuda")
@pytest.mark.parametrize("dtypes", [(BF16, BF16), (F16, F8)], ids=["bf16", "f8"])
@pytest.mark.parametrize("capacity", [1024, 40_000])
def test_one_graph_as_rows_grow_and_end(backend, rng, dtypes, capacity):
    def with_lengths(*lengths):
        options = {"append": True, "capacity": capacity}
        return typical_case(rng, lengths, (4, 1), 16, *dtypes, **options)

    first = with_lengths(0, 0, 0)
    inputs = first.place(backend)
    graph, results = backend.capture(lambda: first.call(inputs))
    last = capacity - 1
    for lengths in [(1, 16, 0), (300, 17, -1), (last, 5, last // 3), (2, last, last), (-1, -1, 7)]:
        case = with_lengths(*lengths)
        overwrite(inputs, case.place(backend))
        graph.replay()
        case.verify(backend, inputs, results)


@only_on("torch-cuda")
@pytest.mark.parametrize("capacity", [128, 40_000])
def test_a_graph_of_steps_that_each_read_what_the_last_wrote(backend, rng, capacity):
    """On Hopper a kernel starts while the one before it runs, and must wait before it reads."""
    case = typical_case(rng, [60, 3], (2, 2), 16, F32, append=True, capacity=capacity)

    def generate(inputs, after_each):
        token = inputs["q"].array
        for _ in range(24):
            token, _ = case.call(inputs, q=token, k=token, v=token)
            after_each()
            inputs["lengths"].array.add_(1)
        return token

    waiting, inputs = case.place(backend), case.place(backend)
    expected = backend.read(generate(waiting, backend.synchronize))
    graph, last_token = backend.capture(lambda: generate(inputs, lambda: None))
    graph.replay()
    assert np.isfinite(expected).all()
    assert_same_bits(backend.read(last_token), expected)
    for name in CACHES:
        assert_same_bits(inputs[name].read(), waiting[name].read(), name)


@only_on("torch-cuda")
@pytest.mark.parametrize("capacity", [600, 40_000])
def test_a_graph_of_calls_with_no_other_kernel_between(backend, rng, capacity):
    """Each call takes the last one's result as its query, and reads the key that it appended."""
    case = typical_case(rng, [500], (2, 2), 16, F32, append=True, capacity=capacity)
    each_lengths = [backend.array([500 + step], I32) for step in range(12)]

    def generate(inputs, after_each):
        token = inputs["q"].array
        for lengths in each_lengths:
            token, _ = case.call(inputs, q=token, k=token, v=token, lengths=lengths)
            after_each()
        return token

    expected = backend.read(generate(case.place(backend), backend.synchronize))
    inputs = case.place(backend)
    graph, last_token = backend.capture(lambda: generate(inputs, lambda: None))
    graph.replay()
    assert np.isfinite(expected).all()
    assert_same_bits(backend.read(last_token), expected)


@only_on("cupy")
@pytest.mark.parametrize("capacity", [256, 1024, 2**16])
@pytest.mark.parametrize(
    ("dim", "dtypes", "options"),
    [
        (128, (F16, F16), {}),
        (64, (F16, I8), {}),
        (64, (F16, F16), {"pairs": None}),
        (64, (F16, F16), {"position_offset": np.array([3, 8, 9, 1, 40], I32)}),
        (20, (F16, F16), {"softcap": 9.0}),
        (16, (F32,), {}),
    ],
    ids=["scouts", "plain", "copied-queries", "row-offsets", "general", "f32"],
)
def test_inputs_that_change_after_the_kernel_has_started(
    backend, rng, capacity, dim, dtypes, options
):
    """A block guesses from the old lengths and pages, and must neither append nor attend so."""
    lengths = np.array([capacity // 4 if capacity < 2**16 else 1500, 0, 37, -1, 200])
    options = {"page_size": 16, "capacity": capacity, "append": True, "pairs": 8, **options}
    old_offsets = {"position_offset": np.zeros(5, I32)} if "position_offset" in options else {}
    new, old = (typical_case(rng, lengths, (16, 8), dim, *dtypes, **options) for _ in range(2))
    assert not np.array_equal(new["page_table"], old["page_table"])

    for before in (lengths, lengths[::-1], lengths - 1, np.full(5, -1), np.full(5, capacity - 1)):
        inputs = old.but(lengths=before.astype(I32), **old_offsets).place(backend)
        sources = new.place(backend)
        new.call(new.place(backend))  # loading the kernel would wait for the GPU
        backend.overwrite_under_next_kernel(inputs, sources)
        new.verify(backend, inputs, new.call(inputs))


@only_on("torch-cuda")
def test_a_captured_merge(backend, rng):
    outs, lses = size_one(rng, (3, 5, 64), F16), size_one(rng, (3, 5), F32)
    arrays = [backend.array(np.zeros_like(values)) for values in (outs, lses)]
    graph, (out, _) = backend.capture(lambda: wf.merge_attention(*arrays))
    for array, values in zip(arrays, (outs, lses), strict=True):
        array[...] = backend.array(values)
    graph.replay()
    assert_estimated(backend.read(out), oracle.merge_attention(outs, lses)[0], "out")
