import logging
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tensorflow_recommenders as tfrs
import tf_keras

from tests import planted
from towerline import FeatureExtractor, Recommender, TowerlineError, ingest
from towerline.features import Queries
from towerline.model.weights import named_weights

SCHEMA = planted.schema(
    {"side": "category"}, {"kind": "category", "look": "vector"}, timestamp="at"
)
EVENTS = planted.grouped_events()
USERS = pd.DataFrame({"user": map(str, range(300)), "side": ["even", "odd"] * 150})
ITEMS = pd.DataFrame(
    {"item": map(str, range(60)), "kind": ["even", "odd"] * 30, "look": [[0.0, 1], [1.0, 0]] * 30}
)
PLAIN = {"use_ids": False, "use_history": False, "hidden_dims": [256, 128], "dropout": 0.2}


def trained(events=EVENTS, **changes):
    return planted.trained(SCHEMA, events, planted.settings(**changes), USERS, ITEMS)


@pytest.fixture(scope="module")
def base():
    return trained()


def test_two_taste_groups_get_lists_within_their_group(base):
    assert isinstance(base[0], tfrs.models.Model)
    assert planted.share_in_own_group(*base) > 0.99


def test_both_towers_end_at_unit_length_in_one_space(base):
    model, log = base
    for vectors in model.encode_users(planted.known_queries(model, log)), model.encode_items():
        assert vectors.shape[1] == 16
        np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-3)


def test_a_query_does_not_depend_on_the_rest_of_its_batch(base):
    model, log = base
    queries = planted.known_queries(model, log)
    short = Queries(queries.users, queries.user_features, queries.histories.take(queries.users, 2))
    rows = [5, 9]
    mixed = queries.histories.take([-1, 9]).followed_by(short.histories.take([5, -1]))
    vectors = model.encode_users(
        Queries(queries.users[rows], queries.user_features.take(rows), mixed)
    )
    np.testing.assert_allclose(vectors[0], model.encode_users(short)[5], atol=1e-5)
    np.testing.assert_allclose(vectors[1], model.encode_users(queries)[9], atol=1e-5)


def test_test_events_cannot_influence_the_model_and_a_seed_fixes_it(base):
    model, log = base
    tested = EVENTS["at"] >= log.split.test_start
    others = EVENTS.assign(item=EVENTS["item"].mask(tested, EVENTS["item"][::-1].to_numpy()))
    assert tested.sum() > 100
    assert not others.equals(EVENTS)
    again, _ = trained(others)
    for name, weight in named_weights(model).items():
        assert (weight.numpy() == named_weights(again)[name].numpy()).all(), name


def test_a_saved_model_gives_the_same_vectors(base, tmp_path):
    model, log = base
    model.save(tmp_path)
    loaded, queries = Recommender.load(tmp_path), planted.known_queries(model, log)
    assert (loaded.encode_users(queries) == model.encode_users(queries)).all()
    assert (loaded.encode_items() == model.encode_items()).all()
    assert (loaded.hyperparameters, loaded.record) == (model.hyperparameters, model.record)
    assert {id(each) for each in named_weights(model).values()} == set(map(id, model.weights))


def test_the_exported_query_tower_gives_the_same_vectors(base, tmp_path):
    model, log = base
    model.export_query_tower(tmp_path)
    queries = planted.known_queries(model, log)
    history = queries.histories.take([3])
    ids = model.extractor.item_ids_[history.items].tolist()
    served = tf.saved_model.load(tmp_path).signatures["serving_default"](
        user_id=tf.constant([model.extractor.user_ids_[3]]),
        history=tf.constant([[*ids[:2], "unknown", *ids[2:], ""]]),
        times=tf.constant([[*history.times[:2], 0, *history.times[2:], 0]], tf.int64),
    )
    np.testing.assert_allclose(served["vector"][0], model.encode_users(queries)[3], atol=1e-5)


