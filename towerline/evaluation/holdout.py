"""The test users, what they took, and what was known before: the same for every system."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import csr_array

from towerline.data import ITEM, TEST, TIME, TRAIN, USER, VALIDATION, EventLog

DAY = 86_400
RECENT_SECONDS = 14 * DAY
HEAD_SHARE = 0.2
PAST = [TRAIN, VALIDATION]
ROW = USER  # A reserved name, which no context column can have.


@dataclass(frozen=True)
class Holdout:
    """Item codes are positions in the whole log's ids, so that unknown test items have one too."""

    item_ids: pd.Index
    user_ids: pd.Index
    """The users to score; ROW below is a position in these."""
    test_users: int
    """How many users have test events, sampled or not."""
    past: pd.DataFrame
    """ROW, ITEM and TIME of their events before the test slice."""
    test: pd.DataFrame
    """ROW, ITEM and the context of their test events that a list could hit."""
    counts: np.ndarray
    """Events by item before the test slice, of all users."""
    recent_counts: np.ndarray | None
    """The same for the last days; None without timestamps."""
    exclude_seen: bool

    @classmethod
    def of(cls, log: EventLog, exclude_seen: bool, max_users: int, seed: int) -> "Holdout":
        """Stream the log, keeping only counts by item and the events of a sample of users."""
        tested = np.zeros(len(log.user_ids), bool)
        for batch in log.batches([USER], [TEST]):
            tested[_codes(batch, USER)] = True
        users = sample(np.flatnonzero(tested), max_users, seed)
        past = _events_of(users, log, [TIME], PAST)
        test = _events_of(users, log, list(log.schema.context), [TEST])
        if exclude_seen:
            n_items = len(log.item_ids)
            test = test[~np.isin(_pairs(test, n_items), _pairs(past, n_items))]
        scored = pd.Index(np.unique(test[ROW]))
        return cls(
            item_ids=log.item_ids,
            user_ids=log.user_ids[users[scored]],
            test_users=int(tested.sum()),
            past=_renumbered(past, scored),
            test=_renumbered(test, scored),
            counts=_counts(log),
            recent_counts=_counts(log, _recent_start(log)) if log.schema.clock == "time" else None,
            exclude_seen=exclude_seen,
        )

    def matrix(self, events: pd.DataFrame, values: np.ndarray | None = None) -> csr_array:
        """[users, items]: the sum of `values`, or the count, of each pair's events."""
        values = np.ones(len(events)) if values is None else values
        shape = len(self.user_ids), len(self.item_ids)
        return csr_array((values, (events[ROW], events[ITEM])), shape=shape)

    @cached_property
    def had(self) -> csr_array:
        return self.matrix(self.past)

    @cached_property
    def wanted(self) -> csr_array:
        return self.matrix(self.test)

    @cached_property
    def history_lengths(self) -> np.ndarray:
        return np.bincount(self.past[ROW], minlength=len(self.user_ids))

    @cached_property
    def item_groups(self) -> dict[str, np.ndarray]:
        """Masks over items: the most popular fifth, the rest, and those that had no event."""
        cold = self.counts == 0
        head = np.zeros_like(cold)
        n_head = int(np.ceil(HEAD_SHARE * (~cold).sum()))
        head[np.argsort(-self.counts, kind="stable")[:n_head]] = True
        return {"head": head, "tail": ~head & ~cold, "cold": cold}


def sample(values: np.ndarray, size: int, seed: int) -> np.ndarray:
    """At most `size` of the values, in ascending order."""
    return np.sort(np.random.default_rng(seed).permutation(values)[:size])


def _codes(batch: pa.RecordBatch, column: str) -> np.ndarray:
    return batch.column(column).indices.to_numpy()


def _events_of(
    users: np.ndarray, log: EventLog, columns: list[str], slices: list[int]
) -> pd.DataFrame:
    row_of = np.full(len(log.user_ids), -1, np.int32)
    row_of[users] = np.arange(len(users))
    parts = []
    for batch in log.batches([USER, ITEM, *columns], slices):
        rows = row_of[_codes(batch, USER)]
        coded = {ROW: rows, ITEM: _codes(batch, ITEM)} | {name: batch[name] for name in columns}
        parts.append(pa.table(coded).filter(rows >= 0))
    if not parts:
        return pd.DataFrame(columns=[ROW, ITEM, *columns], dtype=np.int32)
    return pa.concat_tables(parts).to_pandas()


def _pairs(events: pd.DataFrame, n_items: int) -> np.ndarray:
    return events[ROW].to_numpy(np.int64) * n_items + events[ITEM].to_numpy()


def _renumbered(events: pd.DataFrame, rows: pd.Index) -> pd.DataFrame:
    events = events.assign(**{ROW: rows.get_indexer(events[ROW])})
    return events[events[ROW] >= 0].reset_index(drop=True)


def _counts(log: EventLog, since: float = -np.inf) -> np.ndarray:
    counts = np.zeros(len(log.item_ids), np.int64)
    for batch in log.batches([ITEM, TIME], PAST):
        np.add.at(counts, _codes(batch, ITEM)[batch[TIME].to_numpy() > since], 1)
    return counts


def _recent_start(log: EventLog) -> float:
    """The last 14 days before the test slice, or the last tenth of a shorter log."""
    times = (batch[TIME].to_numpy() for batch in log.batches([TIME], PAST) if len(batch))
    ends = np.array([(part.min(), part.max()) for part in times])
    return ends.max() - min(RECENT_SECONDS, np.ptp(ends) / 10)
