"""Negative quantities and amounts, which are returns."""

from dataclasses import replace

import pandas as pd

from towerline.conditions import Condition
from towerline.data.inference import names
from towerline.data.inference.log import SampledLog
from towerline.data.inference.sample import numbers_in
from towerline.data.inference.scan import Survey
from towerline.data.inference.suggestions import Finding, as_numbers, numbers_of, one_of

_NEGATIVE = "<0"
_BESIDE = names.QUALIFIERS | names.PURCHASE | names.vocabulary("net gross ordered sold purchased")


def return_column(log: SampledLog, free: list[str]) -> str | None:
    """The one column whose sign would mark a return. A quantity beats an amount."""
    named = (name for name in free if names.is_only(name, names.QUANTITY, _BESIDE))
    mirrored = (name for name in free if _mirrors_purchases(name, log))
    paid = (name for name in free if _is_refunded_amount(name, log))
    numeric = (name for name in named if len(numbers_in(log.rows[name])))
    return next(numeric, None) or next(mirrored, None) or next(paid, None)


def _mirrors_purchases(name: str, log: SampledLog) -> bool:
    """Whether negative values undo positive ones of the same user and item, whatever the name."""
    if not log.rows[name].astype("str").str.startswith("-").any():
        return False
    pair = [log.roles["user"], log.roles["item"]]
    rows = log.rows[pair].assign(**{name: numbers_of(log.rows[name])}).dropna()
    bought = rows[rows[name] > 0].drop_duplicates()
    back = rows[rows[name] < 0].merge(bought[pair].drop_duplicates())
    # A lone -1 usually stands for "none".
    if len(back) < 10 or back[name].nunique() < 3:
        return False
    undone, by_chance = (
        len(back.assign(**{name: -sizes.to_numpy()}).merge(bought)) / len(back)
        for sizes in (back[name], back[name].sample(frac=1, random_state=0))
    )
    return undone > 0.2 and undone > by_chance + 0.15 and undone > 1.5 * by_chance


def _is_refunded_amount(name: str, log: SampledLog) -> bool:
    """Unlike discounts and fees, refunds are for items that others pay for."""
    if not names.is_only(name, names.AMOUNT, _BESIDE | {"unit", "value"}):
        return False
    amounts, items = numbers_of(log.rows[name]), log.rows[log.roles["item"]]
    return items[amounts < 0].isin(items[amounts > 0]).mean() > 0.5


def negative_values(name: str, log: SampledLog, survey: Survey) -> list[Finding]:
    if not (as_numbers(survey.values(name)) < 0).any():
        return []
    numbers = numbers_of(survey.rows[name])
    if (numbers < 0).sum() > (numbers > 0).sum():
        return [Finding(name, "most values are negative, so they are not read as returns")]
    return [Finding(name, "a negative value is a return", "dislike", _NEGATIVE)]


def leave_returns_to_their_sign(findings: list[Finding], rows: pd.DataFrame) -> list[Finding]:
    """Withdraw conditions that only mark the returns again, as an event type `cancel` may.

    As `ignore` they would hide the returns, and as `dislike` they would make a partial one full.
    """
    sign = next((f for f in findings if f.verdict and f.test == _NEGATIVE), None)
    if sign is None:
        return findings
    returned = numbers_of(rows[sign.column]).to_numpy() < 0

    def repeats(finding: Finding) -> bool:
        met = finding.matches(rows)
        return bool(met.any()) and returned[met].mean() > 0.9

    kept = []
    for finding in findings:
        if finding is sign or not finding.verdict:
            kept.append(finding)
            continue
        condition = Condition.parse(finding.condition)
        choices = condition.choices if condition.operator == "=" else []
        same = [choice for choice in choices if repeats(replace(finding, test=one_of([choice])))]
        if others := [choice for choice in choices if choice not in same]:
            kept.append(replace(finding, test=one_of(others)))
        if same or (not choices and repeats(finding)):
            test = one_of(same) if same else finding.test
            reason = f"{finding.column}{test} marks the returns that {sign.condition} finds"
            kept.append(Finding(finding.column, reason, None, test))
        elif not choices:
            kept.append(finding)
    return kept
