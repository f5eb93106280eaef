"""Classifying each column without a role as a user or item feature, context, or unused."""

from dataclasses import dataclass

import pandas as pd

from towerline.data.columns import CATEGORY, NUMBER, TEXT, ColumnType
from towerline.data.inference import names
from towerline.data.inference.log import SampledLog
from towerline.data.inference.sample import feature_type
from towerline.data.inference.suggestions import as_numbers
from towerline.data.inference.timestamps import holds_times

LEFT_OUT, ATTRIBUTES = "left out", "attributes"
_LINK = r"https?://|/\w"
_STOCK = names.keywords("stock instock inventory available availability")
_STOCK_QUALIFIERS = names.keywords("in is out of level status count qty quantity units")
_MOST_CONTEXT_VALUES = 1_000
_MOST_GRADES = 20
_OUTCOME = "an outcome, unknown when recommending"
_NO_VALUE = r"(?i)[-\u2013\u2014?. ]*|n\W?a\W?|none|null|nil|unknown|missing|tb[acd]|not \w+"
_UUID = r"(?i)[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"


@dataclass(frozen=True)
class ColumnChoice:
    """The proposed use of one column. `place` is a key of the schema, or LEFT_OUT."""

    column: str
    place: str
    column_type: ColumnType | None
    reason: str

    @property
    def type(self) -> str | None:
        """The type's name in a schema file."""
        return self.column_type.name if self.column_type else None


def left_out(name: str, reason: str) -> ColumnChoice:
    return ColumnChoice(name, LEFT_OUT, None, reason)


def feature(column: pd.Series, place: str, why: str) -> ColumnChoice:
    """`column` has a row for each user, item or event, as `place` says."""
    name = str(column.name)
    if place != "item" and _is_personal(name):
        return left_out(name, "it identifies a person, and says nothing of their taste")
    if column.nunique() > 1 and holds_times(column):
        return left_out(name, "a date, and not that of the event")
    kind, reason = _type_of(column)
    if place == "item" and column.count():
        if column.dropna()[:100].str.match(_LINK).mean() > 0.5:
            return ColumnChoice(name, ATTRIBUTES, TEXT, f"{why}; links, which lists can return")
        if names.is_only(name, _STOCK, _STOCK_QUALIFIERS):
            kind = NUMBER if as_numbers(column.dropna()).notna().all() else CATEGORY
            return ColumnChoice(name, ATTRIBUTES, kind, f"{why}; stock, which is for rules")
    return ColumnChoice(name, place, kind, f"{why}; {reason}") if kind else left_out(name, reason)


def _is_personal(name: str) -> bool:
    return names.is_only(name, names.PERSONAL, names.USER | names.NAME_PARTS)


def _type_of(column: pd.Series) -> tuple[ColumnType | None, str]:
    name = str(column.name)
    kind, reason = feature_type(column)
    if kind is NUMBER and names.stated_type(name) == "token":
        return CATEGORY, "tokens, as its header says"
    if kind is CATEGORY and names.stated_type(name) == "token_seq":
        return TEXT, "several tokens, as its header says"
    if kind in (NUMBER, CATEGORY, None) and column.nunique() > 1:
        return _mixed_column_type(column) or (kind, reason)
    return kind, reason


