"""Inferring the schema's `ignore` and `dislike` conditions."""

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
from towerline.data.inference.scan import ColumnScan
from towerline.data.inference.suggestions import Suggestion, as_numbers, numbers_of, one_of
from towerline.errors import TowerlineError

Rule = Callable[[str, SampledLog, ColumnScan], list[Suggestion]]

_QUALIFIERS = names.QUALIFIERS - names.keywords("play watch view") | names.PURCHASE
_QUALIFIERS |= names.keywords("flag did at on date utc")
_CLICK = names.keywords("click clicked clk label interacted")
_THUMB = names.keywords("like liked thumb vote voted upvote upvoted recommend recommended")
_NEGATIVE = names.keywords("dislike disliked hate hated downvote downvoted returned refunded")
_NEGATIVE |= names.keywords("return refund")
_VOID = names.keywords("cancel cancelled canceled cancellation void voided skip skipped")
_VOID |= names.keywords("bot fraud fraudulent spam")
_STATUS = names.keywords("status state outcome result reaction feedback sentiment rating")
_STATUS |= _THUMB | _NEGATIVE
_OF_STATUS = _QUALIFIERS | names.keywords(
    "financial payment fulfillment fulfilment delivery review"
)
_MOST_LABELS = 30
# Above this return rate, the items are assumed to be loans or rentals.
_MOST_RETURNED = 0.6


def rules_for(log: SampledLog) -> dict[str, list[Rule]]:
    """The columns that may hold feedback, each with the rules that apply to it."""
    kind = log.roles.get("event_type")
    free = [name for name in log.rows.columns if name not in log.roles.values()]
    free = list(filter(_can_be_named, free))
    signed = returns.return_column(log, free)
    rules: dict[str, list[Rule]] = {kind: [_event_types]} if kind else {}
    for name in free:
        tests: dict[Rule, bool] = {
            returns.negative_values: name == signed,
            low_ratings: is_rating(name, log),
            _unclicked: names.is_only(name, _CLICK, _QUALIFIERS),
            _thumbs_down: names.is_only(name, _THUMB, _QUALIFIERS | {"up"}),
            _marked: names.is_only(name, _NEGATIVE | _VOID, _QUALIFIERS),
            _statuses: _holds_statuses(name, log),
        }
        if found := [rule for rule, applies in tests.items() if applies]:
            rules[name] = found
    return rules


def suggest_conditions(
    log: SampledLog, rules: dict[str, list[Rule]], scan: ColumnScan
) -> list[Suggestion]:
    """For each column, the suggestions of its first rule that has any. Some rows must remain."""
    suggestions: list[Suggestion] = []
    for name, readers in rules.items():
        suggestions += next(filter(None, (rule(name, log, scan) for rule in readers)), [])
    suggestions = [_validated(suggestion, scan) for suggestion in suggestions]
    left = np.ones(len(scan.rows), bool)
    checked = []
    for suggestion in returns.drop_redundant_return_conditions(suggestions, scan.rows):
        if suggestion.schema_key:
            met = suggestion.matches(scan.rows)
            if (left & ~met).any():
                left &= ~met
                suggestion = replace(
                    suggestion, reason=f"{suggestion.reason} ({_share(met.mean())})"
                )
            else:
                suggestion = Suggestion(
                    suggestion.column, f"{suggestion.condition} would leave no rows"
                )
        checked.append(suggestion)
    return checked + _placeholder_ids(log)


def _validated(suggestion: Suggestion, scan: ColumnScan) -> Suggestion:
    """The suggestion, or a note if its condition cannot be evaluated, as `<0` on `1,000`."""
    try:
        if suggestion.schema_key:
            suggestion.matches(scan.rows)
    except TowerlineError as error:
        return Suggestion(suggestion.column, f"{suggestion.condition} cannot be proposed: {error}")
    return suggestion


def _share(share: float) -> str:
    return f"{share:.0%} of the rows" if share >= 0.01 else "under 1% of the rows"


