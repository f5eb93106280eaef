"""Held-out events of a sample of users, as queries with their relevant items."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from towerline.data import EventLog
from towerline.dates import DAY
from towerline.features.histories import Histories, Queries
from towerline.features.rows import FeatureRows
from towerline.features.surges import surging_items
from towerline.questions import FIRST_VISIT, NEXT_EVENT, Question

LONGEST_WAIT_IN_A_VISIT = 1_800


def prediction_horizon(log: EventLog) -> int | None:
    """The prediction horizon in seconds: the length of the validation slice."""
    if log.schema.clock != "time":
        return None
    start, stop = log.split.validation_start, log.split.test_start
    return max(int(stop - start), 1) if start is not None and stop is not None else 14 * DAY


def median_gap(histories: Histories, clock: str) -> int:
    """The median wait between two events of one visit: 0 for baskets, and 1 for an `order`."""
    if clock != "time":
        return int(clock == "order")
    counts = np.zeros(LONGEST_WAIT_IN_A_VISIT, np.int64)
    for block in histories.blocks_without_outliers():
        waits = np.diff(block.times)[np.diff(block.rows) == 0]
        counts += np.bincount(waits[(waits >= 0) & (waits < len(counts))], minlength=len(counts))
    return int(np.searchsorted(counts.cumsum(), counts.sum() / 2))


def visit_starts(histories: Histories, clock: str) -> np.ndarray:
    """bool[events]: the first of each visit. Without timestamps, a visit is events that tie."""
    wait = LONGEST_WAIT_IN_A_VISIT if clock == "time" else 0
    starts = np.diff(histories.times, prepend=0) > wait
    starts[histories.offsets[:-1][histories.lengths > 0]] = True
    return starts


@dataclass(frozen=True)
class ValidationSet:
    past: Histories
    """The earlier events of all users."""
    queries: Queries
    relevant: sparse.csr_matrix
    exclude_seen: bool
    surging: np.ndarray
    """bool[items]: those that spike in the slice. They are neither positives nor negatives."""
    users: np.ndarray
    """Each query's row in `past`."""


@dataclass(frozen=True)
class HeldOutSlice:
    """All users' events before a slice and in it."""

    log: EventLog
    user_features: FeatureRows
    past: Histories
    later: Histories
    surging: np.ndarray
    listable: np.ndarray
    """bool[items]: those in the catalogue."""

    @classmethod
    def of(
        cls,
        log: EventLog,
        fitted_users: pd.Index,
        item_ids: pd.Index,
        user_features: FeatureRows,
        of_slice: int,
    ) -> Self:
        """In the codes of a model that was fitted with these users and items."""
        # A slice that is newer than the model has sessions that it never saw.
        user_ids = fitted_users.append(log.user_ids.difference(fitted_users))
        past, later = (
            Histories.from_log(log, user_ids, item_ids, slices)
            for slices in (range(of_slice), [of_slice])
        )
        surging = np.zeros(len(item_ids), bool)
        if log.split.method == "time" and (span := prediction_horizon(log)):
            surging = surging_items(past, later, len(item_ids), span)
        listable = np.append(log.in_catalogue(), False)[log.item_ids.get_indexer(item_ids)]
        return cls(log, user_features, past, later, surging, listable)

    def windows(self, question: Question, count: int) -> Iterator[Self]:
        """This slice and, with a split by time, parts of it that give other queries."""
        yield (window := self)
        if self.log.split.method != "time" or not len(self.later.items):
            return
        if question == NEXT_EVENT:
            for _ in range(count - 1):
                window = replace(window, later=window.later.where(~window.later.at_last_time()))
                yield window
            return
        before = self.later.times < np.median(self.later.times)
        yield replace(self, later=self.later.where(before))
        past = self.past.followed_by(self.later.where(before))
        yield replace(self, past=past, later=self.later.where(~before))

    def ask(self, question: Question, max_users: int, seed: int) -> ValidationSet:
        log, past, later = self.log, self.past, self.later
        n_items, exclude_seen = len(self.surging), log.seen == "exclude"
        # An item with neither events nor features cannot be predicted.
        known = (past.item_counts(n_items) > 0) | bool(log.schema.item_features)
        if question == NEXT_EVENT:
            askable = later.where(~later.at_last_time()).lengths > 0
        else:
            askable = (later.lengths > 0) & ((past.lengths == 0) == (question == FIRST_VISIT))
        users = np.random.default_rng(seed).permutation(np.flatnonzero(askable))
        users = np.sort(users[:max_users])
        histories, later = past.take(users), later.take(users)
        if question == NEXT_EVENT:
            last, gap = later.at_last_time(), median_gap(past, log.schema.clock)
            histories = histories.continued(later.where(~last & known[later.items]), past.now, gap)
            later = later.where(last & (histories.lengths > 0)[later.rows])
        relevant = later.where((known & ~self.surging)[later.items]).matrix(n_items)
        if exclude_seen:
            relevant = relevant - relevant.multiply(histories.matrix(n_items) > 0)
        rows = np.flatnonzero(np.diff(relevant.indptr))
        codes = np.where(users < len(self.user_features), users, -1)[rows]
        queries = Queries(codes, self.user_features.take(codes), histories.take(rows))
        relevant = relevant[rows].sorted_indices()
        return ValidationSet(past, queries, relevant, exclude_seen, self.surging, users[rows])
