import pytest

from tests.retrieval.chain import trained_chain
from tests.retrieval.shop import trained_shop


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    return trained_shop(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="session")
def retriever(shop):
    return shop.retriever


@pytest.fixture(scope="module", params=["exclude", "allow"])
def chain(request):
    return trained_chain(request.param)
