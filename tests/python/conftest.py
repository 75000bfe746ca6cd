"""Options and fixtures for the whole Python suite."""

import fcntl
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from support.backends import BACKENDS, load_backend
from support.requirements import import_for_gpu

# `--hypothesis-profile=thorough` searches for longer, from a new seed each time.
settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    # The `backend` fixture holds no state, so examples may share it.
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.register_profile(
    "thorough", settings.get_profile("quick"), max_examples=2000, derandomize=False
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption(
        "--huge", action="store_true", help="run tests past 2^31 elements on the CPU too (9 GB)"
    )
    parser.addoption(
        "--random-calls",
        metavar="COUNT|FIRST:END",
        help="which random calls to make; by default 20,000 on a GPU, and a few hundred on the CPU",
    )
    parser.addoption("--random-seed", type=int, default=0, help="the seed of the random calls")


@pytest.fixture(autouse=True)
def _fresh_compiler():
    """PyTorch keys traces on disk by neither our code nor which inputs share their storage."""
    if "torch._dynamo" in sys.modules:
        sys.modules["torch"].compiler.reset()
    if "torch" in sys.modules:
        from torch._functorch import config

        config.enable_autograd_cache = False


@pytest.fixture(scope="session")
def test_data():
    """The folder of real data sets, which are too large to keep with the source."""
    folder = os.environ.get("WARPFUSE_TEST_DATA")
    if not folder:
        pytest.skip("WARPFUSE_TEST_DATA does not name a folder of test data")
    if not Path(folder).is_dir():
        pytest.fail(f"WARPFUSE_TEST_DATA={folder} is not a folder", pytrace=False)
    return Path(folder)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """A device's name, for code that keeps its arrays in NumPy or CuPy."""
    if request.param == "cuda":
        import_for_gpu("cupy")
    return request.param


@pytest.fixture(params=BACKENDS)
def backend(request):
    """A framework on a device: see support.backends. `-k "cuda or cupy"` selects the GPU's."""
    return load_backend(request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _huge_tests_take_turns(request):
    """Let one process at a time hold a huge test's memory, however many run the suite."""
    if request.node.get_closest_marker("huge") is None:
        yield
        return
    backend = request.getfixturevalue("backend")
    if not (backend.on_gpu or request.config.getoption("--huge")):
        pytest.skip("past 2^31 elements: on the CPU only with --huge")
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
        backend.release_memory()
