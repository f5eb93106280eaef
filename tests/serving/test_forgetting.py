import pytest

from tests.erasure.traces import traces
from tests.serving.test_server import serving, wait_until
from tests.storage.roots import gcs, root  # noqa: F401
from towerline.erasure import sweep
from towerline.erasure.forgotten import add_users
from towerline.registry import Registry


@pytest.mark.parametrize(
    ("root", "pinned"), [("local", ""), ("gcs", "/versions/v1")], indirect=["root"]
)
def test_a_running_server_stops_knowing_a_user(shop, root, pinned, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr(sweep, "SECONDS_FOR_READERS", 0)
    (downloads := tmp_path / "downloads").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(downloads))
    registry, user = Registry(shop.publish(root, "v1")), "glutton"
    with serving(root + pinned) as client:

        def ask(user, **query):
            return client.post("/recommend", json={"user": user, **query}).raise_for_status().json()

        def others():
            return ask("u20"), ask("u399", history=["i20"])

        before = others()
        assert ask(user) != ask("nobody")
        add_users(registry.storage, [user])
        sweep.sweep(registry)
        wait_until(lambda: others() == before and ask(user) == ask("nobody"))
        assert others() == before
        wait_until(lambda: len(list(downloads.glob("*/versions/*"))) == 1)
        assert traces(downloads, user) == set()
