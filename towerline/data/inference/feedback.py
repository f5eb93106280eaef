"""Proposing `ignore` and `dislike`: the rows that show no interest, or the opposite."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import get_args

import numpy as np
import pandas as pd

from towerline.data.inference import labels, names, returns
from towerline.data.inference.ids import placeholder
from towerline.data.inference.log import SampledLog
from towerline.data.inference.ratings import is_rating, low_ratings
from towerline.data.inference.sample import holds_dates, numbers_in
from towerline.data.inference.scan import Survey
from towerline.data.inference.suggestions import Finding, as_numbers, numbers_of, one_of
from towerline.errors import TowerlineError

Rule = Callable[[str, SampledLog, Survey], list[Finding]]

_BESIDE = names.QUALIFIERS - names.vocabulary("play watch view") | names.PURCHASE
_BESIDE |= names.vocabulary("flag did at on date utc")
_CLICK = names.vocabulary("click clicked clk label interacted")
_THUMB = names.vocabulary("like liked thumb vote voted upvote upvoted recommend recommended")
_AGAINST = names.vocabulary("dislike disliked hate hated downvote downvoted returned refunded")
_AGAINST |= names.vocabulary("return refund")
_VOID = names.vocabulary("cancel cancelled canceled cancellation void voided skip skipped")
_VOID |= names.vocabulary("bot fraud fraudulent spam")
_STATUS = names.vocabulary("status state outcome result reaction feedback sentiment rating")
_STATUS |= _THUMB | _AGAINST
_OF_STATUS = _BESIDE | names.vocabulary("financial payment fulfillment fulfilment delivery review")
_MOST_LABELS = 30
# Where more than this comes back, the items are lent or hired.
_MOST_RETURNED = 0.6


def rules_for(log: SampledLog) -> dict[str, list[Rule]]:
    """The columns that may say what a row means, each with the rules that could read it."""
    kind = log.roles.get("event_type")
    free = [name for name in log.rows.columns if name not in log.roles.values()]
    free = list(filter(_can_be_named, free))
    signed = returns.return_column(log, free)
    rules: dict[str, list[Rule]] = {kind: [_event_types]} if kind else {}
    for name in free:
        tests: dict[Rule, bool] = {
            returns.negative_values: name == signed,
            low_ratings: is_rating(name, log),
            _unclicked: names.is_only(name, _CLICK, _BESIDE),
            _thumbs_down: names.is_only(name, _THUMB, _BESIDE | {"up"}),
            _marked: names.is_only(name, _AGAINST | _VOID, _BESIDE),
            _statuses: _holds_statuses(name, log),
        }
        if found := [rule for rule, applies in tests.items() if applies]:
            rules[name] = found
    return rules


def find_conditions(log: SampledLog, rules: dict[str, list[Rule]], survey: Survey) -> list[Finding]:
    """What the first rule that can read each column makes of it. Some rows are always left."""
    findings: list[Finding] = []
    for name, readers in rules.items():
        findings += next(filter(None, (rule(name, log, survey) for rule in readers)), [])
    findings = [_if_readable(finding, survey) for finding in findings]
    left = np.ones(len(survey.rows), bool)
    checked = []
    for finding in returns.leave_returns_to_their_sign(findings, survey.rows):
        if finding.verdict:
            met = finding.matches(survey.rows)
            if (left & ~met).any():
                left &= ~met
                finding = replace(finding, reason=f"{finding.reason} ({_share(met.mean())})")
            else:
                finding = Finding(finding.column, f"{finding.condition} would leave no rows")
        checked.append(finding)
    return checked + _nobody(log)


def _if_readable(finding: Finding, survey: Survey) -> Finding:
    """The finding, or a remark if its condition fails on the column, as `<0` does on `1,000`."""
    try:
        if finding.verdict:
            finding.matches(survey.rows)
    except TowerlineError as error:
        return Finding(finding.column, f"{finding.condition} cannot be proposed: {error}")
    return finding


def _share(share: float) -> str:
    return f"{share:.0%} of the rows" if share >= 0.01 else "under 1% of the rows"


def _can_be_named(name: str) -> bool:
    """Whether a condition can name the column, which an operator in its name prevents."""
    return not re.search(r"[<>=]|!$", name)


def _nobody(log: SampledLog) -> list[Finding]:
    findings = []
    for side in ("user", "item"):
        name = log.roles[side]
        mark = placeholder(log.rows[name])
        # Items are often numbered from 0 by falling popularity.
        if not mark or (side == "item" and mark.startswith("0")):
            continue
        if _can_be_named(name) and log.rows[name].nunique() > 1:
            reason = f"it stands for no {side} ({_share((log.rows[name] == mark).mean())})"
            findings.append(Finding(name, reason, "ignore", one_of([mark])))
    return findings


def _is_of_the_event(name: str, log: SampledLog) -> bool:
    """Whether the column is no fact about an item, or about a user who came more than once."""
    if (log.steadiness(name, "item") or 0) > 0.9:
        return False
    time = log.roles.get("timestamp")
    orders = names.mentions(name, _OF_STATUS - {"user", "is", "has", "at", "on", "date"})
    came_back = time and log.rows.groupby(log.roles["user"])[time].nunique().gt(1).sum() >= 20
    return orders or not came_back or (log.steadiness(name, "user") or 0) <= 0.9


def _by_label(name: str, values: list[str], reasons: dict[str, str]) -> list[Finding]:
    findings = []
    for verdict in get_args(labels.Verdict):
        if met := [v for v in values if labels.verdict(v) == verdict and "|" not in v]:
            findings.append(Finding(name, reasons[verdict], verdict, one_of(met)))
    return findings


def _routine_returns(name: str, survey: Survey, most: float) -> list[str]:
    """The labels of returns, if over `most` of the rows have one."""
    found = [value for value in survey.values(name) if re.search("(?i)return", value)]
    return found if survey.rows[name].dropna().isin(found).mean() > most else []


def _event_types(name: str, log: SampledLog, survey: Survey) -> list[Finding]:
    if not _can_be_named(name):
        return []
    has_item = log.rows[log.roles["item"]].notna().groupby(log.rows[name]).mean()
    itemless = [kind for kind in has_item.index[has_item == 0] if "|" not in kind]
    # An impression that a flag calls clicked is a click.
    clicked = {
        kind
        for flag in survey.rows.columns
        if names.is_only(flag, _CLICK, _BESIDE)
        for kind in survey.rows[name][numbers_of(survey.rows[flag]) > 0].unique()
    }
    kinds = [kind for kind in survey.values(name) if kind not in itemless]
    kinds = [kind for kind in kinds if kind not in clicked or labels.verdict(kind) == "dislike"]
    reasons = {"ignore": "no sign of interest", "dislike": "these speak against the item"}
    # Each loan has two rows, one of them its return.
    loans = _routine_returns(name, survey, _MOST_RETURNED / (1 + _MOST_RETURNED))
    findings = _by_label(name, [kind for kind in kinds if kind not in loans], reasons)
    if loans:
        findings.append(Finding(name, "most items come back, as loans do", "ignore", one_of(loans)))
    if survey.rows[name].isna().any():
        findings.append(Finding(name, "these have no type to weigh", "ignore", one_of(['""'])))
    if itemless:
        findings.append(Finding(name, "these never have an item", "ignore", one_of(itemless)))
    return findings


def _holds_statuses(name: str, log: SampledLog) -> bool:
    values = log.rows[name].dropna().unique()
    if len(values) > _MOST_LABELS or len(numbers_in(log.rows[name])):
        return False
    if names.is_only(name, _STATUS, _OF_STATUS):
        return True
    # Under another name, it takes words of both kinds, such as "delivered" and "returned".
    known = sum(bool(labels.verdict(value)) or labels.shows_interest(value) for value in values)
    both = any(map(labels.verdict, values)) and any(map(labels.shows_interest, values))
    other = names.mentions(name, names.SETTING | names.USER | {"page", "referrer", "previous"})
    return both and known > len(values) / 2 and not other


def _statuses(name: str, log: SampledLog, survey: Survey) -> list[Finding]:
    if len(survey.values(name)) > 2 * _MOST_LABELS or not _is_of_the_event(name, log):
        return []
    if names.mentions(name, _AGAINST):
        # A refund that failed is no order that failed.
        values = [value for value in survey.values(name) if labels.verdict(value) == "dislike"]
    else:
        values = survey.values(name)
    loans = _routine_returns(name, survey, _MOST_RETURNED)
    values = [value for value in values if value not in loans]
    reasons = {"ignore": "these did not go through", "dislike": "these speak against the item"}
    return _by_label(name, values, reasons)


def _switch(name: str, log: SampledLog, survey: Survey) -> tuple[list[str], list[str]]:
    """How a flag of the event is written when off, and when on. Nothing if it is no such flag."""
    numbers = as_numbers(survey.values(name))
    if not numbers.isin([-1, 0, 1]).all() or not _is_of_the_event(name, log):
        return [], []
    off = numbers.index[(numbers == numbers.min()) & (numbers < 1)]
    return list(off), list(numbers.index[numbers == 1])


def _unclicked(name: str, log: SampledLog, survey: Survey) -> list[Finding]:
    levels, clicks = as_numbers(survey.values(name)), numbers_of(survey.rows[name])
    off = list(levels.index[levels <= 0])
    # A label with more than two values is a class or a grade; clicks may be counted.
    flag = levels.nunique() == 2 and levels.max() == 1
    counted = not names.mentions(name, frozenset({"label"})) and levels.min() == 0 < levels.max()
    if not off or levels.isna().any() or not (flag or counted) or not _is_of_the_event(name, log):
        return []
    if kind := log.roles.get("event_type"):
        most = clicks.groupby(survey.rows[kind]).max()
        if unflagged := [k for k in most.index[most <= 0] if labels.usual_weight(k) > 1]:
            return [Finding(name, f"rows without a click count, as no '{unflagged[0]}' has one")]
    return [Finding(name, "shown, and not clicked", "ignore", one_of(off))]


def _thumbs_down(name: str, log: SampledLog, survey: Survey) -> list[Finding]:
    off, on = _switch(name, log, survey)
    if not off or not on:
        return []
    numbers = numbers_of(survey.rows[name])
    # Where a like is a button, most rows lack it and are no worse for that.
    if numbers.min() == 0 and (numbers == 0).mean() > 0.6:
        return [Finding(name, "most rows have no like, so that is not read as a dislike")]
    return [Finding(name, "a thumb down", "dislike", one_of(off))]


def _marked(name: str, log: SampledLog, survey: Survey) -> list[Finding]:
    """A flag such as `is_returned`, or a time such as `cancelled_at` that most rows lack."""
    verdict: labels.Verdict = "dislike" if names.mentions(name, _AGAINST) else "ignore"
    word = next(word for word in names.words(name) if word in _AGAINST | _VOID)
    reason = f"the row is marked '{word}'"
    dates = pd.Series(survey.values(name), name=name, dtype="str")
    if holds_dates(dates) or numbers_in(dates).min() > 1e9:
        filled = survey.rows[name].isin(dates) | holds_dates(dates) & survey.rows[name].notna()
        # The `return_date` of a loan or a flight is the rule, not the exception.
        if filled.mean() > 0.5 or not _is_of_the_event(name, log):
            return []
        marks = [value for value in survey.written[name] if value not in dates.array]
        return [Finding(name, reason, verdict, "!" + one_of(['""', *marks]))]
    _, on = _switch(name, log, survey)
    if not on or (
        verdict == "dislike" and (numbers_of(survey.rows[name]) == 1).mean() > _MOST_RETURNED
    ):
        return []
    return [Finding(name, reason, verdict, one_of(on))]
