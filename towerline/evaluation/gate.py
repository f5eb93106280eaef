"""The decision whether a new model goes live."""

from collections.abc import Iterator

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
    enough = _enough_users(evaluation, gate)
    checks = [enough]
    if enough.passed:
        rivals = [name for name in (LIVE, evaluation.best_baseline) if name in evaluation.systems]
        checks += [_not_worse(evaluation, rival, gate) for rival in rivals if rival]
    if live_record is not None:
        checks += _no_collapse(evaluation, live_record, gate)

    faults = " ".join(check.finding for check in checks if not check.passed)
    if not faults:
        reason = " ".join(check.finding for check in checks if check.name.startswith("against"))
        return Verdict(promote=True, status="passed", reason=reason, checks=checks)
    if live_record is None:
        return Verdict(
            promote=True,
            status="below baseline" if enough.passed else "unevaluated",
            reason=f"{faults} It goes live because there is no other model.",
            checks=checks,
        )
    if not gate.enabled:
        reason = f"{faults} It goes live because gate.enabled is false."
        return Verdict(promote=True, status="overridden", reason=reason, checks=checks)
    return Verdict(promote=False, status="refused", reason=faults, checks=checks)


def _enough_users(evaluation: Evaluation, gate: GateSettings) -> Check:
    passed = evaluation.users >= gate.min_users
    finding = f"{evaluation.users:,} test users, where gate.min_users asks for {gate.min_users:,}."
    if not passed:
        finding = f"There is too little data to judge: {finding}"
    return Check(name="test users", passed=passed, finding=finding)


def _not_worse(evaluation: Evaluation, rival: str, gate: GateSettings) -> Check:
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
    return Check(
        name=f"against {NAMES[rival]}",
        passed=not worse,
        finding=f"NDCG@10 of {ours:.4f} is {relation} {name} ({theirs:.4f}).",
    )


def _no_collapse(today: Evaluation, record: Evaluation, gate: GateSettings) -> Iterator[Check]:
    pairs = [
        ("input volume", today.input_events, record.input_events, "{:,} events"),
        ("index recall", today.index_recall, record.index_recall, "{:.3f}"),
    ]
    # A handful of users give noise, and another split or seen rule asks another question.
    if min(today.users, record.users) >= gate.min_users and _task(today) == _task(record):
        pairs += [
            (name, today.metrics[key], record.metrics[key], form)
            for name, key, form in [
                ("NDCG@10", HEADLINE, "{:.4f}"),
                ("recall@10", "recall@10", "{:.4f}"),
                ("coverage", COVERAGE, "{:.1%}"),
            ]
        ]
    for name, now, then, form in pairs:
        if now is None or then is None:
            continue
        passed = now >= gate.floor * then
        relation = "against" if passed else f"under {gate.floor:.0%} of"
        yield Check(
            name=name,
            passed=passed,
            finding=f"{name[0].upper()}{name[1:]} is {form.format(now)}, {relation} "
            f"the {form.format(then)} on the live model's record.",
        )


def _task(evaluation: Evaluation) -> tuple[str, str | None]:
    return evaluation.seen, evaluation.split.get("method")
