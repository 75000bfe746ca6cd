import pytest


@pytest.fixture(autouse=True)
def _unchecked(monkeypatch):
    """Checking indices waits for the stream, which would hide races and which no capture allows."""
    monkeypatch.delenv("WARPFUSE_CHECK", raising=False)
