import pytest

from tests.retrieval.shop import trained_shop


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    return trained_shop(tmp_path_factory.getbasetemp())


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr("towerline.platforms.endpoints.base.POLL_SECONDS", 0.01)
