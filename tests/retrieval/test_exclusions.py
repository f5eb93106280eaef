"""Dislikes and items outside the catalogue stay out of every kind of list."""

import numpy as np
import pandas as pd
import pytest

from tests import planted
from towerline import Retriever, TowerlineError
from towerline.retrieval import Event, Options, Query, bulk
from towerline.retrieval.export import export_model
from towerline.retrieval.list_files import write_blocks

SCHEMA = planted.schema(
    item={"colour": "category"},
    context={"open": "category"},
    timestamp="at",
    event_type="type",
    event_weights={"buy": 1, "peek": 0},
    ignore="test=1",
    dislike=["stars<=2", "type=hide"],
)
CATALOGUE, WITHDRAWN = {str(item) for item in range(4, 60)}, ["0", "1", "2", "3"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """User 0 dislikes item 10, and so does `grump`, who has no other event."""
    events = planted.grouped_events().assign(stars=5)
    last = {"user": ["0", "grump"], "item": "10", "at": events["at"].max(), "stars": 1}
    events = pd.concat([events, pd.DataFrame(last)]).assign(type="buy", test=0)
    events["open"] = np.where(events["item"].astype(int) % 2, "True", "False")
    items = pd.DataFrame({"item": sorted(CATALOGUE), "colour": "red"})
    recommender, log = planted.trained(SCHEMA, events, planted.settings(seen="allow"), None, items)
    Retriever.build(recommender, log).save(folder := tmp_path_factory.mktemp("model"))
    return Retriever.load(folder)


def listed(model, query, **only):
    return set(model.recommend(query, 100, **only).items)


@pytest.mark.parametrize("user", ["0", "grump"])
def test_a_stored_dislike_holds_on_every_path_until_the_item_is_taken_again(model, user):
    others = CATALOGUE - {"10"}
    assert listed(model, user) == others
    assert listed(model, user, allow=["10", "12"]) == {"12"}
    assert listed(model, Query(user=user, context={"open": True})) == others
    assert listed(model, Query(user=user, history=["12", Event(item="10", type="peek")])) == others
    assert listed(model, Query(user=user, history=["10"])) == CATALOGUE
    assert [listed(model, one) for one in ("2", "nobody")] == [CATALOGUE] * 2


@pytest.mark.parametrize("user", ["2", None])
@pytest.mark.parametrize("how", [{"values": {"stars": 1}}, {"type": "hide"}])
def test_a_fresh_dislike_counts_as_a_stored_one_does(model, user, how):
    dislike = Event(item="12", **how)
    without = [item for item in model.recommend(Query(user=user), 100).items if item != "12"]
    assert model.recommend(Query(user=user, history=[dislike]), 100).items == without
    assert "12" not in listed(model, Query(user=user, history=["12", dislike]))
    assert "12" in listed(model, Query(user=user, history=[dislike, "12"]))


def test_an_ignored_fresh_event_says_nothing_and_an_unknown_column_is_refused(model):
    ignored = Event(item="12", values={"test": True, "stars": 1})
    assert model.recommend(Query(history=[ignored]), 100) == model.recommend(Query(), 100)
    with pytest.raises(TowerlineError, match="do not test 'rating'; they test 'test', 'stars'"):
        model.recommend(Query(history=[Event(item="12", values={"rating": 1})]))


def test_a_requests_values_are_read_as_the_files_were(model):
    asked = [Query(context={"open": value}) for value in (True, "true", "True", "TRUE", "shut")]
    *same, unknown = model.recommend(asked)
    assert same == [same[0]] * 4 != [unknown] * 4


def test_withdrawn_items_are_learnt_from_and_never_listed(model, tmp_path):
    assert set(model.item_ids[~model.in_catalogue]) == set(WITHDRAWN)
    even = model.recommend(Query(history=["0", "2"]), 10)
    assert even.personal
    assert np.mean([int(item) % 2 for item in even.items]) < 0.2
    assert listed(model, "2", allow=WITHDRAWN) == set()
    assert listed(model, "2", where="colour!=blue") == CATALOGUE
    assert {*model.similar("0", 100).items} == {*model.similar("absent", 100).items} == CATALOGUE

    write_blocks(
        bulk.user_lists(model.answerer, model.user_ids, 100, Options()), tmp_path / "lists.parquet"
    )
    lists = pd.read_parquet(tmp_path / "lists.parquet")
    assert set(lists["item_id"]) == CATALOGUE
    assert not len(lists.query("user_id in ('0', 'grump') and item_id == '10'"))
    export_model(model, tmp_path / "export")
    assert set(pd.read_parquet(tmp_path / "export/items.parquet")["item_id"]) == CATALOGUE


def test_adding_a_withdrawn_item_lists_it_again(model, tmp_path):
    items = pd.DataFrame({"item": ["2", "new", "4"], "colour": "blue"})
    model.with_items(items).save(tmp_path)
    larger = Retriever.load(tmp_path)
    assert listed(larger, "0") == CATALOGUE - {"10"} | {"2", "new"}
    assert listed(larger, "0", where="colour=blue") == {"2", "new"}
