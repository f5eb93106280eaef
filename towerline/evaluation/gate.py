"""The promotion gate: whether the candidate model replaces the live one."""

from collections.abc import Sequence

from scipy.special import stdtrit

from towerline.config import Settings
from towerline.config.evaluation import GateSettings
from towerline.evaluation.data_validation import UNCHANGED
from towerline.evaluation.results import COVERAGE, HEADLINE, LIVE, NAMES, Comparison, Evaluation
from towerline.evaluation.verdict import Check, Verdict

NEW_EVENTS, BASELINE = "new events", "against the best baseline"
# New events count as scrambled below this share of the earlier events' personalisation lift.
_MIN_LIFT_RATIO = 0.25
_MODEL_REMEDY = (
    "If settings or code changed, undo that. Otherwise nothing needs doing: the next run is judged "
    "afresh, against a live model that is a run older."
)
_TOO_FEW_USERS_REMEDY = "Give it more events, or lower gate.min_users."


def decide(
    evaluation: Evaluation,
    live_record: Evaluation | None,
    settings: Settings,
    data_checks: Sequence[Check] = (),
    live_version: str | None = None,
) -> Verdict:
    """The verdict on `evaluation`, given the results of data validation.

    `live_record` is the evaluation stored with the live version, if there is one. Its metrics come
    from another holdout, so they only tell whether that version beat its own baselines.
    """
    gate = settings.gate
    users = Check(
        name="test users",
        passed=evaluation.users >= gate.min_users,
        finding=f"{evaluation.users:,}, where gate.min_users is {gate.min_users:,}",
    )
    data = [
        *_applicable_data_checks(evaluation, live_record, data_checks, gate),
        *_check_new_events(evaluation, gate),
    ]
    if live_version and gate.accept_changes_since == live_version:
        data = []
    model = _model_checks(evaluation, live_record, gate)
    checks = [*data, users, *model]

    def verdict(status: str, *sentences: str, remedy: str = "") -> Verdict:
        fields = {"status": status, "reason": " ".join(sentences), "remedy": remedy}
        return Verdict.model_validate(fields | {"promote": status != "refused", "checks": checks})

    def refused(reason: str, remedy: str) -> Verdict:
        if gate.enabled:
            return verdict("refused", reason, remedy=remedy)
        return verdict("overridden", reason, "It was let through because gate.enabled is false.")

    failed = [check for check in model if not check.passed]
    no_live = ["There was no live model to keep."] if live_record is None else []
    if failures := [check.finding for check in data if not check.passed]:
        return refused(" ".join(failures), _data_check_remedy(live_version))
    if not users.passed:
        too_few = f"There is too little data to judge. Test users: {users.finding}."
        if live_record and live_record.users >= gate.min_users:
            return refused(too_few, _TOO_FEW_USERS_REMEDY)
        return verdict(
            "unevaluated", too_few, *no_live or ["The live model was not judged either."]
        )
    without_surge = _gated_comparison(evaluation, gate) is not evaluation
    surge = [_describe_surge(evaluation.surging)] if without_surge else []
    if not failed:
        paired = [check for check in model if check.name.startswith("against")]
        return verdict("passed", _describe_pass(paired), *surge)
    reason = " ".join([*map(_describe_failure, failed), *surge])
    # A baseline cannot be served, so refusing helps only if the live model is the better one.
    if [check.name for check in failed] == [BASELINE] and not _live_is_better(
        evaluation, live_record, gate
    ):
        return verdict("below baseline", reason, *no_live or ["The live model does no better."])
    return refused(reason, _MODEL_REMEDY)


def _data_check_remedy(live_version: str | None) -> str:
    return (
        "Mend the export, and the next run goes live by itself. If the change is meant, run with "
        f"--set gate.accept_changes_since={live_version}: the model is still judged, and the "
        "setting lapses once another version is live. Another data set needs a root of its own."
    )


def _applicable_data_checks(
    today: Evaluation, record: Evaluation | None, data_checks: Sequence[Check], gate: GateSettings
) -> list[Check]:
    """Waive the check for changed history when the metrics show that the new data is valid."""
    live_is_weak = record is not None and not _beats_popularity(record, gate)
    # Without timestamps, a rolling window looks like changed history, but the live model still
    # beats popularity on it.
    window_moved = today.split.get("method") != "time" and _live_beats_popularity(today)
    waived = _beats_popularity(today, gate) and (live_is_weak or window_moved)
    return [check for check in data_checks if not (waived and check.name == UNCHANGED)]


def _beats_popularity(evaluation: Evaluation, gate: GateSettings) -> bool:
    comparison = _gated_comparison(evaluation, gate)
    deltas = [
        delta for name, delta in comparison.differences.items() if name in ("popular", "recent")
    ]
    margin = _t_quantile(comparison.users, gate)
    return bool(deltas) and all(delta.value > margin * delta.error for delta in deltas)


