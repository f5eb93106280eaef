import numpy as np
import pytest
import tf_keras as keras

from tests import planted
from tests.model.test_recommender import EVENTS, ITEMS, SCHEMA, USERS
from towerline import FeatureExtractor, Recommender, Retriever, TowerlineError, ingest
from towerline.model import CandidateTower, QueryTower
from towerline.model.weights import named_weights
from towerline.retrieval import Query


class MyQueryTower(QueryTower):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.gap_embedding = keras.layers.Embedding(32, self.dim)
        self.head = keras.Sequential(
            [
                keras.layers.Dense(32, "gelu", kernel_regularizer="l2"),
                keras.layers.BatchNormalization(momentum=0.9),
                keras.layers.Dropout(0.1),
                keras.layers.Dense(self.dim),
            ]
        )
        self.normalise = keras.layers.UnitNormalization()

    def call(self, inputs, noise):
        history = inputs["history"] + self.gap_embedding(inputs["gap"])
        vectors = super().call(inputs | {"history": history}, noise)
        return self.normalise(vectors + 0.1 * self.head(vectors))


class MyCandidateTower(CandidateTower):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.norm = keras.layers.LayerNormalization()

    def call(self, embeddings, noise):
        return super().call([*embeddings[:-1], 0.1 * self.norm(embeddings[-1])], noise)


class MyRecommender(Recommender):
    query_tower_class, candidate_tower_class = MyQueryTower, MyCandidateTower


def added_weights(model):
    added = ("query.gap_embedding", "query.head", "candidate.norm")
    return {name: w.numpy() for name, w in named_weights(model).items() if name.startswith(added)}


def test_stock_keras_layers_train_refresh_save_and_serve(tmp_path):
    log = ingest(SCHEMA, EVENTS, USERS, ITEMS)
    past = log.before_test()
    model = MyRecommender(FeatureExtractor(SCHEMA).fit(past), planted.settings()).train(past)
    assert planted.share_in_own_group(model, log) > 0.99

    terms = Retriever.build(model, past).terms
    refreshed = model.refresh(FeatureExtractor(SCHEMA).fit(log), log)
    before, after = added_weights(model), added_weights(refreshed)
    assert len(before) == len(after) == 11
    for name in before:
        assert not np.array_equal(before[name], after[name]), name
    for name in "query.gap_embedding.0", "query.head.0":
        assert np.corrcoef(before[name].ravel(), after[name].ravel())[0, 1] > 0.5

    refreshed.save(tmp_path / "towers")
    queries = planted.known_queries(refreshed, log)
    vectors = refreshed.encode_users(queries)
    assert (MyRecommender.load(tmp_path / "towers").encode_users(queries) == vectors).all()
    with pytest.raises(TowerlineError, match="the class that trained it"):
        Recommender.load(tmp_path / "towers")

    Retriever.build(refreshed, log, terms=terms).save(tmp_path / "served")
    served = Retriever.load(tmp_path / "served").with_items(ITEMS[:2].assign(item=["100", "101"]))
    np.testing.assert_allclose(served.model.towers.encode_users(queries), vectors, atol=1e-5)
    assert all(int(item) % 2 for item in served.recommend(Query(history=["1", "3", "5"])).items)
    assert served.recommend("1", allow=["100", "101"]).items == ["101", "100"]
