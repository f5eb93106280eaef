"""The decision whether a new model goes live."""

from collections.abc import Sequence

from scipy.special import stdtrit

from towerline.config import Settings
from towerline.config.evaluation import GateSettings
from towerline.evaluation.data_checks import UNCHANGED
from towerline.evaluation.results import COVERAGE, HEADLINE, LIVE, NAMES, Comparison, Evaluation
from towerline.evaluation.verdict import Check, Verdict

NEW_EVENTS, BASELINE = "new events", "against the best baseline"
# New events are noise where they keep under this share of the earlier ones' personal lift.
_LEAST_LIFT = 0.25
_MODEL_REMEDY = (
    "If settings or code changed, undo that. Otherwise nothing needs doing: the next run is judged "
    "afresh, against a live model that is a run older."
)
_DATA_REMEDY = "Give it more events, or lower gate.min_users."


def decide(
    evaluation: Evaluation,
    live_record: Evaluation | None,
    settings: Settings,
    export: Sequence[Check] = (),
    live_version: str | None = None,
) -> Verdict:
    """Judge `evaluation`, with the checks of its `export` against the live version's.

    `live_record` is what was stored with the live version, if there is one. Its figures are of
    another test, so they only tell whether that version ever proved itself.
    """
    gate = settings.gate
    users = Check(
        name="test users",
        passed=evaluation.users >= gate.min_users,
        finding=f"{evaluation.users:,}, where gate.min_users is {gate.min_users:,}",
    )
    data = [*_export_checks(evaluation, live_record, export, gate), *_new_events(evaluation, gate)]
    if live_version and gate.accept_changes_since == live_version:
        data = []
    model = _model_checks(evaluation, live_record, gate)
    checks = [*data, users, *model]

    def verdict(status: str, *sentences: str, remedy: str = "") -> Verdict:
        found = {"status": status, "reason": " ".join(sentences), "remedy": remedy}
        return Verdict.model_validate(found | {"promote": status != "refused", "checks": checks})

    def refused(reason: str, remedy: str) -> Verdict:
        if gate.enabled:
            return verdict("refused", reason, remedy=remedy)
        return verdict("overridden", reason, "It was let through because gate.enabled is false.")

    failed = [check for check in model if not check.passed]
    no_live = ["There was no live model to keep."] if live_record is None else []
    if faults := [check.finding for check in data if not check.passed]:
        return refused(" ".join(faults), _export_remedy(live_version))
    if not users.passed:
        too_few = f"There is too little data to judge. Test users: {users.finding}."
        if live_record and live_record.users >= gate.min_users:
            return refused(too_few, _DATA_REMEDY)
        return verdict(
            "unevaluated", too_few, *no_live or ["The live model was not judged either."]
        )
    surge = [_surge(evaluation.surging)] if _judged(evaluation, gate) is not evaluation else []
    if not failed:
        paired = [check for check in model if check.name.startswith("against")]
        return verdict("passed", _standing(paired), *surge)
    reason = " ".join([*map(_fault, failed), *surge])
    # A baseline cannot go live. Refusing helps only if the model that stays is the better one.
    if [check.name for check in failed] == [BASELINE] and not _live_is_better(
        evaluation, live_record, gate
    ):
        return verdict("below baseline", reason, *no_live or ["The live model does no better."])
    return refused(reason, _MODEL_REMEDY)


def _export_remedy(live_version: str | None) -> str:
    return (
        "Mend the export, and the next run goes live by itself. If the change is meant, run with "
        f"--set gate.accept_changes_since={live_version}: the model is still judged, and the "
        "setting lapses once another version is live. Another data set needs a root of its own."
    )


def _export_checks(
    today: Evaluation, record: Evaluation | None, export: Sequence[Check], gate: GateSettings
) -> list[Check]:
    """A changed past is no fault where the evidence says that today's is the sound one."""
    live_was_noise = record is not None and not _beats_popularity(record, gate)
    # Without times, a window that moved on looks the same, but the live model still fits it.
    moved_on = today.split.get("method") != "time" and _live_beats_popularity(today)
    excused = _beats_popularity(today, gate) and (live_was_noise or moved_on)
    return [check for check in export if not (excused and check.name == UNCHANGED)]


def _beats_popularity(evaluation: Evaluation, gate: GateSettings) -> bool:
    found = _judged(evaluation, gate)
    leads = [lead for name, lead in found.differences.items() if name in ("popular", "recent")]
    margin = _quantile(found.users, gate)
    return bool(leads) and all(lead.value > margin * lead.error for lead in leads)


