"""A query's fresh events, read as ingest would read their rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pandas as pd

from towerline.conditions import meets_any
from towerline.data.columns.scalars import read_category
from towerline.errors import TowerlineError
from towerline.features import Histories
from towerline.names import spelling
from towerline.retrieval.queries import Event, requested_codes
from towerline.schema import Schema


@dataclass(frozen=True)
class FreshEvents:
    """A row for each query, as item codes. Unknown items are left out."""

    taken: Histories
    """The events that show interest."""
    disliked: Histories
    """The dislikes whose item was not taken again."""

    @classmethod
    def read(
        cls, histories: Sequence[Sequence[Event]], schema: Schema, item_ids: pd.Index
    ) -> "FreshEvents":
        items = [requested_codes(item_ids, [event.item for event in row]) for row in histories]
        weights = [[_weight(event, schema) for event in row] for row in histories]
        events = Histories.from_lists(items, weights=weights)
        events = events.where((events.items >= 0) & (events.weights != 0))
        stands = events.weights < 0
        if stands.any():
            stands &= ~pd.Index(events.pairs).duplicated(keep="last")
        return cls(events.where(events.weights > 0), events.where(stands))


def _weight(event: Event, schema: Schema) -> float:
    """Below 0 for a dislike, and 0 for an event that says nothing."""
    if event.values or schema.ignore or schema.dislike:
        row = _row_of(event, schema)
        if meets_any(schema.ignore, row):
            return 0
        if meets_any(schema.dislike, row):
            return -1
    known = schema.event_weights
    if not known or event.type is None:
        return 1
    kind = event.type if event.type in known else _listed_type(event.type, known)
    if kind is None:
        raise TowerlineError(
            f"history: unknown event type '{event.type}'; the schema has {', '.join(known)}"
        )
    return known[kind]


def _listed_type(written: str, known: Iterable[str]) -> str | None:
    return next((kind for kind in known if read_category(kind) == read_category(written)), None)


def _row_of(event: Event, schema: Schema) -> dict[str, object]:
    tested = schema.condition_columns
    for name in event.values:
        if spelling(name) not in map(spelling, tested):
            raise TowerlineError(
                f"history: values: the schema's ignore and dislike do not test '{name}'; "
                f"they test {', '.join(map(repr, tested)) or 'no column'}"
            )
    kind = {schema.event_type: event.type} if schema.event_type and event.type else {}
    return {schema.item_id: event.item, **kind, **event.values}
