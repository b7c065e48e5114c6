import pytest

from offpolicy.engines import sources


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    """So that a log of a few thousand rows has many parts."""
    monkeypatch.setattr(sources, "BATCH_ROWS", 500)
