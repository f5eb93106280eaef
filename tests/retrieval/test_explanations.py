from datetime import UTC, datetime

import pytest

from tests.retrieval.chain import COUNT
from tests.retrieval.shop import GARDEN, MUSIC
from towerline.retrieval import Event, Explanation, Query


def standing(found, item):
    """Falls as the item does. One that is not listed is lowest."""
    if item not in found.items:
        return -COUNT, -float("inf")
    return -found.items.index(item), found.scores[found.items.index(item)]


def events_of(model, user):
    stored = model.histories.take([model.user_ids.get_loc(user)])
    pairs = zip(model.item_ids[stored.items], stored.times.tolist(), strict=True)
    return [Event(item=item, time=datetime.fromtimestamp(time, UTC)) for item, time in pairs]


def test_taking_the_named_event_away_lowers_the_item(chain):
    model, checked = chain.retriever, 0
    for user in model.user_ids[10:16]:
        found, events = model.recommend(user, 5, explain=True), events_of(model, user)
        assert found.items == model.recommend(user, 5).items
        for item, why in zip(found.items, found.explanations, strict=True):
            if why.reason == "item":
                rest = [event for event in events if event.item != why.item]
                assert len(rest) < len(events)
                before, after = (
                    standing(model.recommend(Query(history=history), COUNT), item)
                    for history in (events, rest)
                )
                assert after[0] <= before[0]
                assert after[1] < before[1]
                checked += 1
    assert checked > 15


def test_a_successor_is_explained_by_its_predecessor_and_not_by_an_unrelated_item(chain):
    named = []
    for n in range(101, 121):
        query = Query(history=["i400", f"i{n}"])
        found = chain.retriever.recommend(query, 20, explain=True, seen="exclude")
        named.append(dict(zip(found.items, found.explanations, strict=True)).get(f"i{n + 1}"))
    assert sum(why == Explanation("item", f"i{n}") for n, why in enumerate(named, 101)) >= 15


def test_a_complement_is_explained_by_a_basket_item_without_which_it_is_lower(chain):
    model, basket, near = chain.retriever, {"i101", "i401"}, 0
    found = model.together(basket, 10, explain=True)
    for item, why in zip(found.items, found.explanations, strict=True):
        assert standing(model.together(basket - {why.item}, COUNT), item) < standing(found, item)
        near += abs(int(item[1:]) - int(why.item[1:])) < 10
    assert near >= 7


def test_rules_and_the_fallback_own_up(retriever):
    rules = {"pin": MUSIC[20], "reserve": {"where": "department=music", "places": 2}}
    found = retriever.recommend(Query(history=GARDEN[10:15]), 4, explain=True, **rules)
    assert [why.reason for why in found.explanations][::3] == ["pin", "reserve"]
    fallback = retriever.recommend("nobody", explain=True)
    assert set(fallback.explanations) == {Explanation("trend")}
    assert set(retriever.similar("i20", explain=True).explanations) == {Explanation("item", "i20")}


@pytest.mark.parametrize("given", [["i20", "i22", "gone"], ["gone"], []])
def test_rerank_explains_and_describes_only_what_it_can(retriever, given):
    found = retriever.rerank("nobody", given, deny=["i22"], explain=True, fields="price")
    assert found.items == given
    assert found.explanations == [Explanation("trend") if i == "i20" else None for i in given]
    assert found.fields == [{"price": {"i20": 20, "i22": 22}.get(item)} for item in given]
