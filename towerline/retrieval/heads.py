"""The heads of lists, which the second stage orders. Those of recent users are stored."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self, cast

import numpy as np

from towerline import ragged
from towerline.index.keys import NOTHING
from towerline.questions import NEXT_VISIT, Question
from towerline.ranking.pool import HISTORY, Pool, Sources
from towerline.ranking.second_stage import HEAD, heads
from towerline.ranking.trees import Trees
from towerline.retrieval.query_encoder import EncodedQueries, QueryEncoder
from towerline.retrieval.user_state import UserStates
from towerline.threads import in_chunks

MOST_STORED = 50_000


@dataclass(frozen=True)
class StoredHeads:
    """A cache: any other user's head is computed when it is asked for, and would be the same."""

    rows: np.ndarray
    """int32[users + 1]: each user's row of `keys`, or -1. The last is for unknown users."""
    keys: np.ndarray

    @classmethod
    def none(cls, n_users: int) -> Self:
        return cls(np.full(n_users + 1, -1, np.int32), np.empty((0, HEAD), np.int64))

    def save(self, folder: Path) -> None:
        ragged.save_arrays(folder, vars(self))

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(*ragged.map_arrays(folder, ["rows", "keys"]))


@dataclass(frozen=True)
class Heads:
    sources: Sources
    encoder: QueryEncoder
    stored: StoredHeads

    def of(self, states: UserStates, queries: EncodedQueries) -> np.ndarray:
        """Keys [queries, HEAD]. A row is empty without events, or trees for its question."""
        terms, keys = self.sources.first_stage.terms, np.full((len(states.codes), HEAD), NOTHING)
        rows = self.stored.rows[states.codes]
        rows[self.encoder.rows_with_news(states)] = -1
        keys[rows >= 0] = self.stored.keys[rows[rows >= 0]]
        if (rows >= 0).all():
            return keys
        missing, in_visit = (rows < 0) & self.encoder.has_events(states), states.in_visit
        for question, asked in (NEXT_VISIT, ~in_visit), (terms.fresh_question, in_visit):
            todo, trees = np.flatnonzero(missing & asked), terms.trees.get(cast(Question, question))
            if trees and len(todo):
                keys[todo] = self._computed(states, queries, todo, trees)
        return keys

    def _computed(
        self, states: UserStates, queries: EncodedQueries, rows: np.ndarray, trees: Trees
    ) -> np.ndarray:
        def heads_of(part: np.ndarray) -> np.ndarray:
            return heads(self.pool(states, queries, rows[part]), trees)

        return in_chunks(heads_of, len(rows))

    def pool(self, states: UserStates, queries: EncodedQueries, rows: np.ndarray) -> Pool:
        """For rows that have events."""
        asked = queries if len(rows) == len(states.codes) else queries.take(rows)
        histories = self.encoder.histories(states, rows, last=HISTORY)
        return Pool(self.sources, asked.vectors, asked.seen, histories)

    def precomputed(self, stored_queries: EncodedQueries) -> StoredHeads:
        users, stored = self.encoder.users, StoredHeads.none(len(self.encoder.users.ids))
        if NEXT_VISIT not in self.sources.first_stage.terms.trees:
            return stored
        latest = users.histories.by_recency(np.flatnonzero(users.histories.lengths))
        codes = np.sort(latest[:MOST_STORED])
        stored.rows[codes] = np.arange(len(codes))
        states = UserStates(codes, users.dislikes.take(codes))
        return StoredHeads(stored.rows, self.of(states, stored_queries.take(codes)))
