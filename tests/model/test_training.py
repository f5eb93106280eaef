import itertools
import json
import logging
import shutil

import numpy as np
import pytest

from tests import planted
from towerline import Recommender
from towerline.model import Checkpoint
from towerline.model.training import loop
from towerline.model.training.schedule import Progress

SCHEMA = planted.schema(order="at")
EVENTS = planted.grouped_events(users=100)


@pytest.fixture(scope="module")
def base():
    settings = planted.settings(training={"epochs": 6, "checkpoint_seconds": 0})
    model, log = planted.trained(SCHEMA, EVENTS, settings)
    return model, log.before_test()


def test_a_pre_empted_training_resumes_to_the_same_weights(base, tmp_path, caplog):
    whole, log = base
    saves = []

    def pre_empt(file):
        saves.append(file)
        if len(saves) == 2:
            raise KeyboardInterrupt

    file = tmp_path / "checkpoint.npz"
    with pytest.raises(KeyboardInterrupt):
        Recommender(whole.extractor, whole.settings).train(
            log, checkpoint=Checkpoint(file, pre_empt)
        )
    shutil.copy(file, tmp_path / "copy.npz")
    with caplog.at_level(logging.INFO):
        resumed = Recommender(whole.extractor, whole.settings).train(
            log, checkpoint=Checkpoint(file)
        )
    assert "resuming from the checkpoint at step 10" in caplog.text
    assert (resumed.encode_items() == whole.encode_items()).all()
    assert Checkpoint(tmp_path / "copy.npz").restore("another job", whole.weights) is None


def test_a_resumed_training_can_still_go_back_to_its_best_weights(base, tmp_path, monkeypatch):
    model, log = base

    def train(on_save):
        scores = itertools.chain([1.0] * (not file.exists()), itertools.repeat(0.0))
        monkeypatch.setattr(loop, "validation_ndcg", lambda *_: np.full(50, next(scores)))
        trained = Recommender(model.extractor, model.settings)
        return trained.train(log, checkpoint=Checkpoint(file, on_save))

    def pre_empt(file):
        if json.loads(np.load(file)["progress"].item())["best"]:
            raise KeyboardInterrupt

    file = tmp_path / "whole.npz"
    whole = train(lambda _: None)
    file = tmp_path / "stopped.npz"
    with pytest.raises(KeyboardInterrupt):
        train(pre_empt)
    resumed = train(lambda _: None)
    assert resumed.record.epochs == whole.record.epochs < resumed.record.curve[-1]["epoch"]
    assert (resumed.encode_items() == whole.encode_items()).all()


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 2**53 + 1},
        {"model": {"hidden_dims": []}},
        {"model": {"dropout": 0.6}},
        {"model": {"temperature": 0.5}},
        {"model": {"history_length": 3}},
        {"model": {"attention_layers": 3}},
        {"model": {"use_history": False}},
        {"training": {"batch_size": 64}},
        {"training": {"negatives": "mixed"}},
        {"training": {"negative_count": 8}},
        {"training": {"mine_hard_negatives": True, "hard_ratio": 0.5}},
    ],
    ids=str,
)
def test_each_setting_changes_the_model_and_survives_saving(base, change, tmp_path):
    model, log = base
    values = model.settings.model_dump()
    for key, value in change.items():
        values[key] = values[key] | value if isinstance(value, dict) else value
    changed = Recommender(model.extractor, type(model.settings)(**values)).train(log)
    assert np.isfinite(changed.encode_items()).all()
    assert not np.allclose(changed.encode_items(), model.encode_items(), atol=1e-3)
    changed.save(tmp_path)
    assert Recommender.load(tmp_path).settings == changed.settings


def test_a_time_budget_cuts_a_training_that_would_take_days():
    settings = planted.settings(
        training={"epochs": 10**7, "time_budget": 1}, split={"method": "none"}
    )
    model, _ = planted.trained(SCHEMA, EVENTS, settings)
    assert 0 < model.record.epochs < 10**4


def test_training_stops_early_on_events_that_hold_nothing_to_learn(caplog):
    rng = np.random.default_rng(0)
    noise = planted.grouped_events(users=400, each=5)
    noise["item"] = rng.zipf(1.3, len(noise)).clip(max=400).astype(str)
    settings = planted.settings(training={"epochs": 60}, model={"dropout": 0, "embedding_dim": 32})
    with caplog.at_level(logging.INFO):
        model, _ = planted.trained(SCHEMA, noise, settings)
    assert "validation has stopped rising" in caplog.text
    assert model.record.curve[-1]["epoch"] < 60


def test_the_learning_rate_runs_down_to_nothing_also_when_the_schedule_is_cut():
    progress, rates = Progress(total_steps=1000), []
    while not progress.finished:
        rates.append(progress.rate_factor())
        progress.advance(np.inf)
        if progress.step == 200:
            progress.cool_down()
    assert len(rates) == 241
    assert rates[0] < 0.02 < 0.9 < max(rates)
    assert (np.diff(rates[60:]) < 0).all()
    assert rates[-1] < 0.02
