import pytest

from covary_workers.runtime import recovery


@pytest.fixture(autouse=True)
def no_pause_before_a_retry(monkeypatch):
    monkeypatch.setattr(recovery, "RETRY_SECONDS", 0)
