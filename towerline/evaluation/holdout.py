"""The holdout: test users, their target events and their histories, shared by all systems."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import csr_array

from towerline import ragged
from towerline.data import ITEM, SLICE, TEST, TIME, TRAIN, USER, VALIDATION, WEIGHT, EventLog
from towerline.dates import DAY
from towerline.features import Histories
from towerline.questions import NEXT_EVENT, NEXT_VISIT, Question

RECENT_SECONDS = 14 * DAY
HEAD_SHARE = 0.2
PAST = [TRAIN, VALIDATION]
ROW = USER  # A reserved name, which no context column can have.
_COLUMNS = [TIME, WEIGHT, SLICE]


@dataclass(frozen=True)
class Holdout:
    """Item codes are positions in the whole log's ids, so that unknown test items have one too."""

    item_ids: pd.Index
    user_ids: pd.Index
    """The users to score; ROW below is a position in these."""
    test_users: int
    """How many users have test events, sampled or not."""
    past: pd.DataFrame
    """ROW, ITEM, TIME, WEIGHT and SLICE of their histories, sorted by user and time.

    Test events among these are sent with the query, as fresh events.
    """
    test: pd.DataFrame
    """The same columns, and the context, of their test events on recommendable items."""
    counts: np.ndarray
    """Events by item before the test slice, of all users but outliers."""
    recent_counts: np.ndarray | None
    """The same for the most recent days; None without timestamps."""
    exclude_seen: bool
    in_catalogue: np.ndarray
    """bool[items]: whether each item can be recommended."""
    dislikes: pd.DataFrame
    """ROW and ITEM of the dislikes in force before the test slice."""
    question: Question = NEXT_VISIT

    @classmethod
    def of(
        cls, log: EventLog, past: Histories, max_users: int, seed: int
    ) -> dict[Question, Holdout]:
        """A holdout of sampled users for each task. `past` has all events before the test slice."""
        tested = np.zeros(len(log.user_ids), bool)
        for batch in log.batches([USER], [TEST]):
            tested[_codes(batch, USER)] = True
        users = sample(np.flatnonzero(tested), max_users, seed)
        n_items, timed = len(log.item_ids), log.schema.clock == "time"
        disliked = log.before_test().dislikes()
        rows = log.user_ids[users].get_indexer(disliked[USER])
        dislikes = pd.DataFrame({ROW: rows, ITEM: log.item_ids.get_indexer(disliked[ITEM])})
        visit = cls(
            item_ids=log.item_ids,
            user_ids=log.user_ids[users],
            test_users=int(tested.sum()),
            past=_events_of(users, log, _COLUMNS, PAST),
            test=_events_of(users, log, [*_COLUMNS, *log.schema.context], [TEST]),
            counts=_counts(past, n_items),
            recent_counts=_counts(past, n_items, _recent_start(past)) if timed else None,
            exclude_seen=False,
            in_catalogue=log.in_catalogue(),
            dislikes=dislikes[(dislikes >= 0).all(axis=1)],
        )
        # Only a split by time keeps a user's successive events in one slice.
        holdouts = [visit, visit._next_event()] if log.split.method == "time" else [visit]
        return {holdout.question: holdout for holdout in holdouts}

    def _next_event(self) -> Holdout:
        last = self.histories(self.test).at_last_time()
        fresh = self.test[~last][self.past.columns]
        n_items = len(self.item_ids)
        taken_again = np.isin(_pairs(self.dislikes, n_items), _pairs(fresh, n_items))
        return replace(
            self,
            dislikes=self.dislikes[~taken_again],
            question=NEXT_EVENT,
            past=pd.concat([self.past, fresh]).sort_values(ROW, kind="stable"),
            test=self.test[last & self.test[ROW].isin(fresh[ROW])],
        )

    def scorable(self, exclude_seen: bool, in_catalogue: np.ndarray) -> Holdout:
        """Only the test events on recommendable items, and the users who have one."""
        return replace(self, exclude_seen=exclude_seen, in_catalogue=in_catalogue)._pruned()

    def _pruned(self) -> Holdout:
        test, n_items = self.test[self.in_catalogue[self.test[ITEM]]], len(self.item_ids)
        test = test[~np.isin(_pairs(test, n_items), _pairs(self._excluded_events, n_items))]
        scored = pd.Index(np.unique(test[ROW]))
        past, test, dislikes = (_renumbered(e, scored) for e in (self.past, test, self.dislikes))
        user_ids = self.user_ids[scored]
        return replace(self, user_ids=user_ids, past=past, test=test, dislikes=dislikes)

    @property
    def _excluded_events(self) -> pd.DataFrame:
        seen = [self.past[[ROW, ITEM]]] if self.exclude_seen else []
        return pd.concat([self.dislikes, *seen])

    def histories(self, events: pd.DataFrame) -> Histories:
        offsets = ragged.offsets_of(np.bincount(events[ROW], minlength=len(self.user_ids)))
        return Histories(offsets, *(events[name].to_numpy() for name in (ITEM, TIME, WEIGHT)))

    @cached_property
    def fresh(self) -> Histories:
        return self.histories(self.past[self.past[SLICE] == TEST])

    def matrix(self, events: pd.DataFrame, values: np.ndarray | None = None) -> csr_array:
        """[users, items]: the sum of `values`, or the count, of each pair's events."""
        values = np.ones(len(events)) if values is None else values
        shape = len(self.user_ids), len(self.item_ids)
        return csr_array((values, (events[ROW], events[ITEM])), shape=shape)

    @cached_property
    def seen(self) -> csr_array:
        return self.matrix(self.past)

    @property
    def excluded(self) -> csr_array:
        """[users, items]: the items that must not be recommended to each user."""
        return self.matrix(self._excluded_events)

    @cached_property
    def relevant(self) -> csr_array:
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


def _counts(past: Histories, n_items: int, since: float = -np.inf) -> np.ndarray:
    counts = np.zeros(n_items, np.int64)
    for block in past.blocks_without_outliers():
        counts += np.bincount(block.items[block.times > since], minlength=n_items)
    return counts


def _recent_start(past: Histories) -> float:
    """The last 14 days before the test slice, or the last tenth of a shorter log."""
    return past.now - min(RECENT_SECONDS, (past.now - past.times.min()) / 10)
