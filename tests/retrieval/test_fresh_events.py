import pandas as pd
import pytest

from tests.retrieval.shop import event_table
from towerline import Retriever, Schema, Settings, TowerlineError, ingest
from towerline.ranking.first_stage import Terms
from towerline.retrieval import Query


@pytest.mark.parametrize("clock", [{"order": "time"}, {}], ids=["ordered", "unordered"])
def test_events_sent_with_a_query_count_as_stored_ones_do(clock):
    from towerline import FeatureExtractor, Recommender

    schema = Schema(user={"user": "id"}, item={"item": "id"}, **clock)
    settings = Settings.load(overrides=["seen=allow", "training.epochs=1", "model.embedding_dim=8"])
    events = event_table().dropna()
    log = ingest(schema, events, settings=settings)
    recommender = Recommender(FeatureExtractor(schema).fit(log), settings).train(log.before_test())
    terms = Terms(towers=10, repeat={"had": 50} | ({"events_since": -1} if clock else {}))
    model = Retriever.build(recommender, log, terms=terms)

    history = events[events["user"] == "u20"].sort_values("time")["item"].tolist()
    stored, sent = (
        pd.Series(result.scores, result.items)
        for result in model.recommend(["u20", Query(history=history)], 100)
    )
    assert set(sent.index[: len(history)]) == set(history)
    assert sent.to_dict() == pytest.approx(stored.to_dict(), abs=0.03)
    with pytest.raises(TowerlineError, match="no item feature columns"):
        model.with_items(pd.DataFrame({"item": ["new"]}))
