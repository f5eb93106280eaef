from pathlib import Path

import pytest

from towerline.errors import TowerlineError
from towerline.storage import fetch_input, open_storage


def test_files_round_trip_and_absent_ones_are_none(root, tmp_path):
    storage = open_storage(root)
    (tmp_path / "up").write_bytes(b"weights")
    storage.upload(tmp_path / "up", "a b/ü%20.bin")

    assert storage.read("a b/ü%20.bin").content == b"weights"
    assert storage.download("a b/ü%20.bin", tmp_path / "down")
    assert (tmp_path / "down").read_bytes() == b"weights"
    storage.delete("a b/ü%20.bin")
    storage.delete("a b/ü%20.bin")
    assert storage.read("a b/ü%20.bin") is None
    assert not storage.download("a b/ü%20.bin", tmp_path / "absent")
    assert not (tmp_path / "absent").exists()


def test_a_conditional_write_succeeds_only_on_what_was_read(root):
    storage = open_storage(root)
    assert storage.compare_and_swap("live.json", b"first", None)
    assert not storage.compare_and_swap("live.json", b"rival", None)
    tag = storage.read("live.json").tag
    assert storage.compare_and_swap("live.json", b"second", tag)
    assert not storage.compare_and_swap("live.json", b"stale", tag)
    assert storage.read("live.json").content == b"second"


def test_listings_go_past_one_page(root):
    storage = open_storage(root)
    if root.startswith("s3"):
        storage._client.meta.events.register(
            "provide-client-params.s3.ListObjectsV2", lambda params, **_: params.update(MaxKeys=3)
        )
    keys = [f"runs/{run}/{name}" for run in "abcdefg" for name in ("one", "two")]
    for key in [*keys, "runs/index.html", "runs-of-another/x/y"]:
        storage.write(key, b"")

    assert list(storage.keys("runs/")) == [*keys, "runs/index.html"]
    assert storage.folders("runs") == list("abcdefg")
    assert storage.folders("versions") == []


def test_an_outage_of_the_bucket_is_retried(gcs):
    storage = open_storage("gs://shop/root")
    gcs.outages = 1
    storage.write("record.json", b"kept")
    assert gcs.outages == 0
    assert storage.read("record.json").content == b"kept"


def test_a_bucket_that_cannot_be_used_is_named(gcs, s3):
    for root in ("gs://forbidden/root", "s3://missing/root"):
        with pytest.raises(TowerlineError, match=f"{root}/live.json"):
            open_storage(root).read("live.json")


@pytest.mark.parametrize("root", ["https://shop/root", "gs://", "gcs://shop"])
def test_other_uris_are_refused(root):
    with pytest.raises(TowerlineError, match="expected a local path, gs://BUCKET"):
        open_storage(root)


EXPORTS = ["ev.csv", "ev/1.csv", "ev/2.csv", "ev/day=3/a.parquet", "ev/old/4.csv", "ev2/5.csv"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("ev.csv", ["ev.csv"]),
        ("ev", EXPORTS[1:5]),
        ("ev/", EXPORTS[1:5]),
        ("ev/*.csv", ["ev/1.csv", "ev/2.csv"]),
        ("ev/**/*.csv", ["ev/1.csv", "ev/2.csv", "ev/old/4.csv"]),
        ("ev/day=*", ["ev/day=3/a.parquet"]),
    ],
)
def test_an_input_in_a_bucket_is_a_file_a_folder_or_a_glob(gcs, tmp_path, pattern, expected):
    gcs.objects.update({key: (key.encode(), 1) for key in [*EXPORTS, "ev/"]})

    local = fetch_input(f"gs://shop/{pattern}", tmp_path)

    assert Path(local) == tmp_path / pattern
    assert sorted(file.read_text() for file in tmp_path.rglob("*.*")) == expected


def test_a_missing_input_is_named(gcs, tmp_path):
    with pytest.raises(TowerlineError, match=r"gs://shop/events\.csv: no such file"):
        fetch_input("gs://shop/events.csv", tmp_path)


def test_an_object_name_cannot_lead_out_of_the_download_folder(gcs, tmp_path):
    gcs.objects["events/../../escaped.csv"] = b"", 1
    with pytest.raises(TowerlineError, match="must not lead out"):
        fetch_input("gs://shop/events", tmp_path / "inputs")
    assert not (tmp_path / "escaped.csv").exists()
