"""Logs whose right ranking is known, taken all the way to lists and figures."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from tests import planted
from tests.planted import DAY
from towerline import Recommender, Retriever
from towerline.evaluation import evaluate
from towerline.features import Histories, Queries
from towerline.ranking.first_stage import Terms
from towerline.ranking.fitting import refreshed_terms


def evaluated(schema, events, users=None, items=None, **changes):
    settings = planted.settings(**changes)
    model, log = planted.trained(schema, events, settings, users, items)
    retriever = Retriever.build(model, log.before_test())
    return evaluate(retriever, log, settings), retriever


def zipf_events(users, each, items, groups, seed=0):
    rng = np.random.default_rng(seed)
    shares = 1 / np.arange(1, items // groups + 1)
    user = np.repeat(np.arange(users), each)
    item = rng.choice(len(shares), len(user), p=shares / shares.sum()) * groups + user % groups
    at = 1_700_000_000 + rng.integers(100 * DAY, size=len(user))
    return pd.DataFrame({"user": user.astype(str), "item": item.astype(str), "at": at})


def test_three_events_a_user_split_by_time_still_beats_popularity():
    found, retriever = evaluated(planted.schema(timestamp="at"), zipf_events(3000, 3, 200, 4))
    assert found.metrics["ndcg@10"] > found.baseline_headline

    model, nobody = Recommender.load(retriever.model.folder), np.array([-1])
    codes, now = model.extractor.item_codes(["1", "5"]), 1_700_000_000 + 100 * DAY
    a_year_on = Histories.from_lists([codes], [[now, now + 365 * DAY]])
    query = Queries(nobody, model.extractor.user_features_.take(nobody), a_year_on)
    scores = model.encode_items() @ model.encode_users(query)[0]
    assert np.isfinite(scores).all()
    assert (model.extractor.item_ids_[np.argsort(-scores)[:10]].astype(int) % 4 == 1).mean() >= 0.7


def test_the_served_terms_follow_a_habit_that_began_in_the_newest_span():
    events = zipf_events(600, 12, 400, 4).sort_values("at")
    newest = events["at"] > events["at"].max() - 10 * DAY
    events.loc[newest, "item"] = events.groupby("user")["item"].transform("first")
    settings = planted.settings(seen="allow", split={"days": 10})
    model, log = planted.trained(planted.schema(timestamp="at"), events, settings)
    model = model.to_runtime()
    before = Retriever.build(model, log.before_test()).terms
    after = refreshed_terms(before, model, log)

    def own_share(terms):
        lists = Retriever.build(model, log, terms=terms).recommend(map(str, range(200)), 10)
        had = events.groupby("user")["item"].agg(set)
        return np.mean([len(had[str(user)] & set(lists[user].items)) for user in range(200)])

    assert own_share(after) > own_share(before) + 1


def test_the_towers_learn_the_order_of_one_shared_distribution():
    events = zipf_events(2000, 6, 30, 1)
    settings = planted.settings(seen="allow")
    model, log = planted.trained(planted.schema(order="at"), events, settings)
    scores = model.encode_users(planted.known_queries(model, log)).mean(0) @ model.encode_items().T
    assert spearmanr(scores, model.extractor.item_ids_.astype(int)).statistic < -0.9


def test_a_log_with_no_order_is_learnt_as_sets_and_context_lifts_recall():
    events = planted.grouped_events(users=500, items=120, each=12, groups=3)
    events["half"] = events["item"].astype(int) < 60
    found, _ = evaluated(planted.schema(context={"half": "category"}), events)
    assert found.metrics["ndcg@10"] > 2 * found.baselines["popular"]["ndcg@10"]
    assert found.context.given["recall@10"] > 1.4 * found.context.without["recall@10"]


def test_noise_columns_do_no_harm_and_a_true_one_finds_cold_items():
    rng = np.random.default_rng(0)
    events = planted.grouped_events(users=1500, items=200, groups=10)
    items = pd.DataFrame({f"noise{n}": rng.integers(5, size=220).astype(str) for n in range(10)})
    noise = dict.fromkeys(items, "category")
    items = items.assign(item=items.index.astype(str), group=(items.index % 10).astype(str))

    def figures(columns):
        """Recall, and how often a user's two best of the 20 new items are their group's two."""
        found, retriever = evaluated(planted.schema(item=columns, order="at"), events, items=items)
        lists = retriever.recommend(map(str, range(100)), 2, allow=list(items["item"][200:]))
        right = [int(item) % 10 == user % 10 for user in range(100) for item in lists[user].items]
        return found.metrics["recall@10"], np.mean(right)

    (bare, _), (noisy, cold_by_noise) = figures({}), figures(noise)
    _, cold_by_truth = figures(noise | {"group": "category"})
    assert noisy == pytest.approx(bare, abs=0.04)
    assert cold_by_truth > cold_by_noise + 0.4


def test_awkward_numbers_give_a_finite_loss():
    awkward = {
        "gappy": [np.nan, 1, 2] * 20,
        "endless": [np.inf, -np.inf, 0] * 20,
        "huge": [1e12, 0, -1e12] * 20,
        "constant": [3] * 60,
        "empty": [np.nan] * 60,
    }
    items = pd.DataFrame({"item": map(str, range(60)), **awkward})
    schema = planted.schema(item=dict.fromkeys(awkward, "number"))
    model, _ = planted.trained(schema, planted.grouped_events(), planted.settings(), items=items)
    assert np.isfinite([point["loss"] for point in model.record.curve]).all()


def test_equal_embeddings_score_chance_and_nan_ones_fail():
    from towerline import TowerlineError

    settings = planted.settings(training={"epochs": 1}, model={"use_terms": False})
    events = planted.grouped_events(users=600, items=200)
    model, log = planted.trained(planted.schema(order="at"), events, settings)
    table = model.candidate_tower.ids.rows
    table.assign(np.ones(table.shape, "f"))
    retriever = Retriever.build(model, log.before_test())
    assert retriever.terms.origin == Terms().origin
    assert evaluate(retriever, log, settings).metrics["recall@10"] == pytest.approx(0.05, abs=0.03)
    table.assign(np.full(table.shape, np.nan, "f"))
    with pytest.raises(TowerlineError, match="finite"):
        Retriever.build(model, log.before_test())
