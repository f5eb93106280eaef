"""Detecting the user id and item id columns.

Columns are ranked in tiers by name, and the first tier with enough non-null values is used. Within
a tier, the values decide.
"""

from collections.abc import Collection

import pandas as pd

from towerline.data.inference import names
from towerline.data.inference.dependencies import constant_per, determines
from towerline.names import match_columns

# The columns that may have a role, and the reason to give if there is just one.
Candidates = tuple[list[str], str]

_AROUND_ID = names.IDENTIFIER | names.ID_QUALIFIERS
_NEITHER = names.TRANSACTION | names.CODE | names.SETTING | names.EVENT | names.TIME | names.OUTCOME
_NAME, _EMAIL = names.keywords("name title"), names.keywords("email mail")
_PLACEHOLDERS = ("0", "0.0", "-1", "-1.0", "guest", "anonymous", "unknown", "undefined", "-")
_FEW = 20


def user_candidates(rows: pd.DataFrame, free: list[str], table: pd.DataFrame) -> Candidates:
    named = _named(free, names.USER, _AROUND_ID)
    tiers = [
        (_ids(named), "its name"),
        (_no_flags(rows, named), "its name"),
        (_qualified_ids(free, names.USER, names.ITEM | names.VISITOR), "its name"),
        (_keys_of(table, free), "it is the key of the user table"),
        (_named(free, _EMAIL, names.USER | names.NAME_PARTS | {"address"}), "it names a person"),
        (_no_flags(rows, _named(free, names.VISITOR, _AROUND_ID | names.USER)), "its name"),
        (_no_flags(rows, _named(free, names.USER, _NAME | names.NAME_PARTS)), "it names a person"),
        (_named(free, names.SESSION, _AROUND_ID | names.USER), "sessions stand in for users"),
    ]
    found, reason = _best_tier(rows, tiers, table.columns, least_filled=0.5)
    # Some shops issue a new customer id with every order.
    orders = _named(free, names.PURCHASE, names.IDENTIFIER)
    found = [n for n in found if not any(determines(rows, n, order) for order in orders)] or found
    finest = [n for n in found if all(determines(rows, n, other) for other in set(found) - {n})]
    return finest[:1] or found, reason


def item_candidates(
    rows: pd.DataFrame, free: list[str], table: pd.DataFrame, user: str | None
) -> Candidates:
    named = _named(free, names.ITEM, _AROUND_ID)
    unknown = [n for n in _unknown_ids(rows, free) if not (user and constant_per(rows, user, n))]
    tiers = [
        # `product_id` beats `product`, which is usually the title.
        (_ids(named), "its name"),
        (_qualified_ids(free, names.ITEM, names.USER), "its name"),
        (_keys_of(table, free), "it is the key of the item table"),
        (_no_flags(rows, named), "its name"),
        (_named(free, names.ITEM, _NAME | names.ID_QUALIFIERS), "its name"),
        (_ids(_named(free, names.MAYBE_ITEM, _AROUND_ID | names.ITEM)), "its name"),
        (_named(free, names.MAYBE_ITEM, _NAME), "its name"),
        (unknown, "the only other column of ids"),
        (_named(free, names.keywords("title"), _NAME), "a title, and there is no item id"),
    ]
    fullest = max((_filled(rows[name]) for tier, _ in tiers for name in tier), default=0)
    found, reason = _best_tier(rows, tiers, table.columns, least_filled=0.8 * fullest)
    # Prefer the coarsest id: the product, not its variants or order lines.
    for name in found:
        others = [other for other in found if other != name]
        if others and rows[name].nunique() > 1 and all(determines(rows, o, name) for o in others):
            return [name], f"{reason}; each {others[0]} belongs to one of these"
    return found, reason


def user_by_elimination(rows: pd.DataFrame, free: list[str], item: str) -> Candidates:
    """Unrecognized id columns. None if there is an order id: they are then often staff ids."""
    if _named(free, names.PURCHASE, names.IDENTIFIER):
        return [], ""
    unknown = [n for n in _unknown_ids(rows, free) if not names.mentions(n, names.MAYBE_ITEM)]
    return [n for n in unknown if not constant_per(rows, item, n)], "the only other column of ids"


def placeholder(ids: pd.Series) -> str | None:
    """The placeholder for a missing id, such as customer 0 for all guests."""
    counts = ids.value_counts()
    if "(not set)" in counts:
        return "(not set)"
    dwarfs = len(counts) >= _FEW and counts.iloc[0] > max(3 * counts.iloc[1], len(ids) / 20)
    return counts.index[0] if dwarfs and counts.index[0].lower() in _PLACEHOLDERS else None


def _filled(ids: pd.Series) -> float:
    return (ids.notna() & (ids != placeholder(ids))).mean()


def _best_tier(
    rows: pd.DataFrame, tiers: list[Candidates], in_table: Collection[str], least_filled: float
) -> Candidates:
    """The first usable tier, fullest column first. Columns in the entity table are preferred."""
    filled = {name: _filled(rows[name]) for tier, _ in tiers for name in tier}
    for least in (least_filled, 0):
        for tier, reason in tiers:
            if found := [name for name in tier if filled[name] and filled[name] >= least]:
                found = list(match_columns(list(in_table), found)) or found
                if filled[first := next(iter(filled))] < least:
                    reason += f", as {1 - filled[first]:.0%} of the rows have no {first}"
                return sorted(found, key=lambda name: -filled[name]), reason
    return [], ""


def _named(free: list[str], subject: names.Keywords, qualifiers: names.Keywords) -> list[str]:
    return [name for name in free if names.is_only(name, subject, qualifiers)]


def is_id(name: str) -> bool:
    return names.mentions(name, names.IDENTIFIER | names.ITEM_CODE)


def _ids(columns: list[str]) -> list[str]:
    return list(filter(is_id, columns))


def _keys_of(table: pd.DataFrame, free: list[str]) -> list[str]:
    """The first column that the events share with a side's table, and that is unique there."""
    shared = match_columns(list(table.columns), free)
    return [
        name
        for name in sorted(shared, key=shared.__getitem__)
        if table.iloc[:, shared[name]].nunique() > 0.95 * len(table)
        and names.words(name) != ("id",)
        and not names.mentions(name, names.TRANSACTION | names.TIME)
    ][:1]


def _qualified_ids(free: list[str], subject: names.Keywords, other: names.Keywords) -> list[str]:
    """Names such as `crm_customer_id`, but not `customer_group_id` or `num_items`."""
    found = []
    for name in free:
        words = names.words(name)
        ends_so = len(words) > 2 and words[-2] in subject and words[-1] in names.IDENTIFIER
        if ends_so and not names.mentions(name, _NEITHER | other):
            found.append(name)
    return found


def _no_flags(rows: pd.DataFrame, columns: list[str]) -> list[str]:
    """Drop columns with very few values: `member` may be yes or no, and `client` an app type."""
    return [n for n in columns if not (2 <= rows[n].nunique() <= 4 and len(rows) > 10 * _FEW)]


def _unknown_ids(rows: pd.DataFrame, free: list[str]) -> list[str]:
    """Columns such as `anime_id`, whose values repeat."""
    return [
        name
        for name in _no_flags(rows, free)
        if len(words := names.words(name)) > 1
        and words[-1] == "id"
        and not names.mentions(name, _NEITHER | names.USER | names.VISITOR)
        and 1 < rows[name].nunique() < rows[name].count()
    ]
