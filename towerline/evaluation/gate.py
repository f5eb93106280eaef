"""The decision whether a new model goes live."""

from scipy.special import stdtrit

from towerline.config import Settings
from towerline.config.evaluation import GateSettings
from towerline.evaluation.record import Check, Verdict
from towerline.evaluation.results import COVERAGE, HEADLINE, LIVE, NAMES, Evaluation


def decide(evaluation: Evaluation, live_record: Evaluation | None, settings: Settings) -> Verdict:
    """Judge `evaluation`. `live_record` is what was stored with the live version, if there is one.

    The record only catches collapses. Whether the model is worse than the live one is decided
    from figures that were both measured afresh, in `evaluation`.
    """
    gate = settings.gate
    users = Check(
        name="test users",
        passed=evaluation.users >= gate.min_users,
        finding=f"{evaluation.users:,}, where gate.min_users is {gate.min_users:,}",
    )
    rivals = (LIVE, evaluation.best_baseline) if users.passed else ()
    paired = [_paired(evaluation, r, gate) for r in rivals if r in evaluation.differences]
    floors = _floors(evaluation, live_record, settings) if live_record else []
    checks = [users, *paired, *floors]

    if all(check.passed for check in checks):
        return Verdict(promote=True, status="passed", reason=_standing(paired), checks=checks)
    reason = _faults(users, paired, floors, gate)
    if live_record is None:
        return Verdict(
            promote=True,
            status="below baseline" if users.passed else "unevaluated",
            reason=f"{reason} There was no live model to keep.",
            checks=checks,
        )
    if not gate.enabled:
        reason += " It was let through because gate.enabled is false."
        return Verdict(promote=True, status="overridden", reason=reason, checks=checks)
    if settings.seen is None and evaluation.seen != live_record.seen:
        reason += (
            f" The share of repeats also changed the seen rule from {live_record.seen} to "
            f"{evaluation.seen}; if that is right, set seen={evaluation.seen}."
        )
    return Verdict(promote=False, status="refused", reason=reason, checks=checks)


def _paired(evaluation: Evaluation, rival: str, gate: GateSettings) -> Check:
    """A one-sided paired t-test of whether the model loses more than the tolerance."""
    ours, theirs = evaluation.metrics[HEADLINE], evaluation.systems[rival][HEADLINE]
    difference = evaluation.differences[rival]
    margin = stdtrit(evaluation.users - 1, gate.confidence) * difference.error
    worse = difference.value + margin < -gate.tolerance * theirs
    if worse:
        relation = "clearly worse than"
    elif difference.value - margin > 0:
        relation = "clearly better than"
    else:
        relation = "not clearly different from" if difference.value >= 0 else "not clearly below"
    name = NAMES[rival] if rival == LIVE else f"the best baseline, {NAMES[rival]}"
    finding = f"{relation} {name} ({ours:.4f} against {theirs:.4f})"
    return Check(name="paired test", passed=not worse, finding=finding)


def _floors(today: Evaluation, record: Evaluation, settings: Settings) -> list[Check]:
    gate = settings.gate
    pairs = [
        ("input events", today.input_events, record.input_events, ","),
        ("index recall", today.index_recall, record.index_recall, ".3f"),
    ]
    judged = min(today.users, record.users) >= gate.min_users
    if judged and not _new_task(today, record, settings):
        figures = [
            ("NDCG@10", HEADLINE, ".4f"),
            ("recall@10", "recall@10", ".4f"),
            ("coverage", COVERAGE, ".2%"),
        ]
        pairs += [(name, today.metrics[m], record.metrics[m], form) for name, m, form in figures]
    return [
        Check(
            name=name, passed=now >= gate.floor * then, finding=f"{now:{form}} (was {then:{form}})"
        )
        for name, now, then, form in pairs
        if now is not None and then is not None
    ]


def _new_task(today: Evaluation, record: Evaluation, settings: Settings) -> bool:
    """Whether the user asked another question, whose figures the record cannot speak for.

    A seen rule that the data changed by itself is no excuse: a scrambled export does just that.
    """
    new_split = today.split.get("method") != record.split.get("method")
    return new_split or settings.seen not in (None, record.seen)


def _standing(paired: list[Check]) -> str:
    return f"In NDCG@10, the model is {' and '.join(check.finding for check in paired)}."


def _faults(users: Check, paired: list[Check], floors: list[Check], gate: GateSettings) -> str:
    sentences = []
    if not users.passed:
        sentences.append(f"There is too little data to judge. Test users: {users.finding}.")
    if lost := [check for check in paired if not check.passed]:
        sentences.append(_standing(lost))
    if fallen := ", ".join(f"{check.name} {check.finding}" for check in floors if not check.passed):
        sentences.append(f"Under {gate.floor:.0%} of the live model's record: {fallen}.")
    return " ".join(sentences)
