import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tests.evaluation.conftest import trained_on
from tests.evaluation.made_up import record_of
from towerline.config import Settings
from towerline.data import ITEM, TEST, USER, ingest
from towerline.evaluation import Evaluation, evaluate
from towerline.retrieval import Query, Retriever
from towerline.runs.report.markdown import logged_metrics, markdown_summary
from towerline.schema import Schema


def answerable(log):
    """The test events, less those whose item the user had returned."""
    events, returned = log.events(slices=[TEST]), log.before_test().dislikes()
    marked = events.merge(returned, how="left", indicator=True)
    assert (marked["_merge"] == "both").any()
    return events[marked["_merge"] == "left_only"].reset_index(drop=True)


def taken_by_user(log):
    return answerable(log).groupby(USER)[ITEM].agg(set)


def test_figures_are_those_of_the_lists_that_serving_gives(shop):
    taken = taken_by_user(shop.log)
    table = shop.log.users().set_index(USER).astype(object)
    features = table.where(table.notna(), None).to_dict("index")
    known = shop.retriever.user_ids
    queries = [Query(user=u) if u in known else Query(features=features[u]) for u in taken.index]
    lists = [one.items for one in shop.retriever.recommend(queries)]
    recall = [
        len(items & set(listed)) / len(items) for items, listed in zip(taken, lists, strict=True)
    ]

    assert shop.evaluation.users == len(taken)
    assert shop.evaluation.metrics["recall@10"] == pytest.approx(np.mean(recall))
    assert shop.evaluation.metrics["coverage@10"] == len(set().union(*lists)) / 200


def test_popularity_is_scored_on_the_same_users(shop):
    counts = shop.log.before_test().events().groupby(ITEM).size()
    order = counts.sort_values(ascending=False, kind="stable").index
    returned = shop.log.before_test().dislikes().groupby(USER)[ITEM].agg(list)
    recall = np.mean(
        [
            len(items & set(order.drop(returned.get(user, []), errors="ignore")[:10])) / len(items)
            for user, items in taken_by_user(shop.log).items()
        ]
    )
    assert list(shop.evaluation.baselines) == ["popular", "recent", "again", "follows"]
    assert shop.evaluation.baselines["popular"]["recall@10"] == pytest.approx(recall)


def test_the_slices_of_users_add_up_to_the_whole(shop):
    parts = [one for one in shop.evaluation.slices if one.name.endswith(("users", "histories"))]
    total = sum(one.users * one.figures["model"]["ndcg@10"].value for one in parts)
    assert len(parts) == 3
    assert total / shop.evaluation.users == pytest.approx(shop.evaluation.metrics["ndcg@10"])


def test_context_figures_ask_once_for_each_test_event(shop):
    events = answerable(shop.log)
    features = shop.log.users().set_index(USER).loc[events[USER]]
    ranking = shop.retriever.rank(events[USER], 10, context=events, features=features)
    hit = (ranking.items == shop.retriever.item_ids.get_indexer(events[ITEM])[:, None]).any(axis=1)

    context = shop.evaluation.context
    assert context.events == len(events)
    assert context.given["recall@10"] == pytest.approx(
        pd.Series(hit).groupby(events[USER]).mean().mean()
    )
    assert context.given != context.without


def test_the_live_model_is_scored_afresh_and_paired(shop, tmp_path):
    shop.retriever.save(tmp_path / "live")
    found = evaluate(
        shop.retriever, shop.log, shop.settings, live=Retriever.load(tmp_path / "live")
    )
    assert found.live == shop.evaluation.metrics
    assert (found.differences["live"].value, found.differences["live"].error) == (0, 0)


def test_each_setting_shows_in_the_result(shop):
    overrides = ["evaluation.ks=[3, 500]", "evaluation.max_users=40", "evaluation.examples=0"]
    found = evaluate(shop.retriever, shop.log, Settings.load(overrides=overrides))
    assert [name for name in found.metrics if "recall" in name] == [
        f"recall@{k}" for k in (3, 10, 500)
    ]
    assert found.metrics["recall@500"] == 1
    assert (found.users, found.test_users) == (40, shop.evaluation.users)
    assert not found.user_examples + found.item_examples


def test_the_result_survives_json_and_gives_finite_metrics_and_a_summary(shop):
    evaluation = shop.evaluation
    assert Evaluation.model_validate_json(evaluation.model_dump_json()) == evaluation
    logged = json.loads(json.dumps(logged_metrics(evaluation), allow_nan=False))
    assert logged["again_ndcg@10"] == evaluation.baselines["again"]["ndcg@10"]
    assert {"ndcg@10", "coverage@10", "cold_users_ndcg@10", "index_recall"} <= set(logged)
    summary = markdown_summary(record_of(0, evaluation))
    assert f"| This model | {evaluation.metrics['ndcg@10']:.4f} |" in summary
    assert "| Cold items |" in summary


@pytest.fixture(scope="module")
def bare():
    """Ids only. Each user has had 95 of 100 items and takes another; `0` takes an unknown one."""
    rows = [(user, (user + step) % 100, step) for user in range(10) for step in range(96)]
    events = pd.DataFrame([*rows[:95], (0, -1, 95), *rows[96:]], columns=["user", "item", "step"])
    schema = Schema(user={"user": "id"}, item={"item": "id"}, order="step")
    settings = Settings.load(overrides=["training.epochs=1", "seen=exclude"])
    log = ingest(schema, events, settings=settings)
    return log, settings, trained_on(log, settings)


def test_seen_items_are_left_out_and_an_unknown_item_is_a_miss(bare):
    log, settings, retriever = bare
    found = evaluate(retriever, log, settings)
    assert found.metrics["recall@5"] == found.baselines["popular"]["recall@5"] == 0.9
    assert found.metrics["recall@100"] == 0.9
    assert list(found.baselines) == ["popular", "follows"]
    assert {len(example.recommended) for example in found.user_examples} == {5}


def test_known_users_without_context_need_no_tensorflow(bare, tmp_path):
    log, _, retriever = bare
    retriever.save(tmp_path / "model")
    code = (
        "import sys; from towerline import Retriever; from towerline.config import Settings;"
        "from towerline.data import EventLog; from towerline.evaluation import evaluate;"
        "found = evaluate(Retriever.load(sys.argv[1]), EventLog(sys.argv[2]), Settings());"
        "print(found.metrics['recall@5'], 'tensorflow' in sys.modules)"
    )
    command = [sys.executable, "-c", code, tmp_path / "model", log.folder]
    assert subprocess.check_output(command, text=True).split() == ["0.9", "False"]


def test_a_log_without_test_events_has_no_figures(bare):
    log, settings, retriever = bare
    found = evaluate(retriever, log.before_test(), settings)
    assert (found.users, found.metrics) == (0, {})
    assert "no figures" in markdown_summary(record_of(0, found))
    assert "ndcg@10" not in logged_metrics(found)
