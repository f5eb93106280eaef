"""What is known of each query's user, from the store and from the request."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from towerline.features import FeatureRows, Histories
from towerline.index.item_sets import ItemSets
from towerline.retrieval.user_store import UserStore


@dataclass(frozen=True)
class SentFeatures:
    """Encoded user features or context, which only some queries of a batch have."""

    rows: FeatureRows | None = None
    place: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    """For each query, its row in `rows`, or -1."""

    @classmethod
    def of(cls, rows: FeatureRows, is_sent: np.ndarray) -> Self:
        return cls(rows, np.where(is_sent, np.cumsum(is_sent) - 1, -1))

    @property
    def is_sent(self) -> np.ndarray | bool:
        return self.rows is not None and self.place >= 0

    def take(self, queries: np.ndarray) -> Self:
        return self if self.rows is None else replace(self, place=self.place[queries])


@dataclass(frozen=True)
class RevisedEvents:
    """Histories that stand in for the stored ones, as when dated events have joined them."""

    rows: np.ndarray
    """bool[queries]: those that have one."""
    histories: Histories
    is_recent: np.ndarray
    """bool[queries]: whether its last event belongs to a visit that is still going on."""

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.rows[rows], self.histories.take(rows), self.is_recent[rows])


@dataclass(frozen=True)
class UserStates:
    """A row for each query."""

    codes: np.ndarray
    """Rows of the store, with -1 for an unknown user."""
    dislikes: ItemSets
    fresh: Histories | None = None
    """Events that are happening now. Their times are not read."""
    features: SentFeatures = field(default_factory=SentFeatures)
    """They replace the stored ones."""
    context: SentFeatures = field(default_factory=SentFeatures)
    revised: RevisedEvents | None = None

    @cached_property
    def in_visit(self) -> np.ndarray:
        """bool[queries]: those that ask for the next event, and not for the next visit."""
        found = np.zeros(len(self.codes), bool) if self.fresh is None else self.fresh.lengths > 0
        return found | self.revised.is_recent if self.revised else found

    def past(self, users: UserStore, rows: np.ndarray, last: int | None = None) -> Histories:
        """These rows' events but the fresh ones, or the `last` of them."""
        if self.revised is None:
            return users.histories.take(self.codes[rows], last)
        stored = users.histories.take(np.where(self.revised.rows[rows], -1, self.codes[rows]), last)
        return stored.followed_by(self.revised.histories.take(rows, last))

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(
            self.codes[rows],
            self.dislikes.take(rows),
            None if self.fresh is None else self.fresh.take(rows),
            self.features.take(rows),
            self.context.take(rows),
            self.revised and self.revised.take(rows),
        )

    def without(self, items: np.ndarray, users: UserStore) -> Self:
        """Each row as if its user had never had that row's item."""
        past, fresh = self.past(users, np.arange(len(items))), self.fresh
        rest = past.where(past.items != items[past.rows])
        changed = (past.lengths > 0) & ((rest.lengths > 0) | (self.codes >= 0))
        is_recent = self.revised.is_recent if self.revised else np.zeros(len(items), bool)
        return replace(
            self,
            fresh=None if fresh is None else fresh.where(fresh.items != items[fresh.rows]),
            revised=RevisedEvents(changed, rest, is_recent),
        )
