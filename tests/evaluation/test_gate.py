import numpy as np
import pytest

from tests.evaluation.made_up import evaluation_of, hits
from towerline.config import Settings
from towerline.evaluation import Evaluation, decide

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
    assert failed(evaluation_of(FAIR, popular=POOR, again=GOOD)) == ["paired test"]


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


@pytest.mark.parametrize(
    ("today", "checks"),
    [
        (evaluation_of(GOOD, events=4_999), ["input events"]),
        (evaluation_of(GOOD, events=5_000), []),
        (evaluation_of(GOOD, index_recall=0.4), ["index recall"]),
        (evaluation_of(GOOD, coverage=0.2), ["coverage"]),
        (evaluation_of(POOR, live=POOR, popular=POOR), ["NDCG@10", "recall@10"]),
    ],
)
def test_a_fall_under_half_of_the_record_is_refused(today, checks):
    assert failed(today) == checks
    assert verdict(today).promote == (not checks)
    assert verdict(today, RECORD, "gate.floor=0.1").promote


def test_a_new_seen_rule_excuses_a_fall_only_if_the_user_chose_it():
    today = evaluation_of(POOR, seen="allow")
    assert failed(today) == ["NDCG@10", "recall@10"]
    assert "from exclude to allow" in verdict(today).reason
    assert verdict(today, RECORD, "seen=allow").promote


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


def test_a_disabled_gate_still_records_its_findings():
    found = verdict(evaluation_of(POOR, live=GOOD), RECORD, "gate.enabled=false")
    assert (found.promote, found.status) == (True, "overridden")
    assert "clearly worse" in found.reason


def test_figures_that_are_not_finite_never_reach_the_gate():
    with pytest.raises(ValueError, match="finite"):
        Evaluation(seen="allow", input_events=1, items=1, metrics={"ndcg@10": np.nan})
