"""One run's steps, called one by one, with its events and its root in an emulated GCS bucket."""

import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from tests.buckets import gcs_bucket
from tests.steps.running import last_record, run_ingest, run_step, shop_events
from towerline.model import Recommender
from towerline.registry import Registry, resolve_model
from towerline.retrieval import Retriever
from towerline.steps import training
from towerline.steps.plan import RunPlan
from towerline.storage import open_storage
from towerline.storage.gcs import GoogleStorage

SETTINGS = {
    "model": {"embedding_dim": 16, "history_length": 8},
    "training": {"epochs": 3, "batch_size": 512, "checkpoint_seconds": 0},
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run up to publishing, whose first attempt at training was pre-empted."""
    folder = tmp_path_factory.mktemp("artifacts")
    with gcs_bucket() as bucket:
        root, storage = f"{bucket}/root", open_storage(bucket)
        storage.write("events/1.csv", shop_events(30)[:3000].to_csv(index=False).encode())
        storage.write("events/2.csv", shop_events(30)[3000:].to_csv(index=False).encode())
        run_ingest(folder, root, f"{bucket}/events", **SETTINGS)
        alone = [sys.executable, "-m", "towerline.steps", "fit_features"]
        paths = [f"--{name}={folder / name}" for name in ("plan", "data", "features")]
        subprocess.run([*alone, *paths], check=True)

        upload = GoogleStorage.upload

        def upload_then_be_stopped(*arguments):
            upload(*arguments)
            os.kill(os.getpid(), signal.SIGTERM)

        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(GoogleStorage, "upload", upload_then_be_stopped)
            run_step("train", folder)
        stopped = last_record(root), list(storage.keys("root/checkpoints/"))

        with (folder / "train.log").open("w") as log, pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "stdout", log)
            trained = run_step("train", folder)
        run_step("build_index", folder)
        metrics = run_step("evaluate", folder)
        run_step("gate", folder)
        run_step("refresh", folder)
        yield SimpleNamespace(
            folder=folder, root=root, stopped=stopped, training=trained, metrics=metrics
        )


def copy_of(run, folder):
    """The same run under a local root, and a plan for it."""
    plan = RunPlan.load(run.folder / "plan").model_copy(update={"root": str(folder / "root")})
    plan.save(folder / "plan")
    record = Registry(run.root).read_run(plan.run_id)
    Registry(plan.root).write_run(plan.run_id, "record.json", record)
    return plan


def test_pre_empted_training_resumes_from_its_checkpoint_under_the_root(run):
    record, checkpoints = run.stopped
    assert (record.outcome, record.step, len(checkpoints)) == ("failed", "train", 1)
    assert "resuming from the checkpoint" in (run.folder / "train.log").read_text()
    assert run.training["epochs"] > 0
    assert list(open_storage(run.root).keys("checkpoints/")) == []


def test_evaluate_fills_the_artifacts_that_a_platform_shows(run):
    assert run.metrics["ndcg@10"] > run.metrics["popular_ndcg@10"]
    assert np.isfinite(list(run.metrics.values())).all()
    assert f"{run.metrics['ndcg@10']:.4f}" in (run.folder / "summary").read_text()
    assert f"{run.metrics['ndcg@10']:.4f}" in (run.folder / "report").read_text()


def test_the_run_publishes_to_the_bucket_and_a_retry_changes_nothing(run):
    assert run_step("publish", run.folder) == []
    version = Registry(run.root).live()
    run_step("publish", run.folder)

    assert Registry(run.root).versions() == [version]
    assert last_record(run.root).outcome == "promoted"
    assert last_record(run.root).profile["events"] == 6000
    published, refreshed = map(Retriever.load, (resolve_model(run.root), run.folder / "serving"))
    assert published.recommend("u1") == refreshed.recommend("u1")


def test_a_large_log_is_refreshed_in_a_child_to_the_same_model(run, tmp_path, monkeypatch, capsys):
    plan = copy_of(run, tmp_path)
    monkeypatch.setattr(training, "_LARGE_EVENTS", 100)
    monkeypatch.setattr(Recommender, "refresh", None)  # Only in this process.
    run_step("refresh", tmp_path, data=run.folder / "data", evaluated=run.folder / "evaluated")

    assert "epoch 1/" in capsys.readouterr().out
    assert list(open_storage(plan.root).keys("checkpoints/")) == []
    in_child, here = (Retriever.load(folder / "serving") for folder in (tmp_path, run.folder))
    assert in_child.to_frame().equals(here.to_frame())


def test_a_refresh_that_went_wrong_is_refused(run, tmp_path):
    plan = copy_of(run, tmp_path)
    broken = Retriever.load(run.folder / "serving")
    broken.save(tmp_path / "serving")
    noise = np.random.default_rng(0).normal(size=broken.user_vectors.shape)
    np.save(tmp_path / "serving/users/vectors.npy", noise.astype("f"))

    with pytest.raises(SystemExit, match="3"):
        run_step("publish", tmp_path, evaluated=run.folder / "evaluated")

    assert Registry(plan.root).versions() == []
    assert last_record(plan.root).outcome == "refused"
    assert "min_overlap" in Registry(plan.root).read_run(plan.run_id, "report.html").decode()


def test_a_step_that_asked_for_a_gpu_and_has_none_fails_at_once(run, tmp_path, monkeypatch):
    import tensorflow as tf

    if tf.config.list_physical_devices("GPU"):
        pytest.skip("this machine has a GPU")
    plan = copy_of(run, tmp_path)
    Registry(plan.root).storage.delete(f"runs/{plan.run_id}/record.json")
    monkeypatch.setenv("TOWERLINE_GPUS", "1")
    with pytest.raises(SystemExit, match="1"):
        run_step("train", tmp_path, data=run.folder / "data")
    assert "GPU" in last_record(plan.root).reason
