"""Stores that would lose an update or a file are refused; requests go only where they should."""

import pytest

from tests.buckets import emulated_gcs_bucket, seaweedfs_url
from tests.steps.running import last_record, run_ingest, shop_events
from towerline.errors import TowerlineError
from towerline.storage import fetch_input, open_storage
from towerline.storage.base import AccessError
from towerline.storage.probe import check_root


def test_a_sound_store_passes_and_nothing_is_left_in_it(root):
    storage = open_storage(root)
    check_root(storage)
    assert list(storage.keys("")) == []


def test_a_run_refuses_a_store_that_ignores_conditional_writes(tmp_path):
    shop_events().to_csv(tmp_path / "events.csv", index=False)
    with emulated_gcs_bucket() as bucket:
        with pytest.raises(SystemExit):
            run_ingest(tmp_path, f"{bucket}/root", tmp_path / "events.csv")
        assert "does not honour conditional writes (4 of 4" in last_record(f"{bucket}/root").reason
    assert not (tmp_path / "plan").exists()


@pytest.mark.parametrize("ignored", ["IfMatch", "IfNoneMatch"])
def test_either_condition_alone_is_missed(s3, ignored):
    storage = open_storage(f"{s3}/{ignored}")
    storage._client.meta.events.register(
        "before-parameter-build.s3.PutObject", lambda params, **_: params.pop(ignored, None)
    )
    with pytest.raises(TowerlineError, match="conditional writes"):
        check_root(storage)
    assert list(storage.keys("")) == []


def test_listings_that_stop_after_a_page_are_refused_in_a_root_and_in_an_input(gcs, tmp_path):
    gcs.page_size, gcs.drops_later_pages = 1000, True
    gcs.objects.update({f"events/{number:04}.csv": (b"", 1) for number in range(1051)})
    with pytest.raises(TowerlineError, match="past the first page"):
        check_root(open_storage("gs://shop/root"))
    with pytest.raises(TowerlineError, match="past the first page"):
        fetch_input("gs://shop/events", tmp_path)


def test_minio_without_an_endpoint_never_means_amazon(monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    with pytest.raises(TowerlineError, match=r"platform\.s3_endpoint"):
        open_storage("minio://mlpipeline/recs")


def test_our_own_variables_win_over_those_of_kubeflows_launcher(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("TOWERLINE_S3_ENDPOINT", seaweedfs_url())
    monkeypatch.setenv("TOWERLINE_S3_ACCESS_KEY_ID", "testing")
    monkeypatch.setenv("TOWERLINE_S3_SECRET_ACCESS_KEY", "testing")
    assert open_storage("minio://shop").read("ready").content == b"x"
    monkeypatch.setenv("TOWERLINE_S3_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(AccessError, match="Signature"):
        open_storage("minio://shop").read("ready")
