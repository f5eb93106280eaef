import numpy as np
import pytest

from tests.evaluation.made_up import evaluation_of, hits
from towerline.config import Settings
from towerline.evaluation import Evaluation, decide
from towerline.evaluation.results import Lift
from towerline.evaluation.verdict import Check

GOOD, EQUAL, FAIR, POOR = hits(0.3), hits(0.3, seed=1), hits(0.2, seed=2), hits(0.05, seed=3)
RECORD = evaluation_of(GOOD, popular=POOR)
NO_TEST = Evaluation(seen="exclude", input_events=10_000, items=5)


def verdict(evaluation, record=RECORD, *overrides):
    return decide(evaluation, record, Settings.load(overrides=overrides))


def failed(evaluation, record=RECORD, *overrides):
    return [
        check.name for check in verdict(evaluation, record, *overrides).checks if not check.passed
    ]


def test_a_model_as_good_as_the_live_one_goes_live():
    found = verdict(evaluation_of(GOOD, live=EQUAL, popular=POOR))
    assert (found.promote, found.status) == (True, "passed")
    assert "clearly better than the best baseline, popularity" in found.reason


def test_a_model_clearly_worse_than_the_live_one_is_refused():
    found = verdict(evaluation_of(FAIR, live=GOOD, popular=POOR))
    assert (found.promote, found.status) == (False, "refused")
    figures = f"{FAIR.mean():.4f} against {GOOD.mean():.4f}"
    assert f"clearly worse than the live model ({figures})" in found.reason


def test_the_live_model_is_judged_by_todays_figures_not_by_its_record():
    assert verdict(evaluation_of(FAIR, live=POOR, popular=POOR)).promote
    assert not verdict(evaluation_of(FAIR, live=GOOD, popular=POOR), evaluation_of(POOR)).promote


def test_the_best_baseline_is_the_one_to_match():
    assert failed(evaluation_of(FAIR, popular=POOR, again=GOOD)) == ["against the best baseline"]


def test_pairing_finds_a_small_steady_loss_which_the_tolerance_may_forgive():
    today = evaluation_of(GOOD * 0.95, live=GOOD)
    assert today.intervals["model"]["ndcg@10"].high > today.live["ndcg@10"]
    assert not verdict(today).promote
    assert verdict(today, RECORD, "gate.tolerance=0.1").promote


@pytest.mark.parametrize(("confidence", "fewest", "most"), [(0.99, 0, 8), (0.6, 100, 180)])
def test_equal_models_are_refused_no_more_often_than_the_confidence_allows(
    confidence, fewest, most
):
    settings = Settings.load(overrides=[f"gate.confidence={confidence}", "gate.floor=0"])
    pairs = [(hits(0.3, 200, 2 * seed), hits(0.3, 200, 2 * seed + 1)) for seed in range(400)]
    verdicts = [decide(evaluation_of(new, live=old), RECORD, settings) for new, old in pairs]
    assert fewest <= sum(not one.promote for one in verdicts) <= most


def test_an_index_that_lost_half_its_recall_is_refused():
    today = evaluation_of(GOOD, index_recall=0.4)
    assert failed(today) == ["index recall"]
    assert verdict(today, RECORD, "gate.floor=0.1").promote


def test_narrow_lists_are_refused_only_where_they_gain_nothing():
    def narrow(model):
        today = evaluation_of(model, coverage=0.2, live=FAIR)
        return today.model_copy(update={"live": today.live | {"coverage@10": 0.5}})

    assert failed(narrow(FAIR)) == ["coverage"]
    assert verdict(narrow(GOOD)).promote


def test_after_a_sale_a_better_model_goes_live_however_far_under_the_record():
    during_the_sale = evaluation_of(hits(0.9), popular=hits(0.9))
    assert verdict(evaluation_of(FAIR, live=POOR, popular=POOR), during_the_sale).status == "passed"


def test_under_a_baseline_a_model_is_refused_only_if_the_live_one_is_better():
    assert verdict(evaluation_of(FAIR, live=POOR, popular=GOOD)).status == "below baseline"
    assert verdict(evaluation_of(POOR, live=FAIR, popular=GOOD)).status == "refused"


def test_the_verdict_says_below_wherever_the_reports_interval_does():
    today = evaluation_of(GOOD * 0.995, popular=GOOD)
    assert today.differences["popular"].high < 0
    assert "below, but within the gate's tolerance" in verdict(today).reason


def test_a_loss_on_the_other_question_is_refused():
    other = evaluation_of(POOR, live=GOOD).model_copy(update={"question": "next event"})
    found = verdict(evaluation_of(GOOD, live=EQUAL).model_copy(update={"other": other}))
    assert not found.promote
    assert found.reason.startswith("On the next event, in NDCG@10, the model is clearly worse")


def test_a_changed_export_is_accepted_only_by_the_live_versions_name_and_still_judged():
    def judged(model, accepted):
        changed = [Check(name="days covered", passed=False, finding="It is cut short.")]
        settings = Settings.load(overrides=[f"gate.accept_changes_since={accepted}"])
        return decide(evaluation_of(model, live=EQUAL), RECORD, settings, changed, "v2")

    assert judged(GOOD, "v1").reason == "It is cut short."
    assert "gate.accept_changes_since=v2" in judged(GOOD, "v1").remedy
    assert judged(GOOD, "v2").promote
    assert not judged(POOR, "v2").promote


@pytest.mark.parametrize(("new", "promote"), [(0.0, False), (0.1, True), (0.3, True)])
def test_new_events_that_nobodys_tastes_explain_are_refused(new, promote):
    lifts = Lift(value=0.3, error=0.01, users=900), Lift(value=new, error=0.01, users=200)
    today = evaluation_of(GOOD, live=EQUAL).model_copy(update={"lifts": lifts})
    assert verdict(today).promote == promote


@pytest.mark.parametrize("today", [NO_TEST, evaluation_of(np.ones(29), popular=np.zeros(29))])
def test_too_little_data_is_refused_unless_nothing_is_live(today):
    assert not verdict(today).promote
    assert "too little data" in verdict(today).reason
    assert (verdict(today, None).promote, verdict(today, None).status) == (True, "unevaluated")


def test_the_least_number_of_users_is_a_setting():
    assert verdict(evaluation_of(np.ones(29)), RECORD, "gate.min_users=29").promote


def test_a_first_model_goes_live_marked_when_below_the_baseline():
    found = verdict(evaluation_of(POOR, popular=GOOD), None)
    assert (found.promote, found.status) == (True, "below baseline")


def test_an_unevaluated_live_model_can_be_replaced():
    assert verdict(evaluation_of(GOOD, popular=POOR), NO_TEST).status == "passed"
    assert verdict(NO_TEST, NO_TEST).status == "unevaluated"


def test_a_disabled_gate_still_records_its_findings():
    found = verdict(evaluation_of(POOR, live=GOOD), RECORD, "gate.enabled=false")
    assert (found.promote, found.status) == (True, "overridden")
    assert "clearly worse" in found.reason


def test_figures_that_are_not_finite_never_reach_the_gate():
    with pytest.raises(ValueError, match="finite"):
        Evaluation(seen="allow", input_events=1, items=1, metrics={"ndcg@10": np.nan})
