import pytest

from tests.retrieval.shop import trained_shop


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    return trained_shop(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="session")
def retriever(shop):
    return shop.retriever
