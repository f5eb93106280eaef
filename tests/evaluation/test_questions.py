"""The model is trained, fitted and judged on the question that the log poses."""

import numpy as np
import pandas as pd
import pytest

from tests import planted
from towerline import Retriever, ingest
from towerline.data import ITEM, TEST, USER
from towerline.evaluation import decide, evaluate
from towerline.evaluation.refresh_checks import fault_of_lists
from towerline.features import Histories
from towerline.features.surges import surging_items
from towerline.ranking.fitting import refreshed_terms
from towerline.retrieval import Query

SCHEMA = planted.schema(timestamp="at")
SETTINGS = planted.settings(seen="exclude")


def sessions(count=1_500, noise=False):
    """Each session walks four steps round a ring of 100 items."""
    rng = np.random.default_rng(0)
    user, step = np.divmod(np.arange(4 * count), 4)
    item = (
        rng.integers(100, size=len(user)) if noise else rng.integers(100, size=count)[user] + step
    )
    at = 1_700_000_000 + user * 1_800 + step * 60
    return pd.DataFrame({"user": user, "item": item % 100, "at": at})


def evaluated(schema, events, users=None):
    recommender, log = planted.trained(schema, events, SETTINGS, users)
    return Retriever.build(recommender, log.before_test()), log


@pytest.fixture(scope="module")
def walked():
    return evaluated(SCHEMA, sessions())


def test_sessions_are_scored_by_the_lists_that_their_earlier_events_get(walked):
    model, log = walked
    found = evaluate(model, log, SETTINGS)
    asked = [one for one in log.events(slices=[TEST]).groupby(USER)[ITEM].agg(list) if one[1:]]
    lists = model.recommend([Query(history=session[:-1]) for session in asked], 5)
    hits = [session[-1] in one.items for session, one in zip(asked, lists, strict=True)]

    assert (found.question, found.other.question) == ("next event", "next visit")
    assert found.metrics["recall@5"] == pytest.approx(np.mean(hits), abs=0.01)
    assert min(found.metrics["ndcg@10"], found.baselines["follows"]["ndcg@10"]) > 0.7


def test_the_weights_that_are_served_are_fitted_on_the_newest_sessions_too(walked):
    model, log = walked
    served = refreshed_terms(model.terms, model.model, log)
    assert served != model.terms
    assert served.towers == pytest.approx(model.terms.towers, rel=0.2)


def test_a_model_of_sessions_turned_to_noise_is_refused(walked):
    live, log = walked
    found = evaluate(evaluated(SCHEMA, sessions(noise=True))[0], log, SETTINGS, live=live)
    verdict = decide(found, evaluate(live, log, SETTINGS), SETTINGS)
    assert not verdict.promote
    assert "clearly worse than the live model" in verdict.reason


def test_new_users_get_what_is_popular_where_their_features_say_nothing():
    rng, user = np.random.default_rng(0), np.arange(3_000)
    # Everybody comes once, and takes one of the five items of that fortnight.
    events = pd.DataFrame({"user": user, "at": 1_700_000_000 + user * 1_800})
    events["item"] = np.minimum(user // 700, 3) * 5 + rng.geometric(0.5, len(user)).clip(max=5)
    users = pd.DataFrame({"user": user, "town": rng.integers(300, size=len(user))})
    model, log = evaluated(planted.schema({"town": "category"}, timestamp="at"), events, users)
    found = evaluate(model, log, SETTINGS)
    assert found.question == "next visit"
    assert found.differences["recent"].high >= 0


def test_a_served_model_whose_fallback_is_far_worse_is_not_published():
    events = planted.grouped_events(items=1_000, each=12)
    events["item"] = np.where(events.index % 2, events.index % 24, events["item"].astype(int))
    tested, log = evaluated(SCHEMA, events)

    def served(log):
        return Retriever.build(tested.model, log, terms=tested.terms)

    sound, broken = served(log), served(ingest(SCHEMA, events, settings=SETTINGS))
    broken.ranker.signals["recent"] *= -1
    assert fault_of_lists(sound, tested, floor=0.5) is None
    assert "fallback lists" in fault_of_lists(broken, tested, floor=0.5)


def test_a_sale_shapes_neither_the_weights_nor_the_verdict():
    events = planted.grouped_events(users=600, items=200, each=20)
    end, rng = events["at"].max(), np.random.default_rng(0)
    sale = {
        "user": rng.integers(600, size=1_000).astype(str),
        "item": rng.choice(["1", "2"], 1_000),
    }
    sale = pd.DataFrame(sale).assign(at=end - rng.integers(12 * planted.DAY, size=1_000))
    model, log = evaluated(SCHEMA, pd.concat([events, sale]))
    found = evaluate(model, log, SETTINGS)
    verdict = decide(found, None, SETTINGS)

    assert found.surging == ["1", "2"]
    assert found.differences["recent"].high < 0 < found.steady.differences["recent"].low
    assert verdict.status == "passed"
    assert "as in a sale: 1, 2" in verdict.reason
    usual = ingest(SCHEMA, events, settings=SETTINGS)
    assert evaluate(model, usual, SETTINGS).steady is None
    without_sale = Retriever.build(model.model, usual.before_test()).terms
    assert model.terms.towers == pytest.approx(without_sale.towers, rel=0.3)


def test_a_sale_that_began_hours_before_the_end_of_a_slice_is_a_surge():
    rng = np.random.default_rng(0)
    times = np.sort(rng.integers(100 * planted.DAY, size=(500, 100)))
    items = rng.integers(200, size=times.shape)
    past = Histories.from_lists(items, times)
    usual = Histories.from_lists(items[:, :10], times[:, :10] + 100 * planted.DAY)
    items[:100, 9] = 7  # 2% of the slice's events, and a fifth of its users' last ones
    sale = Histories.from_lists(items[:, :10], times[:, :10] + 100 * planted.DAY)
    for later, surging in (usual, []), (sale, [7]):
        assert np.flatnonzero(surging_items(past, later, 200, 10 * planted.DAY)).tolist() == surging


def test_one_heavy_user_gives_few_queries_with_context():
    events = planted.grouped_events()
    heavy = events.sample(5_000, replace=True, random_state=0)
    heavy = heavy.assign(user="heavy", at=events["at"].max() - np.arange(5_000))
    events = pd.concat([events, heavy]).assign(device="phone")
    model, log = evaluated(planted.schema(context={"device": "category"}, timestamp="at"), events)
    found = evaluate(model, log, SETTINGS)
    assert log.count([TEST]) > 5_000 > 10 * found.context.events
    assert found.users > 100
