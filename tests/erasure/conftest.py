import pytest

from tests.storage.roots import gcs, root, s3  # noqa: F401
from towerline.erasure import sweep


@pytest.fixture(autouse=True)
def no_wait_for_readers(monkeypatch):
    monkeypatch.setattr(sweep, "SECONDS_FOR_READERS", 0)
