"""Detecting returns recorded as negative quantities or amounts."""

from dataclasses import replace

import pandas as pd

from towerline.conditions import Condition
from towerline.data.inference import names
from towerline.data.inference.log import SampledLog
from towerline.data.inference.sample import numbers_in
from towerline.data.inference.scan import ColumnScan
from towerline.data.inference.suggestions import Suggestion, as_numbers, numbers_of, one_of

_NEGATIVE = "<0"
_QUALIFIERS = names.QUALIFIERS | names.PURCHASE | names.keywords("net gross ordered sold purchased")


def return_column(log: SampledLog, free: list[str]) -> str | None:
    """The column whose sign marks a return. A quantity is preferred to an amount."""
    named = (name for name in free if names.is_only(name, names.QUANTITY, _QUALIFIERS))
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
    """Whether negative amounts are refunds: unlike discounts, their items also have sales."""
    if not names.is_only(name, names.AMOUNT, _QUALIFIERS | {"unit", "value"}):
        return False
    amounts, items = numbers_of(log.rows[name]), log.rows[log.roles["item"]]
    return items[amounts < 0].isin(items[amounts > 0]).mean() > 0.5


def negative_values(name: str, log: SampledLog, scan: ColumnScan) -> list[Suggestion]:
    if not (as_numbers(scan.values(name)) < 0).any():
        return []
    numbers = numbers_of(scan.rows[name])
    if (numbers < 0).sum() > (numbers > 0).sum():
        return [Suggestion(name, "most values are negative, so they are not read as returns")]
    return [Suggestion(name, "a negative value is a return", "dislike", _NEGATIVE)]


def drop_redundant_return_conditions(
    suggestions: list[Suggestion], rows: pd.DataFrame
) -> list[Suggestion]:
    """Drop conditions that match the same rows as the negative values, such as `type=cancel`.

    As `ignore` they would hide the returns, and as `dislike` they would make partial returns full.
    """
    sign = next((f for f in suggestions if f.schema_key and f.test == _NEGATIVE), None)
    if sign is None:
        return suggestions
    returned = numbers_of(rows[sign.column]).to_numpy() < 0

    def repeats(suggestion: Suggestion) -> bool:
        met = suggestion.matches(rows)
        return bool(met.any()) and returned[met].mean() > 0.9

    kept = []
    for suggestion in suggestions:
        if suggestion is sign or not suggestion.schema_key:
            kept.append(suggestion)
            continue
        condition = Condition.parse(suggestion.condition)
        choices = condition.choices if condition.operator == "=" else []
        same = [choice for choice in choices if repeats(replace(suggestion, test=one_of([choice])))]
        if others := [choice for choice in choices if choice not in same]:
            kept.append(replace(suggestion, test=one_of(others)))
        if same or (not choices and repeats(suggestion)):
            test = one_of(same) if same else suggestion.test
            reason = f"{suggestion.column}{test} marks the returns that {sign.condition} finds"
            kept.append(Suggestion(suggestion.column, reason, None, test))
        elif not choices:
            kept.append(suggestion)
    return kept
