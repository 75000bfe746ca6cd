import pytest

from frameworks.conftest import driver  # noqa: F401


@pytest.fixture(autouse=True)
def _unchecked(monkeypatch):
    """Checking indices waits for the stream, which no capture allows."""
    monkeypatch.delenv("WARPFUSE_CHECK", raising=False)
