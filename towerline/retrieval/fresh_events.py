"""A query's fresh events, read as ingest would read their rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from towerline import ragged
from towerline.conditions import meets_any
from towerline.data.columns.scalars import read_category
from towerline.errors import TowerlineError
from towerline.features import Histories
from towerline.names import spelling
from towerline.retrieval.ids import requested_codes
from towerline.retrieval.queries import Event
from towerline.schema import Schema


@dataclass(frozen=True)
class FreshEvents:
    """A row for each query, as item codes. Unknown items are left out."""

    taken: Histories
    """The events that show interest."""
    disliked: Histories | None
    """The dislikes whose item was not taken again."""

    @classmethod
    def read(
        cls, histories: Sequence[Sequence[Event]], schema: Schema, item_ids: pd.Index
    ) -> FreshEvents:
        flat = [event for row in histories for event in row]
        events = Histories(
            ragged.offsets_of([len(row) for row in histories]),
            requested_codes(item_ids, [event.item for event in flat]).astype(np.int32),
            np.zeros(len(flat), np.int64),
            np.array([_weight(event, schema) for event in flat], np.float32),
        )
        events = events.where((events.items >= 0) & (events.weights != 0))
        is_dislike = events.weights < 0
        if not is_dislike.any():
            return cls(events, None)
        is_last = np.zeros(len(is_dislike), bool)
        is_last[-1 - np.unique(events.pairs[::-1], return_index=True)[1]] = True
        return cls(events.where(~is_dislike), events.where(is_dislike & is_last))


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
    for name in event.values:
        tested = schema.condition_columns
        if spelling(name) not in map(spelling, tested):
            raise TowerlineError(
                f"history: values: the schema's ignore and dislike do not test '{name}'; "
                f"they test {', '.join(map(repr, tested)) or 'no column'}"
            )
    kind = {schema.event_type: event.type} if schema.event_type and event.type else {}
    return {schema.item_id: event.item, **kind, **event.values}