def _mixed_column_type(column: pd.Series) -> tuple[ColumnType, str] | None:
    """The type of a column with both numbers and words. As NUMBER, its words become missing."""
    counts = column.value_counts()[:5_000]
    text = counts.index.to_series()
    numbers = as_numbers(text).notna() & text.str.contains(r"\d")
    # `2XL` among `2` and `3` is a distinct size, but the `kg` of `2 kg` and `3 kg` is a unit.
    if numbers.sum() <= _MOST_GRADES:
        unit = text[numbers].str.extract(r"([^\W\d]*)$")[0]
        numbers &= unit.reindex(text.index) == (unit.mode().iloc[0] if len(unit) else "")
    others = text[~numbers]
    coded = names.mentions(str(column.name), names.CODE | names.IDENTIFIER - {"num", "number"})
    if others.empty or not numbers.any() or coded or text.str.match(r"0\d").any():
        return None
    words = others[~others.str.fullmatch(_NO_VALUE)]
    measured = numbers.sum() > _MOST_GRADES or names.mentions(str(column.name), names.AMOUNT)
    # A rare word is a data error, but a value such as `5+` is a level however rare it is.
    most = 0.5 if measured else 0 if words.str.contains(r"\d").any() else 0.02
    if words.empty or (len(words) <= 3 and counts[words].sum() < most * counts.sum()):
        return NUMBER, f"numbers, with {others.iloc[0]!r} read as missing"
    if not measured and len(text) <= 2 * _MOST_GRADES:
        return CATEGORY, f"a few values, not all of them numbers, such as {words.iloc[0]!r}"
    return None


def from_events(log: SampledLog, name: str) -> ColumnChoice:
    """Classify an events column as a user feature, an item feature, context or an outcome."""
    column = log.rows[name]
    if names.is_only(name, names.OUTCOME, names.QUALIFIERS):
        return left_out(name, _OUTCOME)
    numbered = names.is_only(name, names.TRANSACTION, names.IDENTIFIER | names.USER | {"token"})
    if numbered or names.words(name) == ("id",):
        return left_out(name, "it numbers a visit or an order")
    side = _side(log, name)
    if side == "item":
        return feature(_one_per_entity(log, side, name), side, "it stays the same for each item")
    is_setting = names.mentions(name, names.keywords("channel"))
    if names.mentions(name, names.OUTCOME) and not (is_setting or (side and _is_trait(name))):
        return left_out(name, _OUTCOME)
    if side:
        choice = feature(_one_per_entity(log, side, name), side, "it stays the same for each user")
    else:
        choice = feature(column, "context", "it changes from event to event")
    return _exclusion(log, choice) or choice if choice.column_type else choice


def _side(log: SampledLog, name: str) -> str | None:
    if names.is_only(name, names.ITEM_TRAIT - {"name"}, names.ITEM | {"unit", "line", "name"}):
        # A price or title is an item feature, unless it clearly varies within items.
        constancy = log.constancy(name, "item")
        if constancy is None or constancy > 0.2:
            return "item"
    return log.owner(name)


def _is_trait(name: str) -> bool:
    """Whether it names an attribute (`marital_status`), not an outcome (`order_status`)."""
    return names.mentions(name, names.keywords("status score")) and not names.mentions(
        name, names.PURCHASE | names.keywords("financial payment fulfillment delivery review")
    )


def _one_per_entity(log: SampledLog, side: str, name: str) -> pd.Series:
    return log.rows.dropna(subset=name).drop_duplicates(log.roles[side])[name]


def _exclusion(log: SampledLog, choice: ColumnChoice) -> ColumnChoice | None:
    """Exclude a context or user column that leaks the target or will not generalize."""
    name, is_context = choice.column, choice.place == "context"
    column = log.rows[name].dropna()
    if choice.column_type is CATEGORY:
        several = column.nunique() >= 5
        if column[:100].str.fullmatch(_UUID).all() or (
            several and log.predicts(name, "user") > 0.9
        ):
            return left_out(name, "each value belongs to one user, as a session's or an order's id")
        if log.predicts(name, "item") > 0.3:
            return left_out(name, "it gives the item away, and is unknown when recommending")
    if not is_context:
        return None
    if names.mentions(name, names.ITEM | names.ITEM_TRAIT - {"name"}) or names.is_only(
        name, names.VARIANT, names.IDENTIFIER | names.TITLE
    ):
        return left_out(name, "it describes what was chosen, and is unknown when recommending")
    if log.is_period(name):
        return left_out(name, "it names a stretch of time that is over when recommending")
    if choice.column_type is CATEGORY and column.nunique() <= _MOST_CONTEXT_VALUES:
        return None
    if names.mentions(name, names.CONTEXT_NUMBER):
        return None
    return left_out(name, "it changes from event to event: maybe an outcome")
