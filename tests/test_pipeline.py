"""Three days of a small shop through the real DAG: a first model, a warm one, and a refusal."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from tests.buckets import seaweedfs_bucket
from tests.steps.running import SCHEMA, last_record, shop_events
from towerline.registry import Registry, resolve_model
from towerline.retrieval import Retriever
from towerline.steps import TITLES
from towerline.storage import open_storage

SETTINGS = {
    "seed": 2**53 + 1,
    "seen": "allow",
    "model": {"hidden_dims": [64, 32], "embedding_dim": 16, "history_length": 8},
    "training": {"epochs": 4, "batch_size": 256},
    "bulk": {"enabled": True, "shards": 2, "k": 5},
}


def towerline(*arguments, cwd=None):
    command = [sys.executable, "-m", "towerline", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, check=False)


def run(folder, root, *flags, events="events.csv"):
    data = ["--schema", "schema.json", "--events", events, "--config", "settings.json"]
    return towerline("run", *data, "--root", root, *flags, cwd=folder)


def write_inputs(folder, events):
    (folder / "schema.json").write_text(json.dumps(SCHEMA))
    (folder / "settings.json").write_text(json.dumps(SETTINGS))
    events.to_csv(folder / "events.csv", index=False)


def copy_root(source, target):
    storage = open_storage(target)
    for key in open_storage(source).keys(""):
        storage.write(key, open_storage(source).read(key).content)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    # kfp.local would replace "python3" in this path with the interpreter's.
    folder = tmp_path_factory.mktemp("python3.11 shop")
    write_inputs(folder, shop_events(30))
    done = run(folder, "root", "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    return SimpleNamespace(folder=folder, root=folder / "root", stderr=done.stderr, **result)


@pytest.fixture(scope="module")
def s3():
    with seaweedfs_bucket() as bucket:
        yield bucket


def test_the_first_run_publishes_a_model_that_learned_the_tastes(first):
    assert first.promoted
    assert first.metrics["ndcg@10"] > 2 * first.baselines["popular"]["ndcg@10"]
    assert first.metrics["recall@10"] > 0.3
    assert list(first.seconds) == list(first.peak_memory_mb) == list(TITLES)
    assert Path(first.report).read_text().lower().startswith("<!doctype html>")

    version = Registry(first.root).live()
    assert version.id == first.run == first.version
    assert version.lineage.figures == first.metrics
    parts = {name.split("/")[0] for name in version.files}
    assert parts == {"evaluated", "serving", "record.json", "report.html"}


def test_the_terminal_has_a_line_per_step_and_no_noise(first):
    lines = first.stderr.splitlines()
    finished = [line[2:15].strip() for line in lines if line.startswith("✓")]
    assert finished == [*TITLES.values(), "Score in bulk"]
    assert any(line.split()[:2] == ["Train", "100%"] for line in lines)
    assert "buy it again" in first.stderr
    assert first.report in first.stderr
    for noise in ("tensorflow", "kfp", "warning", "traceback"):
        assert noise not in first.stderr.lower()


def test_the_run_keeps_each_log_and_nothing_else(first):
    folder = first.root / "runs" / first.run
    assert {path.name for path in folder.iterdir()} == {"logs", "record.json", "report.html"}
    for name in TITLES:
        assert f"{name} finished" in (folder / f"logs/{name}.log").read_text()
    assert list(open_storage(first.root).keys("checkpoints/")) == []


def test_whole_numbers_in_settings_reach_the_model_as_they_were(first):
    (stored,) = resolve_model(first.root).rglob("model.json")
    settings = json.loads(stored.read_text())["settings"]
    assert repr((settings["seed"], settings["model"]["hidden_dims"])) == repr((2**53 + 1, [64, 32]))


def test_bulk_lists_equal_those_of_a_moved_root_in_a_new_process(first, tmp_path):
    shards = sorted((first.root / "lists" / first.version).iterdir())
    moved, output = shutil.copytree(first.root, tmp_path / "moved"), tmp_path / "lists.parquet"
    first.folder.rename(away := first.folder.with_name("away"))
    try:
        done = towerline("recommend", "--model", moved, "--all-users", "-k", 5, "--output", output)
    finally:
        away.rename(first.folder)

    assert done.returncode == 0, done.stderr
    assert [shard.name for shard in shards] == [f"part-0000{n}-of-00002.parquet" for n in (0, 1)]
    bulk = pd.concat(map(pd.read_parquet, shards), ignore_index=True)
    assert len(bulk) == 160 * 5
    pd.testing.assert_frame_equal(bulk, pd.read_parquet(output))


def test_a_run_with_nothing_new_is_skipped(first, tmp_path):
    write_inputs(tmp_path, shop_events(30))
    done = run(tmp_path, shutil.copytree(first.root, tmp_path / "root"), "--json")

    result = json.loads(done.stdout)
    assert (done.returncode, result["outcome"], result["promoted"]) == (0, "skipped", False)
    assert list(result["seconds"]) == ["ingest"]
    assert (result["live"], result["metrics"]) == (first.version, first.metrics)


def test_bad_input_gives_one_message_and_leaves_the_live_model(first, tmp_path):
    write_inputs(tmp_path, shop_events(31).rename(columns={"item_id": "article"}))
    root = shutil.copytree(first.root, tmp_path / "root")
    done = run(tmp_path, root)

    assert (done.returncode, done.stdout, done.stderr.count("Error: ")) == (1, "", 1)
    assert "'item_id'" in done.stderr
    assert "Traceback" not in done.stderr
    assert Registry(root).versions() == [Registry(first.root).live()]
    assert last_record(root).outcome == "failed"


def test_a_changed_file_at_the_same_path_gives_a_warm_model_in_a_bucket(first, s3):
    root, events = f"{s3}/warm", shop_events(32)
    copy_root(first.root, root)
    events.loc[events.index[-10:], "item_id"] = "launched today"
    write_inputs(first.folder, events)

    done = run(first.folder, root, "--set", "bulk.enabled=false")

    assert done.returncode == 0, done.stderr
    live, record = Registry(root).live(), last_record(root)
    assert (live.id, live.lineage.warm_start_from) == (record.id, first.version)
    assert f"{root}/versions/{live.id}" in done.stdout
    assert "launched today" in Retriever.load(resolve_model(root)).item_ids
    evaluated = Retriever.load(Registry(root).fetch(live.id, "evaluated"))
    assert "launched today" not in evaluated.item_ids
    # The live model was scored afresh on today's test events.
    assert 0 < record.evaluation.systems["live"]["ndcg@10"] != first.metrics["ndcg@10"]
    assert b"warm start" in Registry(root).read_run(record.id, "logs/train.log")
    assert list(open_storage(root).keys(f"lists/{live.id}")) == []


def test_an_export_with_shuffled_items_is_refused(first, s3, tmp_path):
    root, events = f"{s3}/refused", shop_events(32)
    copy_root(first.root, root)
    events["item_id"] = np.random.default_rng(0).permutation(events.item_id)
    write_inputs(tmp_path, events)
    open_storage(s3).upload(tmp_path / "events.csv", "exports/shuffled.csv")

    done = run(tmp_path, root, "--json", events=f"{s3}/exports/*.csv")

    assert done.returncode == 3, done.stderr
    result, record = json.loads(done.stdout), last_record(root)
    assert (result["promoted"], record.outcome) == (False, "refused")
    assert result["reason"] == record.verdict.reason
    assert "refresh" not in record.seconds
    assert [version.id for version in Registry(root).versions()] == [first.version]
    assert result["live"] == first.version
    assert b"refused" in Registry(root).read_run(record.id, "report.html").lower()
