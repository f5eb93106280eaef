"""Turns requests into user states."""

import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from towerline.data.columns import CATEGORIES, NUMBER, columns_of, typed_table
from towerline.errors import TowerlineError, hint
from towerline.features import FeatureRows, Histories
from towerline.features.validation import LONGEST_WAIT_IN_A_VISIT
from towerline.index.item_sets import ItemSets
from towerline.retrieval.fresh_events import UNDATED, FreshEvents, taken_since, with_dated
from towerline.retrieval.ids import requested_codes
from towerline.retrieval.queries import Query, as_number
from towerline.retrieval.user_state import RevisedEvents, SentFeatures, UserStates
from towerline.retrieval.user_store import UserStore
from towerline.runtime import RuntimeModel
from towerline.schema import Schema

if TYPE_CHECKING:
    from towerline.features.table_encoder import RowEncoder


class StateReader:
    def __init__(
        self, schema: Schema, users: UserStore, item_ids: pd.Index, model: RuntimeModel
    ) -> None:
        self._schema, self._users, self._item_ids, self._model = schema, users, item_ids, model

    def of_queries(self, queries: Sequence[Query]) -> UserStates:
        schema, taken, disliked, revised = self._schema, None, None, None
        codes = requested_codes(self._users.ids, [query.user for query in queries])
        undated = None
        if any(histories := [query.history for query in queries]):
            fresh = FreshEvents.read(histories, schema, self._item_ids)
            undated, taken, disliked = fresh.taken, fresh.taken, fresh.disliked
            if (is_dated := taken.times != UNDATED).any():
                undated, revised = (
                    taken.where(~is_dated),
                    self._revised(codes, taken.where(is_dated)),
                )
            if schema.clock == "time" and schema.dislike:
                # The store knows how the events up to its latest one came out.
                taken = taken.where(taken.times > self._latest)
                if disliked is not None:
                    disliked = disliked.where(~taken_since(disliked, self._stored(codes, disliked)))
        features = [checked_values(q.features, schema.user_features, "features") for q in queries]
        context = [checked_values(query.context, schema.context, "context") for query in queries]
        return UserStates(
            codes,
            self._dislikes(codes, taken, disliked),
            undated,
            self._encode_rows("user", features),
            self._encode_rows("context", context),
            revised,
        )

    def of_frames(
        self,
        users: Sequence[str | int],
        features: pd.DataFrame | None,
        context: pd.DataFrame | None,
        fresh: Histories | None,
    ) -> UserStates:
        """Here `features` count only for unknown users."""
        schema, codes = self._schema, requested_codes(self._users.ids, users)
        return UserStates(
            codes,
            self._dislikes(codes, fresh),
            fresh,
            self._encode_frame("user", features, schema.user_features, codes < 0),
            self._encode_frame("context", context, schema.context, True),
        )

    def warm_up(self) -> None:
        if self._schema.user_features or self._schema.context:
            for encoder in self._row_encoders.values():
                encoder.encode({})

    def _revised(self, codes: np.ndarray, dated: Histories) -> RevisedEvents:
        is_recent = dated.where(dated.times >= time.time() - LONGEST_WAIT_IN_A_VISIT).lengths > 0
        merged = with_dated(self._stored(codes, dated), dated, self._schema.clock)
        return RevisedEvents(dated.lengths > 0, merged, is_recent)

    def _stored(self, codes: np.ndarray, events: Histories) -> Histories:
        """The stored events of the rows that have any of `events`."""
        return self._users.histories.take(np.where(events.lengths > 0, codes, -1))

    @cached_property
    def _latest(self) -> int:
        return self._users.histories.now

    def _dislikes(
        self, codes: np.ndarray, taken: Histories | None, disliked: Histories | None = None
    ) -> ItemSets:
        """The stored ones whose item is not among the fresh events, and the fresh ones."""
        if not self._schema.dislike:
            return ItemSets.empty(len(codes))
        pairs = self._users.dislikes.take(codes).pairs
        if taken is not None and len(pairs):
            pairs = np.setdiff1d(pairs, taken.pairs)
        if disliked is not None:
            pairs = np.union1d(pairs, disliked.pairs)
        return ItemSets.of_pairs(pairs, len(codes))

    def _encode_rows(self, table: str, rows: Sequence[Mapping[str, Any]]) -> SentFeatures:
        if not any(rows):
            return SentFeatures()
        encoded = [self._row_encoders[table].encode(row) for row in rows if row]
        return SentFeatures.of(FeatureRows.concat(encoded), np.array([bool(row) for row in rows]))

    def _encode_frame(
        self,
        table: str,
        frame: pd.DataFrame | None,
        columns: Mapping[str, str],
        counts: np.ndarray | bool,
    ) -> SentFeatures:
        if frame is None or not (is_sent := has_values(frame, columns) & counts).any():
            return SentFeatures()
        typed = typed_table(frame[is_sent].reset_index(drop=True), columns)
        return SentFeatures.of(self._model.features.encoders[table].transform(typed), is_sent)

    @cached_property
    def _row_encoders(self) -> dict[str, RowEncoder]:
        from towerline.features.table_encoder import RowEncoder

        encoders = self._model.features.encoders
        return {table: RowEncoder(encoders[table]) for table in ("user", "context")}


def has_values(frame: pd.DataFrame, columns: Mapping[str, str]) -> np.ndarray:
    """bool[rows]: whether any of `columns` is filled."""
    found = np.zeros(len(frame), bool)
    for name in columns.keys() & set(frame.columns):
        present = frame[name].notna()
        if name in columns_of(columns, CATEGORIES):
            present &= frame[name].map(len, na_action="ignore").astype(float) > 0
        found |= present.to_numpy(bool)
    return found


def checked_values(
    values: Mapping[str, Any], columns: Mapping[str, str], part: str
) -> Mapping[str, Any]:
    """The filled values of a query's `part`, which is `features` or `context`."""
    if not values:
        return values
    for name in values.keys() - columns.keys():
        section = "user" if part == "features" else part
        raise TowerlineError(f"{part}: no {section} column '{name}'; {hint(name, columns)}")
    numbers = columns_of(columns, NUMBER)
    return {
        name: as_number(value, f"{part}.{name}") if name in numbers else value
        for name, value in values.items()
        if value not in (None, "", [])
    }
