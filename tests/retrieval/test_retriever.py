from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info

from tests.retrieval.shop import (
    GARDEN,
    GLUTTON_LACKS,
    IDS,
    LOOK_ALIKE_IDS,
    MUSIC,
    SCHEMA,
    SETTINGS,
    USERS,
    VARIED,
    event_table,
    item_table,
    user_table,
)
from towerline import Retriever, TowerlineError, ingest
from towerline.evaluation import evaluate
from towerline.ranking.first_stage import Terms
from towerline.retrieval import Event, Query

NEW_ITEMS = item_table()[20:22].assign(item=["new spade", "new flute"])


def share_in(group, result):
    return np.isin(result.items, group).mean()


def test_known_users_get_unseen_items_of_their_own_taste(shop, retriever):
    for user, group in {"u20": GARDEN, "u21": MUSIC}.items():
        result = retriever.recommend(user)
        assert result.personal
        assert share_in(group, result) == 1
        assert not shop.had(user) & set(result.items)
        assert result.scores == sorted(result.scores, reverse=True)


def test_scores_are_the_towers_plus_the_trend_plus_the_repeat_term(shop, retriever):
    terms = Terms(towers=9, trend={"popular": 0.5}, repeat={"had": -2})
    model = Retriever.build(retriever.model, shop.log, terms=terms)
    result = model.recommend("u20", 100, seen="allow")
    codes = model.item_ids.get_indexer(result.items)
    user = model.user_vectors[model.user_ids.get_loc("u20"), :-1]
    assert np.linalg.norm(user) == pytest.approx(9, abs=0.01)
    wanted = shop.recommender.encode_items()[codes] @ user + model.ranker.item_bias[codes]
    wanted -= 2 * np.isin(result.items, list(shop.had("u20")))
    assert result.scores == pytest.approx(wanted, abs=0.01)


def test_ids_come_back_as_written_and_the_blank_row_is_counted(shop, retriever):
    assert sorted(retriever.recommend("nobody", 1000).items) == sorted(IDS)
    lists = retriever.recommend(LOOK_ALIKE_IDS, 100)
    for user, result in zip(LOOK_ALIKE_IDS, lists, strict=True):
        assert sorted(result.items) == sorted(set(IDS) - shop.had(user))
    assert sum(shop.log.profile.dropped.values()) == 1


def test_ids_are_read_as_in_files_and_a_float_that_may_be_rounded_is_refused(retriever):
    assert retriever.recommend(9007199254740993) == retriever.recommend("9007199254740993")
    assert retriever.recommend(np.array([7])) == [retriever.recommend("7")]
    seven = retriever.recommend("7")
    assert retriever.recommend([7.0, "7.0", " 7 "]) == [seven] * 3 != [retriever.recommend("007")]
    assert (retriever.rank([7, -35], 5).items == retriever.rank(["7", "-35"], 5).items).all()
    assert retriever.recommend(Query(history=["7.0"])) == retriever.recommend(Query(history=[7]))
    assert retriever.similar("7.0") == retriever.similar("7")
    assert retriever.recommend("nobody", allow=["7.0"]).items == ["7"]
    with pytest.raises(TowerlineError, match=r"user.*rounded"):
        retriever.recommend(9007199254740993.0)


def test_repeated_rows_in_the_item_table_change_nothing(retriever):
    log = ingest(SCHEMA, event_table(), user_table(), item_table(), settings=SETTINGS)
    tidy = Retriever.build(retriever.model, log, terms=retriever.terms)
    lists = retriever.recommend(USERS, 100)
    assert lists == tidy.recommend(USERS, 100)
    assert all(len(set(one.items)) == len(one.items) for one in lists)


def test_a_user_who_had_95_of_100_items_gets_the_other_five(retriever):
    assert sorted(retriever.recommend("glutton").items) == GLUTTON_LACKS
    [codes] = retriever.rank(["glutton"], 10).items
    assert sorted(retriever.item_ids[codes[:5]]) == GLUTTON_LACKS
    assert codes[5:].tolist() == [-1] * 5
    assert len(retriever.recommend("glutton", seen="allow").items) == 10


@pytest.mark.parametrize(
    "query", ["nobody", "silent", Query(), Query(history=["no such item"], features={"age": None})]
)
def test_a_user_of_whom_nothing_is_known_gets_popular_items_marked_as_a_fallback(retriever, query):
    result = retriever.recommend(query)
    assert not result.personal
    by_popularity = np.argsort(-retriever.ranker.popularity, kind="stable")
    assert result.items == retriever.item_ids[by_popularity[:10]].tolist()


@pytest.mark.parametrize("group", [GARDEN, MUSIC])
def test_an_unknown_user_with_two_events_gets_a_list_that_follows_them(retriever, group):
    result = retriever.recommend(Query(user="nobody", history=group[10:12]))
    assert result.personal
    assert share_in(group, result) >= 0.9
    assert not set(group[10:12]) & set(retriever.recommend(Query(history=group[10:12]), 100).items)


def test_fresh_events_follow_the_stored_ones(shop, retriever):
    before = retriever.recommend("u20", 100)
    after = retriever.recommend(Query(user="u20", history=before.items[:2]), 100)
    assert set(after.items) == set(before.items[2:])
    assert after.scores != before.scores[2:]
    returned = Query(user="u20", history=[Event(item=before.items[0], type="return")])
    assert retriever.recommend(returned, 100) == before


