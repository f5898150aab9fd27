import pytest

from covary_workers.http import cards
from tests.http.live import running


@pytest.fixture(scope="module", autouse=True)
def private_cards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cards, "cache_folder", lambda: folder)
        for name in ("COVARY_TOKEN", "COVARY_TOKEN_FILE", "COVARY_STATE"):
            patch.delenv(name, raising=False)
        yield folder


@pytest.fixture(scope="module")
def shared(private_cards, tmp_path_factory):
    """For tests that change nothing."""
    with running(tmp_path_factory.mktemp("state")) as live:
        yield live


@pytest.fixture
def live(tmp_path):
    with running(tmp_path) as live:
        yield live