def _can_be_named(name: str) -> bool:
    """Whether a condition can refer to the column: its name must contain no operator."""
    return not re.search(r"[<>=]|!$", name)


def _placeholder_ids(log: SampledLog) -> list[Suggestion]:
    suggestions = []
    for side in ("user", "item"):
        name = log.roles[side]
        mark = placeholder(log.rows[name])
        # Items are often numbered from 0 by falling popularity.
        if not mark or (side == "item" and mark.startswith("0")):
            continue
        if _can_be_named(name) and log.rows[name].nunique() > 1:
            reason = f"it stands for no {side} ({_share((log.rows[name] == mark).mean())})"
            suggestions.append(Suggestion(name, reason, "ignore", one_of([mark])))
    return suggestions


def _is_event_level(name: str, log: SampledLog) -> bool:
    """Whether the column varies by event, and is not an attribute of the item or the user."""
    if (log.constancy(name, "item") or 0) > 0.9:
        return False
    time = log.roles.get("timestamp")
    orders = names.mentions(name, _OF_STATUS - {"user", "is", "has", "at", "on", "date"})
    came_back = time and log.rows.groupby(log.roles["user"])[time].nunique().gt(1).sum() >= 20
    return orders or not came_back or (log.constancy(name, "user") or 0) <= 0.9


def _by_label(name: str, values: list[str], reasons: dict[str, str]) -> list[Suggestion]:
    suggestions = []
    for schema_key in get_args(labels.ConditionKey):
        if met := [v for v in values if labels.schema_key(v) == schema_key and "|" not in v]:
            suggestions.append(Suggestion(name, reasons[schema_key], schema_key, one_of(met)))
    return suggestions


def _loan_returns(name: str, scan: ColumnScan, most: float) -> list[str]:
    """The labels of returns, if over `most` of the rows have one."""
    found = [value for value in scan.values(name) if re.search("(?i)return", value)]
    return found if scan.rows[name].dropna().isin(found).mean() > most else []


def _event_types(name: str, log: SampledLog, scan: ColumnScan) -> list[Suggestion]:
    if not _can_be_named(name):
        return []
    has_item = log.rows[log.roles["item"]].notna().groupby(log.rows[name]).mean()
    itemless = [kind for kind in has_item.index[has_item == 0] if "|" not in kind]
    # An event type with clicked rows is not ignored, even if it is named `impression`.
    clicked = {
        kind
        for flag in scan.rows.columns
        if names.is_only(flag, _CLICK, _QUALIFIERS)
        for kind in scan.rows[name][numbers_of(scan.rows[flag]) > 0].unique()
    }
    kinds = [kind for kind in scan.values(name) if kind not in itemless]
    kinds = [kind for kind in kinds if kind not in clicked or labels.schema_key(kind) == "dislike"]
    reasons = {"ignore": "no sign of interest", "dislike": "these speak against the item"}
    # Each loan has two rows, one of them its return.
    loans = _loan_returns(name, scan, _MOST_RETURNED / (1 + _MOST_RETURNED))
    suggestions = _by_label(name, [kind for kind in kinds if kind not in loans], reasons)
    if loans:
        suggestions.append(
            Suggestion(name, "most items come back, as loans do", "ignore", one_of(loans))
        )
    if scan.rows[name].isna().any():
        suggestions.append(
            Suggestion(name, "these have no type to weigh", "ignore", one_of(['""']))
        )
    if itemless:
        suggestions.append(Suggestion(name, "these never have an item", "ignore", one_of(itemless)))
    return suggestions


def _holds_statuses(name: str, log: SampledLog) -> bool:
    values = log.rows[name].dropna().unique()
    if len(values) > _MOST_LABELS or len(numbers_in(log.rows[name])):
        return False
    if names.is_only(name, _STATUS, _OF_STATUS):
        return True
    # Other names need both positive and negative values, such as delivered and returned.
    known = sum(bool(labels.schema_key(value)) or labels.shows_interest(value) for value in values)
    both = any(map(labels.schema_key, values)) and any(map(labels.shows_interest, values))
    other = names.mentions(name, names.SETTING | names.USER | {"page", "referrer", "previous"})
    return both and known > len(values) / 2 and not other


