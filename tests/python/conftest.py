"""Options and fixtures for the whole Python suite."""

import os
from pathlib import Path

import pytest

from support.requirements import import_for_gpu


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