def _live_beats_popularity(evaluation: Evaluation) -> bool:
    if not {LIVE, "popular"} <= evaluation.intervals.keys():
        return False
    live, popular = (evaluation.intervals[name][HEADLINE] for name in (LIVE, "popular"))
    return live.low > popular.high


def _new_events(evaluation: Evaluation, gate: GateSettings) -> list[Check]:
    """Noise in the days that only today's export has. After a sale, people keep their tastes."""
    if not evaluation.lifts or min(lift.users for lift in evaluation.lifts) < gate.min_users:
        return []
    earlier, new = evaluation.lifts
    least = earlier.value - _quantile(earlier.users, gate) * earlier.error
    margin = _quantile(new.users, gate) * new.error
    finding = (
        f"a user's own list holds {new.value:.1%} more of their events than another user's does, "
        f"against {earlier.value:.1%} on the days before"
    )
    if new.value > margin or least <= 0 or new.value + margin >= _LEAST_LIFT * least:
        return [Check(name=NEW_EVENTS, passed=True, finding=finding)]
    finding = f"The events since the live model's look scrambled: {finding}."
    return [Check(name=NEW_EVENTS, passed=False, finding=finding)]


def _judged(found: Comparison, gate: GateSettings) -> Comparison:
    return found.steady if found.steady and found.steady.users >= gate.min_users else found


def _model_checks(today: Evaluation, record: Evaluation | None, gate: GateSettings) -> list[Check]:
    checks, main = [], _judged(today, gate)
    if main.users >= gate.min_users:
        if main.live:
            checks.append(_paired("against the live model", main, LIVE, gate))
        if main.best_baseline:
            checks.append(_paired(BASELINE, main, main.best_baseline, gate))
        other = today.other and _judged(today.other, gate)
        if other and other.live and other.users >= gate.min_users:
            checks.append(_paired(f"{other.question}, against the live model", other, LIVE, gate))
        # Narrow lists are a fault only where they gain nothing.
        if main.live and main.differences[LIVE].value <= 0:
            checks.append(_floor("coverage", main.metrics[COVERAGE], main.live[COVERAGE], gate))
    if record and today.index_recall is not None and record.index_recall is not None:
        checks.append(_floor("index recall", today.index_recall, record.index_recall, gate))
    return checks


def _live_is_better(today: Evaluation, record: Evaluation | None, gate: GateSettings) -> bool:
    """Of a model that is under a baseline. With no common test, the live one's record counts."""
    if today.live:
        return _judged(today, gate).differences[LIVE].high < 0
    stored = record and _judged(record, gate)
    if stored is None or stored.users < gate.min_users or not stored.best_baseline:
        return False
    return _paired(BASELINE, stored, stored.best_baseline, gate).passed


def _paired(name: str, found: Comparison, rival: str, gate: GateSettings) -> Check:
    """A one-sided paired t-test of whether the model loses more than the tolerance.

    The wording follows the 95% interval that the report shows.
    """
    ours, theirs = found.metrics[HEADLINE], found.systems[rival][HEADLINE]
    lead = found.differences[rival]
    worse = lead.value + _quantile(found.users, gate) * lead.error < -gate.tolerance * theirs
    if worse:
        relation = "clearly worse than"
    elif lead.high < 0:
        relation = "below, but within the gate's tolerance of,"
    else:
        relation = "clearly better than" if lead.low > 0 else "within noise of"
    whom = NAMES[rival] if rival == LIVE else f"the best baseline, {NAMES[rival]}"
    finding = f"{relation} {whom} ({ours:.4f} against {theirs:.4f})"
    return Check(name=name, passed=not worse, finding=finding)


def _floor(name: str, ours: float, theirs: float, gate: GateSettings) -> Check:
    finding = f"{ours:.1%}, and the live model's is {theirs:.1%}"
    return Check(name=name, passed=ours >= gate.floor * theirs, finding=finding)


def _quantile(users: int, gate: GateSettings) -> float:
    return stdtrit(max(users - 1, 1), gate.confidence)


def _standing(paired: list[Check]) -> str:
    return f"In NDCG@10, the model is {' and '.join(check.finding for check in paired)}."


def _surge(items: list[str]) -> str:
    return f"These figures leave out what surged lately, as in a sale: {', '.join(items)}."


def _fault(check: Check) -> str:
    question, against, _ = check.name.partition("against")
    if not against:
        return f"The model's {check.name} is {check.finding}."
    where = f"On the {question}in" if question else "In"
    return f"{where} NDCG@10, the model is {check.finding}."