def test_surviving_ids_keep_their_vectors_in_a_warm_start(base):
    old, _ = base
    renamed = {"item": {"0": "zz", "1": "!first"}, "user": {"0": "new"}}
    settings = planted.settings(training={"epochs": 1, "learning_rate": 1e-9})
    log = ingest(SCHEMA, EVENTS.replace(renamed)[::-1], USERS, ITEMS.replace(renamed))
    new = Recommender(FeatureExtractor(SCHEMA).fit(log), settings).train(log, start_from=old)
    kept = ITEMS["item"][2:]
    assert new.record.warm_start
    assert (new.extractor.item_codes(kept) != old.extractor.item_codes(kept)).any()
    before, after = (m.encode_items()[m.extractor.item_codes(kept)] for m in (old, new))
    np.testing.assert_allclose(after, before, atol=1e-5)


def test_user_ids_stand_in_where_no_history_is_read(base):
    assert "query.ids.rows" not in named_weights(base[0])
    settings = planted.settings(model={"use_history": False})
    model, log = planted.trained(planted.schema(timestamp="at"), EVENTS, settings)
    assert planted.share_in_own_group(model, log) > 0.9


def test_beside_a_history_only_frequent_users_get_an_id_and_a_warm_start_keeps_it():
    frequent = pd.DataFrame({"user": "7", "item": map(str, range(60)), "at": EVENTS["at"].min()})
    events = pd.concat([EVENTS, frequent])
    old, _ = trained(events, model={"use_user_ids": True})
    assert old.extractor.user_ids_[old.users_with_ids].tolist() == ["7"]

    settings = planted.settings(model={"use_user_ids": True}, training={"learning_rate": 1e-9})
    log = ingest(SCHEMA, pd.concat([events, frequent.assign(user="1")]), USERS, ITEMS)
    new = Recommender(FeatureExtractor(SCHEMA).fit(log), settings).train(log, start_from=old)
    before, after = (named_weights(each)["query.ids.rows"].numpy() for each in (old, new))
    assert np.abs(before[1]).max() > 1e-3
    np.testing.assert_allclose(after[1:], [np.zeros(16), before[1]], atol=1e-5)


def test_keras_can_go_on_training_it(base, tmp_path):
    base[0].save(tmp_path)
    model = Recommender.load(tmp_path)
    model.compile(optimizer=tf_keras.optimizers.Adam(0.01))
    model.fit(model.extractor.make_dataset(base[1]), verbose=0)
    assert not np.allclose(model.encode_items(), base[0].encode_items(), atol=1e-3)


def test_the_plain_form_learns_from_features_alone(caplog):
    with caplog.at_level(logging.INFO):
        model, log = trained(model=PLAIN, training={"negatives": "in_batch"})
    assert "query tower [16, 256, 128, 16], candidate tower [16, 256, 128, 16]" in caplog.text
    assert "negatives above the positive" in caplog.text
    assert not [name for name in named_weights(model) if ".ids." in name or ".history." in name]
    assert planted.share_in_own_group(model, log) > 0.99


@pytest.mark.parametrize(
    "columns", [{"user": {"side": "category"}}, {"item": {"kind": "category"}}]
)
def test_the_plain_form_is_refused_where_a_tower_has_no_input(columns):
    extractor = FeatureExtractor(planted.schema(**columns))
    with pytest.raises(TowerlineError, match="tower would have no input"):
        Recommender(extractor, planted.settings(model=PLAIN))


def test_the_gpu_path_compiles_with_xla_in_mixed_precision_and_learns():
    model, log = trained(training={"xla": True, "mixed_precision": True})
    assert planted.share_in_own_group(model, log) > 0.99


def test_a_loss_that_is_not_finite_fails_the_run_and_says_why():
    with pytest.raises(TowerlineError, match=r"diverged.*training\.learning_rate"):
        trained(training={"learning_rate": 1e30})


def test_keras_3_loaded_first_gets_one_message_with_the_fix(monkeypatch):
    monkeypatch.delenv("TF_USE_LEGACY_KERAS")
    code = (
        "import tensorflow as tf; tf.keras.layers; import faiss; from towerline import Recommender"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "import towerline before tensorflow" in result.stderr.splitlines()[-1]
