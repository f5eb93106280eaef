import time
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from tests.retrieval.chain import START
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


def stored_events(model, user):
    stored = model.histories.take([model.user_ids.get_loc(user)])
    pairs = zip(model.item_ids[stored.items], stored.times.tolist(), strict=True)
    return [{"item": item, "time": time} for item, time in pairs]


def same_list(ours, theirs):
    return ours.items == theirs.items and ours.scores == pytest.approx(theirs.scores, abs=0.01)


@pytest.mark.parametrize("user", ["u5", "u6"])
def test_dated_events_give_the_list_of_the_same_stored_events_in_any_order(chain, user):
    model = chain.retriever
    events, stored = stored_events(model, user), model.recommend(user, 3)
    assert same_list(model.recommend(Query(history=events[::-1]), 3), stored)
    assert same_list(model.recommend(Query(user=user, history=events[-4:]), 3), stored)
    undated = Query(history=[event["item"] for event in events])
    assert not same_list(model.recommend(undated, 3), stored)


def test_a_dated_event_takes_its_place_among_the_stored_ones(chain):
    model, events = chain.retriever, stored_events(chain.retriever, "u5")
    early, late = ({"item": "i333", "time": t} for t in (events[0]["time"] - 9, "2024-03-01T10:00"))
    places = []
    for event in early, late:
        joined = model.recommend(Query(user="u5", history=[event]), 5)
        assert same_list(joined, model.recommend(Query(history=[*events, event]), 5))
        places.append(model.recommend(Query(user="u5", history=[event]), 600).items.index("i334"))
    assert places[1] < min(places[0], 20)


def test_only_a_recent_event_makes_the_query_part_of_a_visit(chain):
    times = [
        None,
        pd.NaT,
        np.datetime64("now"),
        datetime.now(UTC),
        time.time() * 1000,
        datetime.now(UTC) - timedelta(hours=1),
    ]
    queries = [Query(history=[{"item": "i7", "time": each}]) for each in times]
    states = chain.retriever.answerer.states.of_queries(queries)
    assert states.in_visit.tolist() == [True] * 5 + [False]


def test_times_decide_between_a_dislike_and_a_purchase(chain):
    model, [*_, last] = chain.retriever, stored_events(chain.retriever, "u5")
    disliked = chain.log.dislikes().iloc[0, 1]

    def may_list(user, event):
        query = Query(user=user, history=[event])
        return bool(model.recommend(query, allow=[event["item"]], seen="allow").items)

    assert not may_list("u0", {"item": disliked, "time": START - 1})
    assert may_list("u0", {"item": disliked, "time": "2025-01-01"})
    assert may_list("u5", last | {"time": last["time"] - 1, "values": {"stars": 1}})
    assert not may_list("u5", last | {"time": last["time"] + 1, "values": {"stars": 1}})
    with pytest.raises(TowerlineError, match="time"):
        Query(history=[{"item": "i7", "time": "yesterday"}])