def _statuses(name: str, log: SampledLog, scan: ColumnScan) -> list[Suggestion]:
    if len(scan.values(name)) > 2 * _MOST_LABELS or not _is_event_level(name, log):
        return []
    if names.mentions(name, _NEGATIVE):
        # `failed` in a refund column does not mean that the order failed.
        values = [value for value in scan.values(name) if labels.schema_key(value) == "dislike"]
    else:
        values = scan.values(name)
    loans = _loan_returns(name, scan, _MOST_RETURNED)
    values = [value for value in values if value not in loans]
    reasons = {"ignore": "these did not go through", "dislike": "these speak against the item"}
    return _by_label(name, values, reasons)


def _flag_values(name: str, log: SampledLog, scan: ColumnScan) -> tuple[list[str], list[str]]:
    """The false values and the true values of an event-level flag. Empty for other columns."""
    numbers = as_numbers(scan.values(name))
    if not numbers.isin([-1, 0, 1]).all() or not _is_event_level(name, log):
        return [], []
    off = numbers.index[(numbers == numbers.min()) & (numbers < 1)]
    return list(off), list(numbers.index[numbers == 1])


def _unclicked(name: str, log: SampledLog, scan: ColumnScan) -> list[Suggestion]:
    levels, clicks = as_numbers(scan.values(name)), numbers_of(scan.rows[name])
    off = list(levels.index[levels <= 0])
    # A label with more than two values is a class or a grade; clicks may be counted.
    flag = levels.nunique() == 2 and levels.max() == 1
    counted = not names.mentions(name, frozenset({"label"})) and levels.min() == 0 < levels.max()
    if not off or levels.isna().any() or not (flag or counted) or not _is_event_level(name, log):
        return []
    if kind := log.roles.get("event_type"):
        most = clicks.groupby(scan.rows[kind]).max()
        if unflagged := [k for k in most.index[most <= 0] if labels.default_weight(k) > 1]:
            return [Suggestion(name, f"rows without a click count, as no '{unflagged[0]}' has one")]
    return [Suggestion(name, "shown, and not clicked", "ignore", one_of(off))]


def _thumbs_down(name: str, log: SampledLog, scan: ColumnScan) -> list[Suggestion]:
    off, on = _flag_values(name, log, scan)
    if not off or not on:
        return []
    numbers = numbers_of(scan.rows[name])
    # With a like button most rows have no like, which is not negative feedback.
    if numbers.min() == 0 and (numbers == 0).mean() > 0.6:
        return [Suggestion(name, "most rows have no like, so that is not read as a dislike")]
    return [Suggestion(name, "a thumb down", "dislike", one_of(off))]


def _marked(name: str, log: SampledLog, scan: ColumnScan) -> list[Suggestion]:
    """A flag such as `is_returned`, or a time such as `cancelled_at` that most rows lack."""
    schema_key: labels.ConditionKey = "dislike" if names.mentions(name, _NEGATIVE) else "ignore"
    word = next(word for word in names.words(name) if word in _NEGATIVE | _VOID)
    reason = f"the row is marked '{word}'"
    dates = pd.Series(scan.values(name), name=name, dtype="str")
    if holds_dates(dates) or numbers_in(dates).min() > 1e9:
        filled = scan.rows[name].isin(dates) | holds_dates(dates) & scan.rows[name].notna()
        # A date that most rows have, such as a loan's `return_date`, is not feedback.
        if filled.mean() > 0.5 or not _is_event_level(name, log):
            return []
        marks = [value for value in scan.distinct[name] if value not in dates.array]
        return [Suggestion(name, reason, schema_key, "!" + one_of(['""', *marks]))]
    _, on = _flag_values(name, log, scan)
    if not on or (
        schema_key == "dislike" and (numbers_of(scan.rows[name]) == 1).mean() > _MOST_RETURNED
    ):
        return []
    return [Suggestion(name, reason, schema_key, one_of(on))]
