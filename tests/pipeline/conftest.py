import pytest

from covary_workers.runtime import coordinator


@pytest.fixture(autouse=True)
def no_pause_before_a_retry(monkeypatch):
    monkeypatch.setattr(coordinator, "RETRY_SECONDS", 0)
