"""Random calls of every operator agree with the oracles, and write only where they should."""

import inspect
import itertools
import sys

import numpy as np
import pytest

import warpfuse as wf
from robustness.allocations import Guarded, allocating_with
from robustness.draws import DRAWS, ROUND, numbered_call
from robustness.random_calls import faults_of
from support.backends import load_backend, only_on
from support.dtypes import F32
from support.requirements import require
from warpfuse.compat import evoformer, fastfold, jax_sparse, paddle
from warpfuse.declaration import DECLARED, Operator

FRAMEWORKS = {
    "cpu": ("numpy", "torch-cpu", "jax-cpu"),
    "cuda": ("torch-cuda", "cupy", "jax-cuda"),
}
DEFAULT_CALLS = {"cpu": 5 * len(ROUND), "cuda": 20_000}
# JAX compiles each call, so it takes few rounds, in smaller chunks.
ROUNDS_FOR_EACH_OF_JAX = 41
CHUNK, JAX_CHUNK = 820, 280

NOT_OPERATORS = {
    *("cuda_available", "get_num_threads", "info", "set_num_threads", "matmul_plan"),
    *("pack_keys", "unpack_keys", "asmatrix"),
}


def framework_of(device, number):
    """Each round goes through all the operators on one framework."""
    round = number // len(ROUND)
    return FRAMEWORKS[device][2 if round % ROUNDS_FOR_EACH_OF_JAX == 4 else round % 2]


def chunks(chosen):
    for device, frameworks in FRAMEWORKS.items():
        wanted = range(*map(int, chosen.split(":"))) if chosen else range(DEFAULT_CALLS[device])
        for framework in frameworks:
            own = [number for number in wanted if framework_of(device, number) == framework]
            size = JAX_CHUNK if framework.startswith("jax") else CHUNK
            for start in range(0, len(own), size):
                yield pytest.param(framework, own[start : start + size], id=f"{framework}-{start}")


def pytest_generate_tests(metafunc):
    if "numbers" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("--random-calls")
        metafunc.parametrize(("framework", "numbers"), list(chunks(chosen)))


def test_random_calls(request, framework, numbers):
    require(framework)
    seed = request.config.getoption("--random-seed")
    faults = faults_of(framework, seed, numbers)
    if faults:
        reports = [
            f"--random-seed={seed} --random-calls={number}:{number + 1} on {framework}\n{fault}"
            for number, fault in faults.items()
        ]
        summary = f"{len(faults)} of {len(numbers)} calls failed"
        pytest.fail("\n\n".join([summary, *reports]), pytrace=False)


def public_operators():
    for module in (wf, wf.sparse, evoformer, fastfold, jax_sparse, paddle):
        for name in set(module.__all__) - NOT_OPERATORS:
            if inspect.isfunction(function := getattr(module, name)):
                yield function


def test_every_operator_is_drawn():
    backend, functions, operators = load_backend("numpy"), set(), set()

    def record(frame, *_):
        functions.add(frame.f_code)
        if frame.f_code is Operator.run.__code__:
            operators.add(frame.f_locals["self"].native_name)

    for draw, seed in itertools.product(DRAWS.values(), range(12)):
        call = draw(np.random.default_rng(seed), 16)
        placed = call.place(backend)
        sys.setprofile(record)
        try:
            call.run(backend, placed)
        finally:
            sys.setprofile(None)
    assert not [each.__name__ for each in public_operators() if each.__code__ not in functions]
    assert not {each.native_name for each in DECLARED.values()} - operators


def test_a_call_follows_from_its_seed_and_number():
    backend = load_backend("numpy")
    first, other, again = (numbered_call(backend, seed, 3) for seed in (1, 2, 1))
    assert str(first) == str(again) != str(other)
    assert first.arrays["x"].tobytes() == again.arrays["x"].tobytes()


@only_on("numpy", "torch-cuda", "cupy")
def test_results_and_scratch_are_guarded(backend):
    x, guarded, made = backend.array(np.ones(1000), F32), Guarded(backend), []

    def recording(*arguments):
        made.append(guarded(*arguments))
        return made[-1]

    with allocating_with(backend, recording):
        results = wf.threshold_and_cluster(x, 0.5, 10)
    assert list(map(id, results)) == list(map(id, made[:3]))
    assert len(made) > 3, "scratch went round the hook"
    guarded.assert_intact()
    guarded._made[-1][1][-1:] = 0
    with pytest.raises(AssertionError, match="after allocation"):
        guarded.assert_intact()
