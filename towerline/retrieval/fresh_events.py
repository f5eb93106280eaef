"""A query's fresh events, read as ingest would read their rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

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
from towerline.schema import Clock, Schema

UNDATED = np.iinfo(np.int64).max
"""The time of an event that has none. It is happening now, after every other."""


@dataclass(frozen=True)
class FreshEvents:
    """A row for each query, as item codes and in time order. Unknown items are left out."""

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
            np.array([int(e.time.timestamp()) if e.time else UNDATED for e in flat], np.int64),
            np.array([_weight(event, schema) for event in flat], np.float32),
        )
        events = events.where((events.items >= 0) & (events.weights != 0))
        if (events.times != UNDATED).any():
            events = events.in_time_order()
        is_dislike = events.weights < 0
        if not is_dislike.any():
            return cls(events, None)
        is_last = np.zeros(len(is_dislike), bool)
        is_last[-1 - np.unique(events.pairs[::-1], return_index=True)[1]] = True
        return cls(events.where(~is_dislike), events.where(is_dislike & is_last))


def with_dated(stored: Histories, dated: Histories, clock: Clock) -> Histories:
    """Stored events with dated ones among them. One that is stored already counts once.

    Without timestamps in the log, dated events follow the stored ones, and equal times tie.
    """
    if clock == "time":
        return stored.followed_by(dated.where(~_is_among(dated, stored))).in_time_order()
    start, rows = np.zeros(len(stored), np.int64), dated.rows
    start[stored.lengths > 0] = stored.times[stored.offsets[1:][stored.lengths > 0] - 1]
    steps = np.cumsum(ragged.changes(dated.times) | ragged.changes(rows))
    steps = (steps - steps[dated.offsets[rows]] + 1) * (clock == "order")
    return stored.followed_by(replace(dated, times=start[rows] + steps))


def taken_since(dislikes: Histories, stored: Histories) -> np.ndarray:
    """For each dislike, whether a stored event of its item came later."""
    latest = dict(zip(stored.pairs.tolist(), stored.times.tolist(), strict=True))
    events = zip(dislikes.pairs.tolist(), dislikes.times.tolist(), strict=True)
    return np.array([latest.get(pair, time) > time for pair, time in events], bool)


def _is_among(events: Histories, others: Histories) -> np.ndarray:
    others = others.where(others.times >= events.times.min())
    known = set(zip(others.pairs.tolist(), others.times.tolist(), strict=True))
    asked = zip(events.pairs.tolist(), events.times.tolist(), strict=True)
    return np.array([each in known for each in asked], bool)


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
