"""What each user did, as item codes, and the queries that are made of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from towerline import ragged
from towerline.data import EventLog
from towerline.features.rows import FeatureRows
from towerline.robust import event_limit, robust_latest
from towerline.schema import ITEM, TIME, USER, WEIGHT


@dataclass(frozen=True)
class Histories:
    """One row of events per user, oldest first."""

    offsets: np.ndarray  # [rows + 1]
    items: np.ndarray  # [events]
    times: np.ndarray  # [events]
    weights: np.ndarray  # [events]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def rows(self) -> np.ndarray:
        """The row of each event."""
        return ragged.row_of_each(self.offsets)

    @property
    def pairs(self) -> np.ndarray:
        """Each event's row and item as one number."""
        return self.rows << 32 | self.items

    @property
    def now(self) -> int:
        """The time of the newest event, outliers aside."""
        return robust_latest(self.times[self.offsets[1:][self.lengths > 0] - 1])

    @classmethod
    def from_lists(
        cls,
        items: Sequence[ArrayLike],
        times: Sequence[ArrayLike] | None = None,
        weights: Sequence[ArrayLike] | None = None,
    ) -> Self:
        offsets = ragged.offsets_of([np.size(row) for row in items])

        def flat(rows: Sequence[ArrayLike] | None, default: int, dtype: type) -> np.ndarray:
            if rows is None or not offsets[-1]:
                return np.full(offsets[-1], default, dtype)
            return np.concatenate([np.asarray(row, dtype) for row in rows])

        return cls(
            offsets,
            flat(items, 0, np.int32),
            flat(times, 0, np.int64),
            flat(weights, 1, np.float32),
        )

    @classmethod
    def from_log(
        cls,
        log: EventLog,
        user_ids: pd.Index,
        item_ids: pd.Index,
        slices: Sequence[int] | None = None,
    ) -> Self:
        """A row for each of `user_ids`. Events with other ids are left out."""
        users, items = user_ids.get_indexer(log.user_ids), item_ids.get_indexer(log.item_ids)
        return cls.from_codes(log, users, items, len(user_ids), slices)

    @classmethod
    def from_codes(
        cls,
        log: EventLog,
        user_codes: np.ndarray,
        item_codes: np.ndarray,
        n_users: int,
        slices: Sequence[int] | None = None,
    ) -> Self:
        """The same, given the code of each of the log's ids or -1. Events are spooled to disk."""
        lengths = np.zeros(len(user_codes), np.int64)
        items, times, weights = map(ragged.Spool, (np.int32, np.int64, np.float32))
        for batch in log.batches([USER, ITEM, TIME, WEIGHT], slices):
            users = batch[USER].indices.to_numpy()
            codes = item_codes[batch[ITEM].indices.to_numpy()]
            known = (user_codes[users] >= 0) & (codes >= 0)
            lengths += np.bincount(users[known], minlength=len(lengths))
            items.append(codes[known])
            times.append(batch[TIME].to_numpy()[known])
            weights.append(batch[WEIGHT].to_numpy()[known])
        streamed = cls(ragged.offsets_of(lengths), items.finish(), times.finish(), weights.finish())
        rows = np.full(n_users, -1)
        rows[user_codes[user_codes >= 0]] = np.flatnonzero(user_codes >= 0)
        if (np.diff(rows[rows >= 0]) < 0).any():
            return streamed.take(rows)
        # In the log's own order of users the events can stay on disk.
        return replace(streamed, offsets=ragged.offsets_of(np.where(rows >= 0, lengths[rows], 0)))

    def take(self, rows: ArrayLike, last: int | None = None) -> Self:
        """These rows, or only the `last` events of each. Row -1 gives an empty history."""
        starts, stops = ragged.bounds(self.offsets, rows)
        if last is not None:
            starts = np.maximum(starts, stops - last)
        offsets, events = ragged.spans(starts, stops)
        return type(self)(offsets, self.items[events], self.times[events], self.weights[events])

    def where(self, kept: np.ndarray) -> Self:
        """The same rows, with only the events of a mask."""
        offsets = ragged.offsets_of(kept)[self.offsets]
        return type(self)(offsets, self.items[kept], self.times[kept], self.weights[kept])

    def at_last_time(self) -> np.ndarray:
        """bool[events]: whether each is the last of its row, or ties with it."""
        return self.times == self.times[self.offsets[self.rows + 1] - 1]

    def continued(self, fresh: Histories, now: int, gap: int) -> Self:
        """Each row followed by its fresh events. Those have no times, and are put `gap` apart."""
        start, stored = np.full(len(self), now), self.lengths > 0
        start[stored] = np.maximum(now, self.times[self.offsets[1:][stored] - 1])
        rows = fresh.rows
        places = np.arange(1, len(rows) + 1) - fresh.offsets[rows]
        return self.followed_by(replace(fresh, times=start[rows] + gap * places))

    def in_time_order(self) -> Self:
        """Events that tie keep their order."""
        order = np.lexsort((self.times, self.rows))
        return type(self)(self.offsets, self.items[order], self.times[order], self.weights[order])

    def followed_by(self, later: Histories) -> Self:
        """Each row with the same row of `later` appended."""
        rows = np.concatenate([self.rows, later.rows])
        order = np.argsort(rows, kind="stable")
        return type(self)(
            self.offsets + later.offsets,
            np.concatenate([self.items, later.items])[order],
            np.concatenate([self.times, later.times])[order],
            np.concatenate([self.weights, later.weights])[order],
        )

    def ordinary_rows(self) -> np.ndarray:
        """Those with events, less outlying users such as bots."""
        lengths = self.lengths
        return np.flatnonzero((lengths > 0) & (lengths <= event_limit(lengths)))

    def by_recency(self, rows: np.ndarray) -> np.ndarray:
        """These rows, which have events, with the most recently active first."""
        return rows[np.argsort(-self.times[self.offsets[rows + 1] - 1], kind="stable")]

    def blocks(self, events: int = 1_000_000) -> Iterator[Self]:
        """Runs of whole rows with about `events` events each, to bound the memory of a pass."""
        cuts = np.searchsorted(self.offsets, np.arange(events, self.offsets[-1], events))
        edges = np.unique([0, *cuts, len(self)])
        for first, stop in zip(edges[:-1], edges[1:], strict=True):  # noqa: RUF007
            yield self.take(np.arange(first, stop))

    def blocks_without_outliers(self) -> Iterator[Self]:
        """`blocks`, less the events of outlying users such as bots."""
        limit = event_limit(self.lengths)
        for block in self.blocks():
            outlying = block.lengths > limit
            yield block.where(~outlying[block.rows]) if outlying.any() else block

    def item_counts(self, n_items: int) -> np.ndarray:
        counts = (np.bincount(block.items, minlength=n_items) for block in self.blocks())
        return sum(counts, np.zeros(n_items, np.int64))

    def matrix(self, n_items: int) -> sparse.csr_matrix:
        """How often each row had each item."""
        ones = np.ones(len(self.items), np.float32)
        counts = sparse.csr_matrix(
            (ones, self.items, self.offsets), shape=(len(self), n_items), copy=True
        )
        counts.sum_duplicates()
        return counts

    def save(self, folder: Path | str) -> None:
        ragged.save_arrays(Path(folder), vars(self))

    @classmethod
    def load(cls, folder: Path | str) -> Self:
        return cls(*ragged.map_arrays(Path(folder), (field.name for field in fields(cls))))


@dataclass(frozen=True)
class Queries:
    """What the query tower reads, a row per query. User code -1 is an unknown user."""

    users: np.ndarray
    user_features: FeatureRows
    histories: Histories
    context: FeatureRows | None = None

    def __len__(self) -> int:
        return len(self.users)