def _live_beats_popularity(evaluation: Evaluation) -> bool:
    if not {LIVE, "popular"} <= evaluation.intervals.keys():
        return False
    live, popular = (evaluation.intervals[name][HEADLINE] for name in (LIVE, "popular"))
    return live.low > popular.high


def _check_new_events(evaluation: Evaluation, gate: GateSettings) -> list[Check]:
    """Detect scrambled new events by lost personalisation lift, which a sale would preserve."""
    if not evaluation.lifts or min(lift.users for lift in evaluation.lifts) < gate.min_users:
        return []
    earlier, new = evaluation.lifts
    lower_bound = earlier.value - _t_quantile(earlier.users, gate) * earlier.error
    margin = _t_quantile(new.users, gate) * new.error
    finding = (
        f"a user's own list holds {new.value:.1%} more of their events than another user's does, "
        f"against {earlier.value:.1%} on the days before"
    )
    if (
        new.value > margin
        or lower_bound <= 0
        or new.value + margin >= _MIN_LIFT_RATIO * lower_bound
    ):
        return [Check(name=NEW_EVENTS, passed=True, finding=finding)]
    finding = f"The events since the live model's look scrambled: {finding}."
    return [Check(name=NEW_EVENTS, passed=False, finding=finding)]


def _gated_comparison(comparison: Comparison, gate: GateSettings) -> Comparison:
    """The comparison without surging items, if there is one with enough users."""
    steady = comparison.steady
    return steady if steady and steady.users >= gate.min_users else comparison


def _model_checks(today: Evaluation, record: Evaluation | None, gate: GateSettings) -> list[Check]:
    checks, main = [], _gated_comparison(today, gate)
    if main.users >= gate.min_users:
        if main.live:
            checks.append(_paired_test("against the live model", main, LIVE, gate))
        if main.best_baseline:
            checks.append(_paired_test(BASELINE, main, main.best_baseline, gate))
        other = today.other and _gated_comparison(today.other, gate)
        if other and other.live and other.users >= gate.min_users:
            checks.append(
                _paired_test(f"{other.question}, against the live model", other, LIVE, gate)
            )
        # Lower coverage fails only when NDCG has not improved.
        if main.live and main.differences[LIVE].value <= 0:
            checks.append(
                _floor_check("coverage", main.metrics[COVERAGE], main.live[COVERAGE], gate)
            )
    if record and today.index_recall is not None and record.index_recall is not None:
        checks.append(_floor_check("index recall", today.index_recall, record.index_recall, gate))
    return checks


def _live_is_better(today: Evaluation, record: Evaluation | None, gate: GateSettings) -> bool:
    """For a candidate below a baseline. With no shared holdout, stored metrics decide."""
    if today.live:
        return _gated_comparison(today, gate).differences[LIVE].high < 0
    stored = record and _gated_comparison(record, gate)
    if stored is None or stored.users < gate.min_users or not stored.best_baseline:
        return False
    return _paired_test(BASELINE, stored, stored.best_baseline, gate).passed


def _paired_test(name: str, comparison: Comparison, comparator: str, gate: GateSettings) -> Check:
    """A one-sided paired t-test of whether the model loses more than the tolerance.

    The wording follows the 95% interval that the report shows.
    """
    ours, theirs = comparison.metrics[HEADLINE], comparison.systems[comparator][HEADLINE]
    delta = comparison.differences[comparator]
    upper_bound = delta.value + _t_quantile(comparison.users, gate) * delta.error
    worse = upper_bound < -gate.tolerance * theirs
    if worse:
        relation = "clearly worse than"
    elif delta.high < 0:
        relation = "below, but within the gate's tolerance of,"
    else:
        relation = "clearly better than" if delta.low > 0 else "within noise of"
    whom = NAMES[comparator] if comparator == LIVE else f"the best baseline, {NAMES[comparator]}"
    finding = f"{relation} {whom} ({ours:.4f} against {theirs:.4f})"
    return Check(name=name, passed=not worse, finding=finding)


def _floor_check(name: str, ours: float, theirs: float, gate: GateSettings) -> Check:
    finding = f"{ours:.1%}, and the live model's is {theirs:.1%}"
    return Check(name=name, passed=ours >= gate.floor * theirs, finding=finding)


def _t_quantile(users: int, gate: GateSettings) -> float:
    return stdtrit(max(users - 1, 1), gate.confidence)


def _describe_pass(paired: list[Check]) -> str:
    return f"In NDCG@10, the model is {' and '.join(check.finding for check in paired)}."


def _describe_surge(items: list[str]) -> str:
    return f"These figures leave out what surged lately, as in a sale: {', '.join(items)}."


def _describe_failure(check: Check) -> str:
    question, against, _ = check.name.partition("against")
    if not against:
        return f"The model's {check.name} is {check.finding}."
    where = f"On the {question}in" if question else "In"
    return f"{where} NDCG@10, the model is {check.finding}."