def test_features_and_context_steer_a_list(retriever):
    def music_lead(query):
        result = retriever.recommend(query, 100)
        assert result.personal
        scores = pd.Series(result.scores, result.items)
        return scores[MUSIC].mean() - scores[GARDEN].mean()

    french, british = (music_lead(Query(features={"country": code})) for code in ("FR", "GB"))
    assert french > 0 > british
    assert music_lead("browser") > 0
    laptop, phone = (music_lead(Query(context={"device": name})) for name in ("laptop", "phone"))
    assert laptop > phone


def test_a_batch_gives_the_lists_of_its_single_queries(retriever):
    queries = [*VARIED, *USERS]
    assert retriever.recommend(queries, 20) == [retriever.recommend(one, 20) for one in queries]
    assert retriever.recommend([]) == []


def test_rank_agrees_with_recommend(retriever):
    users = ["u20", "nobody", "stranger", "u21", "u20"]
    features = pd.DataFrame({"country": ["FR", None, "FR", None, None]})
    context = pd.DataFrame({"device": [None, None, None, "phone", None]})
    ranking = retriever.rank(users, 5, features=features, context=context)
    queries = [
        *("u20", "nobody", Query(features={"country": "FR"})),
        *(Query(user="u21", context={"device": "phone"}), "u20"),
    ]
    assert ranking.personal.tolist() == [True, False, True, True, True]
    for scores, result in zip(ranking.scores, retriever.recommend(queries, 5), strict=True):
        assert scores == pytest.approx(result.scores, abs=0.02)


def test_similar_items_share_a_department(retriever):
    result, unknown = retriever.similar(["i20", "no such item"], 10)
    assert result.personal
    assert not unknown.personal
    assert "i20" not in retriever.similar("i20", 1000).items
    assert share_in(GARDEN, result) == 1


@pytest.mark.parametrize(
    ("query", "k", "message"),
    [
        (Query(context={"devise": "phone"}), 10, "context.*'devise'.*nearest is 'device'"),
        (Query(features={"age": "old"}), 10, "features.age: needs a number"),
        (Query(history=[{"item": "i20", "type": "like"}]), 10, "history.*'like'"),
        ("u20", 0, "k: must be"),
    ],
)
def test_a_mistaken_query_is_refused_by_name(retriever, query, k, message):
    with pytest.raises(TowerlineError, match=message):
        retriever.recommend(query, k)


def test_figures_are_refused_for_a_model_that_has_seen_the_held_out_events(shop, retriever):
    past = shop.log.before_test()
    refreshed = shop.recommender.refresh(shop.recommender.extractor, shop.log).to_runtime()
    with pytest.raises(TowerlineError, match=r"terms=retriever\.terms"):
        Retriever.build(refreshed, shop.log)
    for leaky in retriever, Retriever.build(refreshed, past, terms=retriever.terms):
        with pytest.raises(TowerlineError, match="has seen the test events"):
            evaluate(leaky, shop.log, SETTINGS)


@pytest.mark.parametrize("term", ["trend", "repeat"])
def test_a_weight_for_an_unknown_signal_is_refused(shop, retriever, term):
    with pytest.raises(TowerlineError, match="no signal 'populer'"):
        Retriever.build(retriever.model, shop.log, terms=Terms(**{term: {"populer": 1}}))


def test_a_call_in_the_wrong_form_says_what_to_call(shop, retriever):
    from towerline import FeatureExtractor, Recommender, Schema

    with pytest.raises(TowerlineError, match=r"towerline\.ingest"):
        FeatureExtractor(SCHEMA).fit(event_table())
    with pytest.raises(TowerlineError, match=r"train\(log\)"):
        Recommender(shop.recommender.extractor).fit(shop.log)
    with pytest.raises(TowerlineError, match=r"^Schema: user: exactly one column"):
        Schema(user={}, item={"item": "id"})
    with pytest.raises(TowerlineError, match="'sku'; the known ones are item, type, time, values"):
        Event(sku="7")


def test_large_batches_at_once_leave_the_threads_of_numpy_as_they_were(retriever):
    before = threadpool_info()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: retriever.rank(USERS, 10), range(64)))
    assert threadpool_info() == before


def test_added_items_are_retrieved_by_their_features_and_survive_saving(retriever, tmp_path):
    retriever.with_items(pd.concat([NEW_ITEMS, item_table()[:3]])).save(tmp_path / "more")
    model = Retriever.load(tmp_path / "more")
    assert len(model.item_ids) == len(retriever.item_ids) + 2
    new = NEW_ITEMS["item"].tolist()
    assert model.recommend("u20", allow=new).items == new
    assert model.recommend("u21", allow=new).items == new[::-1]
    assert model.recommend("u20", where="price=20", seen="allow").items.count("new spade") == 1
    assert model.recommend(USERS, deny=new) == retriever.recommend(USERS)
    assert share_in(MUSIC, model.similar("new flute")) == 1
    followed = model.recommend(Query(history=["new flute"]), 1000)
    assert "new flute" not in followed.items
    assert np.isin(followed.items[:10], MUSIC).mean() >= 0.9
    with pytest.raises(TowerlineError, match="no new items"):
        model.with_items(NEW_ITEMS)


def test_an_older_model_serves_a_log_with_ids_that_it_lacks(retriever):
    events = event_table()
    later = events[:3].assign(user="a newcomer", item=["new flute", *MUSIC[10:12]])
    items = pd.concat([item_table()[:-1], NEW_ITEMS])
    events = pd.concat([events[events["item"] != IDS[-1]], later])
    log = ingest(SCHEMA, events, user_table(), items, settings=SETTINGS)
    model = Retriever.build(retriever.model, log, terms=retriever.terms)
    result = model.recommend("a newcomer", 1000)
    assert set(result.items) == {*IDS[:-1], "new spade"} - set(MUSIC[10:12])
    assert np.isin(result.items[:10], MUSIC).mean() >= 0.9
