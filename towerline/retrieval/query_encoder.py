"""From user states to query vectors, through the query tower."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from towerline import ragged
from towerline.features import FeatureRows, Histories, Queries
from towerline.index.grid import Grid
from towerline.ranking.candidates import SeenItems
from towerline.ranking.first_stage import LinearRanker
from towerline.retrieval.user_state import UserStates
from towerline.retrieval.user_store import UserStore
from towerline.runtime import RuntimeModel

_EVENTS_PER_BLOCK = 1_000_000
_EVENTS_PER_QUERY = 20  # What a query costs beside its events, so that empty ones fill blocks too.


@dataclass(frozen=True)
class EncodedQueries:
    """What candidate sources and the ranker need of each query. It is stored for known users."""

    vectors: np.ndarray
    """float32[queries, d + 1]: the query tower's output times its weight, then a 1."""
    personal: np.ndarray
    """bool[queries]. Where it is false the vector says nothing, and the list is the fallback."""
    seen: SeenItems

    def take(self, rows: np.ndarray) -> Self:
        """Row -1 gives a query that is not personal."""
        vectors, personal = (ragged.rows_or_zeros(a, rows) for a in (self.vectors, self.personal))
        return type(self)(vectors, personal, self.seen.take(rows))

    @classmethod
    def concat(cls, parts: list[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        return cls(
            np.concatenate([part.vectors for part in parts]),
            np.concatenate([part.personal for part in parts]),
            SeenItems.concat([part.seen for part in parts]),
        )

    def save(self, model_folder: Path) -> None:
        arrays = {"vectors": self.vectors, "personal": self.personal}
        ragged.save_arrays(model_folder / "users", arrays)
        self.seen.save(model_folder / "own_items")

    @classmethod
    def load(cls, model_folder: Path) -> Self:
        vectors, personal = ragged.map_arrays(model_folder / "users", ["vectors", "personal"])
        return cls(vectors, personal, SeenItems.load(model_folder / "own_items"))


@dataclass(frozen=True)
class QueryEncoder:
    model: RuntimeModel
    users: UserStore
    added_items: pa.Table
    ranker: LinearRanker
    grid: Grid
    indexed_vectors: np.ndarray

    def encode(
        self, states: UserStates, stored: EncodedQueries, one_by_one: bool
    ) -> EncodedQueries:
        """The tower runs only for queries that add something to what is `stored` for their user."""
        rows = self.rows_with_news(states)
        if not len(rows):
            return stored.take(states.codes)
        encoded = self.run_tower(states, rows, one_by_one)
        if len(rows) == len(states.codes):
            return encoded
        order = np.arange(len(states.codes))
        order[rows] = len(order) + np.arange(len(rows))
        return EncodedQueries.concat([stored.take(states.codes), encoded]).take(order)

    def run_tower(
        self, states: UserStates, rows: np.ndarray, one_by_one: bool = False
    ) -> EncodedQueries:
        """These rows of `states`, a block at a time, so that memory is bounded."""
        blocks = self._blocks(states.codes, rows)
        return EncodedQueries.concat([self._encode(states, block, one_by_one) for block in blocks])

    def rows_with_news(self, states: UserStates) -> np.ndarray:
        news = np.zeros(len(states.codes), bool) | states.features.is_sent | states.context.is_sent
        if self.ranker.terms.cold_start != "towers" and news.any():
            news &= self.users.has_events(states.codes)
        if states.fresh is not None:
            news |= states.fresh.lengths > 0
        return np.flatnonzero(news if states.revised is None else news | states.revised.rows)

    def has_events(self, states: UserStates) -> np.ndarray:
        found = self.users.has_events(states.codes)
        if revised := states.revised:
            found = np.where(revised.rows, revised.histories.lengths > 0, found)
        return found if states.fresh is None else found | (states.fresh.lengths > 0)

    def histories(self, states: UserStates, rows: np.ndarray, last: int | None = None) -> Histories:
        """The stored events of these rows, or the `last` of them, followed by the fresh ones."""
        histories = states.past(self.users, rows, last)
        if states.fresh is None:
            return histories
        fresh = states.fresh if len(rows) == len(states.codes) else states.fresh.take(rows)
        # Trends and gaps are as of the model's latest event, however old that is.
        now, gap = self.ranker.now, self.ranker.terms.fresh_gap
        if self.model.towers.info.clock == "order":
            now, gap = 0, 1
        return histories.continued(fresh, now, gap)

    def _encode(self, states: UserStates, rows: np.ndarray, one_by_one: bool) -> EncodedQueries:
        towers, codes, context = self.model.towers, states.codes[rows], states.context
        histories = self.histories(states, rows)
        queries = Queries(
            np.where(codes < len(self.model.features.users), codes, -1),
            self._user_features(states, rows),
            histories,
            None if context.rows is None else context.rows.take(context.place[rows]),
        )
        vectors = towers.encode_users(queries, self.added_item_features, one_by_one=one_by_one)
        items, in_visit = self.indexed_vectors[:, :-1], states.in_visit[rows]
        seen = self.ranker.seen_items(histories, vectors, items, in_visit)
        return EncodedQueries(self.grid.queries(vectors), np.ones(len(rows), bool), seen)

    def _user_features(self, states: UserStates, rows: np.ndarray) -> FeatureRows:
        stored, sent = self._stored_user_features.take(states.codes[rows]), states.features
        if sent.rows is None:
            return stored
        both = FeatureRows.concat([stored, sent.rows.take(sent.place[rows])])
        return both.take(np.arange(len(rows)) + len(rows) * (sent.place[rows] >= 0))

    def _blocks(self, codes: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
        starts, stops = ragged.bounds(self.users.histories.offsets, codes[rows])
        blocks = np.cumsum(stops - starts + _EVENTS_PER_QUERY) // _EVENTS_PER_BLOCK
        yield from np.split(rows, np.flatnonzero(np.diff(blocks)) + 1) if blocks[-1] else [rows]

    @cached_property
    def _stored_user_features(self) -> FeatureRows:
        return self.model.features.followed_by("user", self.users.added)

    @cached_property
    def added_item_features(self) -> FeatureRows | None:
        if not len(self.added_items):
            return None
        return self.model.features.encode("item", self.added_items)
