"""Any mix of rules, on exact and approximate indexes, with and without trees."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.retrieval.chain import COUNT, ITEMS, WITHDRAWN, event_table
from towerline import Retriever, Settings, TowerlineError, ingest
from towerline.index.structures import structures
from towerline.retrieval import Query

ROWS = {row.item: row for row in ITEMS.itertuples()}
CONDITIONS = {
    "margin>30": lambda row: row.margin > 30,
    "margin<3": lambda row: row.margin < 3,
    "tags=t2": lambda row: "t2" in row.tags,
    "tags!=t3": lambda row: "t3" not in row.tags,
    "brand=b1|b2": lambda row: str(row.brand).lower() in ("b1", "b2"),
    "kind=7": lambda row: row.kind == 7,
}
GROUPS = {
    "brand": lambda row: [row.brand.lower()] if isinstance(row.brand, str) else [],
    "tags": lambda row: list(filter(None, row.tags.split("|"))),
    "kind": lambda row: [row.kind],
}
QUERIES = ["u0", "u1", "nobody", Query(user="u3", history=["i7", "i8"]), Query(history=["i301"])]

conditions = st.sampled_from(sorted(CONDITIONS))
selections = st.lists(conditions, min_size=1, max_size=2)
items = st.sampled_from([*ROWS, "unknown"])
RULES = st.fixed_dictionaries(
    {},
    optional={
        "seen": st.sampled_from(["exclude", "allow", "only"]),
        "where": st.lists(conditions, max_size=2),
        "allow": st.sampled_from([list(ROWS)[::2], list(ROWS)[:15]]),
        "deny": st.lists(items, max_size=5),
        "max_per": st.dictionaries(st.sampled_from(sorted(GROUPS)), st.integers(1, 30)),
        "boost": st.lists(
            st.fixed_dictionaries(
                {"where": selections, "by": st.sampled_from([1e-4, 0.5, 2, 1e4])}
            ),
            max_size=3,
            unique_by=str,
        ),
        "reserve": st.lists(
            st.fixed_dictionaries({"where": selections, "places": st.integers(1, 4)}),
            max_size=2,
            unique_by=str,
        ),
        "pin": st.lists(items, max_size=3, unique=True),
    },
)


def approximate(retriever):
    """It looks in the wrong direction, and so misses many of the best items."""
    rng, served = np.random.default_rng(0), retriever._served
    users = retriever.user_vectors
    wanted = served.index.search(users, 20).astype(np.int32)
    _, lists = next(structures(served.index.vectors, users, users, wanted, rng))
    router = replace(lists.router, projection=-lists.router.projection)
    lists = replace(lists, router=router, probes=2, candidates=25)
    index = replace(served.index, lists=lists)
    return Retriever(replace(served, index=index, stored_heads=None))


@pytest.fixture(scope="module", params=["exact", "approximate", "approximate without trees"])
def model(request, chain):
    if request.param == "exact":
        return chain.retriever
    return approximate(
        chain.retriever.first_stage() if "without" in request.param else chain.retriever
    )


def meets(item, where):
    return all(CONDITIONS[condition](ROWS[item]) for condition in where)


def passing(rules):
    given = set(rules.get("allow", ROWS)) - set(rules.get("deny", ())) - WITHDRAWN
    return {item for item in given if meets(item, rules.get("where", ()))}


def qualifying(model, query, rules):
    query = query if isinstance(query, Query) else Query(user=query)
    stored = model.histories.take(model.user_ids.get_indexer([query.user])).items
    own = {*model.item_ids[stored], *(event.item for event in query.history)}
    disliked = {event_table()["item"].iloc[-1]} if query.user == "u0" else set()
    left = passing(rules) - disliked
    return {"exclude": left - own, "allow": left, "only": left & own}[rules.get("seen", model.seen)]


def fits(item, before, rules):
    for column, most in rules.get("max_per", {}).items():
        counts = Counter(group for other in before for group in GROUPS[column](ROWS[other]))
        if any(counts[group] >= most for group in GROUPS[column](ROWS[item])):
            return False
    return True


def check(listed, qualify, rules, k):
    assert len(set(listed)) == len(listed) <= k
    assert set(listed) <= qualify
    assert all(fits(item, listed[:place], rules) for place, item in enumerate(listed))
    if len(listed) < k:
        assert not any(fits(item, listed, rules) for item in qualify - set(listed))
    pinned = []
    for item in rules.get("pin", ()):
        if item in qualify and fits(item, pinned, rules):
            pinned.append(item)
    assert listed[: len(pinned)] == pinned[:k]
    reserves = rules.get("reserve", ())
    top = listed[: (due := 2 * sum(each["places"] for each in reserves) + len(pinned))]
    for each in reserves if k >= due else ():
        if sum(meets(item, each["where"]) for item in top) < each["places"]:
            others = (item for item in qualify - set(top) if meets(item, each["where"]))
            assert not any(fits(item, top, rules) for item in others)


@settings(max_examples=40)
@given(rules=RULES, k=st.sampled_from([1, 7, 20, 130]))
def test_any_mix_of_rules_holds_in_every_list(model, rules, k):
    for query, found in zip(QUERIES, model.recommend(QUERIES, k, **rules), strict=True):
        check(found.items, qualifying(model, query, rules), rules, k)
    check(model.similar("i9", k, **rules).items, passing(rules) - {"i9"}, rules, k)
    basket = ["i9", "i10", "i200"]
    check(model.together(basket, k, **rules).items, passing(rules) - set(basket), rules, k)


@settings(max_examples=20)
@given(rules=RULES | st.just({}), k=st.sampled_from([3, 45, 110]))
def test_pages_join_up_to_the_longer_list(model, rules, k):
    asked = [(model.recommend, QUERIES), (model.similar, ["i9"]), (model.together, [["i9", "i5"]])]
    for ask, subjects in asked:
        pages = [ask(subjects, k, offset=page * k, **rules) for page in range(3)]
        for whole, *parts in zip(ask(subjects, 3 * k, **rules), *pages, strict=True):
            assert [item for part in parts for item in part.items] == whole.items
            assert [score for part in parts for score in part.scores] == whole.scores
    assert model.recommend(QUERIES[3], k, **rules) == model.recommend(QUERIES, k, **rules)[3]


def test_the_approximate_index_of_these_tests_does_miss_items(chain):
    exact, users = chain.retriever.first_stage(), chain.retriever.user_ids[:50]
    lists = (each.recommend(users, seen="exclude") for each in (exact, approximate(exact)))
    pairs = zip(*lists, strict=True)
    assert np.mean([ours.items != theirs.items for ours, theirs in pairs]) > 0.2


@given(rules=RULES)
def test_boosts_and_caps_give_the_best_list_that_they_allow(chain, rules):
    model, filters = chain.retriever, {"seen", "where", "allow", "deny"}
    rules = {key: value for key, value in rules.items() if key not in ("pin", "reserve")}
    wholes = model.recommend(QUERIES, COUNT, **{key: rules[key] for key in filters & set(rules)})
    for whole, found in zip(wholes, model.recommend(QUERIES, 15, **rules), strict=True):
        boosted = {
            item: score
            + sum(math.log(b["by"]) for b in rules.get("boost", ()) if meets(item, b["where"]))
            for item, score in zip(whole.items, whole.scores, strict=True)
        }
        assert found.scores == pytest.approx([boosted[item] for item in found.items], abs=1e-3)
        for place, item in enumerate(found.items):
            before = found.items[:place]
            better = [other for other in boosted if boosted[other] > boosted[item] + 1e-3]
            assert not any(fits(other, before, rules) for other in set(better) - set(before))


@given(rules=RULES, given=st.lists(items, max_size=30), offset=st.integers(0, 5))
def test_rerank_returns_every_item_and_marks_those_that_no_list_could_hold(
    model, rules, given, offset
):
    for query, found in zip(QUERIES, model.rerank(QUERIES, given, **rules), strict=True):
        assert sorted(found.items) == sorted(set(given))
        assert found.unknown == ["unknown"] * ("unknown" in given)
        listed = found.items[: len(found.items) - len(found.excluded + found.unknown)]
        assert found.items == listed + found.excluded + found.unknown
        assert [score is None for score in found.scores] == [i == "unknown" for i in found.items]
        check(listed, qualifying(model, query, rules) & set(given), rules, len(given))
        assert model.rerank(query, given, offset=offset, **rules).items == found.items[offset:]


def test_rerank_keeps_the_order_of_the_users_own_list(chain):
    whole = chain.retriever.recommend("u1", COUNT).items
    assert chain.retriever.rerank("u1", sorted(whole[::9])).items == whole[::9]


def test_a_named_list_adds_to_the_default_and_a_request_to_both(chain, tmp_path):
    home = {"where": "tags=t2", "max_per": {"brand": 5}, "pin": ["i4", "i1"], "seen": "only"}
    default = {"where": "margin>30", "max_per": {"brand": 2}}
    chain.retriever.with_lists({"default": default, "home": home}).save(tmp_path)
    model, plain = Retriever.load(tmp_path), chain.retriever
    assert model.similar("i9") == plain.similar("i9", **default)
    joined = home | {"where": ["margin>30", "tags=t2"], "max_per": {"brand": 2}, "seen": "allow"}
    found = model.recommend("u1", list="home", seen="allow", deny=["i2"], max_per={"brand": 9})
    assert found == plain.recommend("u1", deny=["i2"], **joined)
    assert found.items[0] == "i4"


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"list": "hom"}, "no list 'hom'; the nearest is 'home'"),
        ({"max_per": {"brnd": 1}}, "max_per: no item column 'brnd'; the nearest is 'brand'"),
        ({"max_per": {"brand": 0}}, "max_per.brand"),
        ({"boost": [{"where": "brand>1", "by": 2}]}, "boost: '>' needs a number column"),
        ({"boost": [{"where": "margin>1", "by": 0}]}, "boost.0.by"),
        ({"boost": [{"where": [], "by": 2}]}, "boost.0.where"),
        ({"boost": [{"where": f"margin>{n}", "by": 2} for n in range(7)]}, "at most 6"),
        ({"reserve": [{"where": "nw=1", "places": 1}]}, "reserve: .* nearest is 'new'"),
        ({"reserve": [{"where": "new=1", "places": 101}]}, "reserve.0.places"),
        ({"pin": list(ROWS)[:101]}, "pin: .*at most 100"),
        ({"list": "home", "pin": list(ROWS)[:100]}, "pin: at most 100, with those"),
        ({"offset": 10_001}, "offset"),
        ({"offset": 91, "explain": True}, "only the first 100 places"),
        ({"fields": ["margn"]}, "fields: .* nearest is 'margin'"),
    ],
)
def test_a_mistaken_rule_is_refused_by_name(chain, rules, message):
    with pytest.raises(TowerlineError, match=message):
        chain.retriever.with_lists({"home": {"pin": "i500"}}).recommend("u1", **rules)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"lists": {"home": {"max": {}}}}, "lists.home: unknown key 'max'"),
        ({"lists": {"home": {"where": "margin"}}}, "lists.home.where: write 'margin' as"),
        ({"lists": {"home": {"where": "stock=1"}}}, "lists.home.where: no item column 'stock'"),
        ({"lists": {"default": {"seen": "only"}}}, "lists.default.seen"),
        ({"lists": {"home": {}}, "bulk": {"list": "hme"}}, "bulk.list: no list 'hme'"),
        ({"bulk": {"fields": "url"}}, "bulk.fields: no item column 'url'"),
    ],
)
def test_mistaken_settings_are_refused_before_any_data_is_read(chain, values, message):
    with pytest.raises(TowerlineError, match=message):
        ingest(chain.log.schema, "no such file", settings=Settings(**values))
