"""Which items a list may hold. Candidate sources apply this as they search, so lists stay full."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from towerline.conditions import Condition, Conditions
from towerline.data.columns import COLUMN_TYPES, ID, NUMBER, VECTOR, ColumnType
from towerline.errors import TowerlineError, hint
from towerline.index.item_sets import ItemSets
from towerline.retrieval.catalogue import Catalogue
from towerline.retrieval.ids import requested_codes
from towerline.retrieval.queries import Ids
from towerline.schema import ITEM, Schema
from towerline.strict import StrictModel

Seen = Literal["exclude", "allow"]


class Filter(StrictModel):
    """An item qualifies when it is in the catalogue and passes every part."""

    where: Conditions = ()
    """Conditions on item columns, such as `category=shoes|boots` or `price<=20`."""
    allow: Ids | None = None
    """Only these items qualify. Ids that the model lacks are passed over."""
    deny: Ids = ()
    """These items do not qualify."""
    seen: Seen | None = None
    """Whether the user's own items qualify. By default, as stored with the model."""


@dataclass(frozen=True)
class Eligibility:
    """What the rules leave for a batch of queries."""

    allowed: np.ndarray | None
    """bool[items] for all queries, or None where every item qualifies."""
    allows_seen: bool
    excluded: ItemSets
    """Each query's dislikes, and any items that its list has already."""

    def admits(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """For each (row, item), whether it is allowed and not excluded."""
        kept = self.excluded.find(rows, items) < 0
        return kept if self.allowed is None else kept & self.allowed[items]

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, excluded=self.excluded.take(rows))


class Rules:
    """The catalogue, dislikes, the policy for seen items, and a request's filter."""

    def __init__(self, catalogue: Catalogue, schema: Schema, seen: Seen) -> None:
        self._ids, self._seen = catalogue.ids, seen
        self._listable = catalogue.mask
        # A server is asked the same few conditions again and again.
        self._matches: Callable[[str], np.ndarray] = functools.lru_cache(maxsize=64)(
            functools.partial(_matching_items, catalogue, schema)
        )

    def apply(self, only: Filter, disliked: ItemSets) -> Eligibility:
        return Eligibility(self._allowed(only), (only.seen or self._seen) == "allow", disliked)

    def _allowed(self, only: Filter) -> np.ndarray | None:
        if not only.where and only.allow is None and not only.deny:
            return self._listable
        # The extra last place takes the code -1 of unknown ids.
        mask = np.full(len(self._ids) + 1, only.allow is None)
        mask[requested_codes(self._ids, only.allow or ())] = True
        mask[requested_codes(self._ids, only.deny)] = False
        for condition in only.where:
            mask[:-1] &= self._matches(condition)
        return mask[:-1] if self._listable is None else mask[:-1] & self._listable


def _matching_items(catalogue: Catalogue, schema: Schema, text: str) -> np.ndarray:
    try:
        condition = Condition.parse(text)
        kind = _checked_type(condition, schema)
    except TowerlineError as error:
        raise TowerlineError(f"where: {error}") from None
    column = catalogue.columns[ITEM if kind is ID else condition.column].combine_chunks()
    return condition.matches(column, decimal=".", exact=kind is ID)


def _checked_type(condition: Condition, schema: Schema) -> ColumnType:
    name = condition.column
    if name not in schema.item:
        raise TowerlineError(f"no item column '{name}'; {hint(name, schema.item)}")
    kind = COLUMN_TYPES[schema.item[name]]
    if kind is VECTOR:
        raise TowerlineError(f"'{name}' is a vector, which no condition can test")
    if kind is NUMBER:
        condition.numbers()
    elif condition.compares:
        raise TowerlineError(
            f"'{condition.operator}' needs a number column, and '{name}' is of type {kind.name}"
        )
    return kind
