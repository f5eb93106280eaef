"""Runs the recommender's towers for a Retriever. Only this part of it needs TensorFlow."""

import json
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from towerline.errors import TowerlineError, hint
from towerline.features import FeatureRows, Histories, Queries, ragged
from towerline.retrieval.own_items import OwnItems
from towerline.retrieval.parts import Parts
from towerline.retrieval.queries import Query, as_number

_EVENTS_PER_BLOCK = 1_000_000
_EVENTS_PER_QUERY = 20  # What a query costs beside its events, so that empty ones fill blocks too.


class Towers:
    """`users` are rows of `parts.user_ids`, with -1 for unknown ones."""

    def __init__(self, parts: Parts, unindexed: np.ndarray | None = None) -> None:
        """`unindexed` holds the index's vectors while there is no index yet."""
        self._parts, self._schema, self._unindexed = parts, parts.manifest.columns, unindexed
        # Requests repeat a few contexts, and encoding one takes longer than the tower does.
        self._usual_context = lru_cache(maxsize=1024)(self._one_context)

    def encode(
        self,
        users: np.ndarray,
        features: pd.DataFrame | None = None,
        context: pd.DataFrame | None = None,
        fresh: Histories | None = None,
    ) -> tuple[np.ndarray, OwnItems]:
        """Query vectors and own items, in bounded memory. `features` count for unknown users."""
        width = self._parts.recommender.plan.architecture.dim + 1
        vectors, own = np.empty((len(users), width), np.float32), []
        for rows in self._blocks(users):
            given = self._stored_features.take(users[rows])
            if features is not None:
                both = FeatureRows.concat([given, self._features(features.iloc[rows])])
                given = both.take(np.arange(len(rows)) + len(rows) * (users[rows] < 0))
            vectors[rows], block_own = self._run(
                users[rows],
                given,
                None if fresh is None else fresh.take(rows),
                None if context is None else self._context(context.iloc[rows]),
            )
            own.append(block_own)
        return vectors, OwnItems.concat(own)

    def encode_query(
        self, user: int, query: Query, fresh: Histories | None
    ) -> tuple[np.ndarray, OwnItems] | None:
        """The same for one query, or None if it adds nothing to what is stored for its user."""
        features = checked_row(query.features, self._schema.user_features, "features", "user")
        text = json.dumps(query.context)
        context = (self._usual_context if len(text) < 1_000 else self._one_context)(text)
        users = np.array([user])
        if fresh is None or not len(fresh.items):
            if (features is None and context is None) or not self.can_rank(users)[0]:
                return None
            fresh = None
        given = self._stored_features.take(users) if features is None else self._features(features)
        return self._run(users, given, fresh, context)

    def can_rank(self, users: np.ndarray) -> np.ndarray:
        """bool[users]: whether the towers beat popularity for each, given no fresh event."""
        starts, stops = ragged.bounds(self._parts.histories.offsets, users)
        return (stops > starts) | (self._parts.scoring.terms.cold_start == "towers")

    def _run(
        self,
        users: np.ndarray,
        features: FeatureRows,
        fresh: Histories | None,
        context: FeatureRows | None,
    ) -> tuple[np.ndarray, OwnItems]:
        recommender, scoring = self._parts.recommender, self._parts.scoring
        histories, is_fresh = self._parts.histories.take(users), None
        if fresh is not None:
            # The model's own clock: trends and gaps are as of its latest event, however old.
            now, gap = scoring.now, scoring.terms.fresh_gap
            if self._schema.clock == "order":
                now, gap = 0, 1
            histories, is_fresh = histories.continued(fresh, now, gap), fresh.lengths > 0
        codes = np.where(users < len(recommender.extractor.user_ids_), users, -1).astype(np.int32)
        queries = Queries(codes, features, histories, context)
        vectors = finite(recommender.encode_users(queries, self._item_features), "user")
        items = self._parts.index.vectors if self._unindexed is None else self._unindexed
        bonus = scoring.repeat_bonus(histories, vectors, items[:, :-1], is_fresh)
        return self._parts.manifest.grid.queries(vectors), OwnItems.from_matrix(bonus)

    def _blocks(self, users: np.ndarray) -> Iterator[np.ndarray]:
        offsets = self._parts.histories.offsets
        lengths = offsets[users + 1] - offsets[np.maximum(users, 0)]
        blocks = np.cumsum(lengths + _EVENTS_PER_QUERY) // _EVENTS_PER_BLOCK
        yield from np.split(np.arange(len(users)), np.flatnonzero(np.diff(blocks)) + 1)

    def _features(self, frame: pd.DataFrame) -> FeatureRows:
        extractor = self._parts.recommender.extractor
        return extractor.encode_user_features(_typed(frame, self._schema.user_features))

    def _context(self, frame: pd.DataFrame) -> FeatureRows:
        return self._parts.recommender.extractor.encode_context(_typed(frame, self._schema.context))

    def _one_context(self, as_json: str) -> FeatureRows | None:
        row = checked_row(json.loads(as_json), self._schema.context, "context", "context")
        return None if row is None else self._context(row)

    @cached_property
    def _stored_features(self) -> FeatureRows:
        extractor, added = self._parts.recommender.extractor, self._parts.added_users
        if not len(added):
            return extractor.user_features_
        return FeatureRows.concat([extractor.user_features_, self._features(added.to_pandas())])

    @cached_property
    def _item_features(self) -> FeatureRows | None:
        extractor, added = self._parts.recommender.extractor, self._parts.added_items
        if not len(added):
            return None
        features = extractor.encode_item_features(
            _typed(added.to_pandas(), self._schema.item_features)
        )
        return FeatureRows.concat([extractor.item_features_, features])


def finite(vectors: np.ndarray, kind: str) -> np.ndarray:
    if not np.isfinite(vectors).all():
        raise TowerlineError(f"the model gives {kind} vectors that are not finite (NaN)")
    return vectors


def has_values(frame: pd.DataFrame, columns: Mapping[str, str]) -> np.ndarray:
    """bool[rows]: whether any of `columns` says something."""
    found = np.zeros(len(frame), bool)
    for name in columns.keys() & set(frame.columns):
        present = frame[name].notna()
        if columns[name] == "categories":
            present &= frame[name].map(len, na_action="ignore").astype(float) > 0
        found |= present.to_numpy(bool)
    return found


def checked_row(
    values: Mapping[str, Any], columns: Mapping[str, str], field: str, section: str
) -> pd.DataFrame | None:
    """A request's `field` as a frame of one row, or None if it holds no value."""
    for name in values.keys() - columns.keys():
        raise TowerlineError(f"{field}: no {section} column '{name}'; {hint(name, columns)}")
    row = {name: [value] for name, value in values.items() if value not in (None, "", [])}
    for name, [value] in row.items():
        if columns[name] == "number":
            row[name] = [as_number(value, f"{field}.{name}")]
    return pd.DataFrame(row) if row else None


def _typed(frame: pd.DataFrame, columns: Mapping[str, Any]) -> pd.DataFrame:
    from towerline.data import typed_table

    return typed_table(frame.reset_index(drop=True), dict(columns))
