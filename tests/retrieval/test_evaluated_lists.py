import pytest

from tests.retrieval.chain import ITEMS, START
from towerline import TowerlineError
from towerline.evaluation import evaluate
from towerline.runs.record import RunRecord
from towerline.runs.report.html import html_report

PINS = [f"i{n}" for n in range(1, 6)]


def test_the_default_rules_hold_for_the_model_the_live_one_and_the_baselines(chain):
    plain = evaluate(chain.retriever, chain.log, chain.settings)
    model = chain.retriever.with_lists({"default": {"where": "margin>=50", "pin": PINS}})
    stale = chain.retriever.with_updates(ITEMS.assign(margin=0))
    found = evaluate(model, chain.log, chain.settings, live=stale)
    assert found.live == found.metrics
    assert found.users < plain.users
    for name in "model", "follows":
        assert found.systems[name]["mrr@10"] < 0.7 * plain.systems[name]["mrr@10"]
    listed = [[item.id for item in example.recommended] for example in found.user_examples]
    assert {item for each in listed for item in each} <= set(ITEMS["item"][ITEMS["margin"] >= 50])
    with pytest.raises(TowerlineError, match="no item of the catalogue passes"):
        evaluate(model.with_lists({"default": {"where": "margin<0"}}), chain.log, chain.settings)


def test_the_report_shows_each_lists_price_and_examples(chain):
    lists = {"free": {}, "<b>dear": {"pin": PINS}, "again": {"seen": "only", "where": "kind=1"}}
    found = evaluate(chain.retriever.with_lists(lists), chain.log, chain.settings)
    free, dear, again = found.lists.values()
    assert free.metrics["ndcg@10"] == pytest.approx(found.metrics["ndcg@10"])
    assert free.price.value == free.short == 0
    assert dear.without_rules == free.without_rules
    assert dear.price.high < 0
    assert again.short == 1
    page = html_report(RunRecord(id="run", started=START, evaluation=found))
    assert "&lt;b&gt;dear” for 3 test users" in page
    assert f"{dear.price.value:+.4f}" in page
