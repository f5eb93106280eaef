"""Held-out events of a sample of users, as queries with their relevant items."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from towerline.data import VALIDATION, EventLog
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


@dataclass(frozen=True)
class ValidationSet:
    past: Histories
    """The earlier events of all users."""
    queries: Queries
    relevant: sparse.csr_matrix
    exclude_seen: bool
    surging: np.ndarray
    """bool[items]: those that spike in the slice. They are neither positives nor negatives."""

    @classmethod
    def of(
        cls,
        log: EventLog,
        fitted_users: pd.Index,
        item_ids: pd.Index,
        user_features: FeatureRows,
        question: Question,
        max_users: int,
        seed: int,
        of_slice: int = VALIDATION,
    ) -> Self:
        """In the codes of a model that was fitted with these users and items."""
        # A slice that is newer than the model has sessions that it never saw.
        user_ids = fitted_users.append(log.user_ids.difference(fitted_users))
        past, later = (
            Histories.from_log(log, user_ids, item_ids, slices)
            for slices in (range(of_slice), [of_slice])
        )
        n_items, exclude_seen = len(item_ids), log.seen == "exclude"
        # An item with neither events nor features cannot be predicted.
        known = (past.item_counts(n_items) > 0) | bool(log.schema.item_features)
        surging = np.zeros(n_items, bool)
        if log.split.method == "time" and (span := prediction_horizon(log)):
            surging = surging_items(past, later, n_items, span)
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
        relevant = later.where((known & ~surging)[later.items]).matrix(n_items)
        if exclude_seen:
            relevant = relevant - relevant.multiply(histories.matrix(n_items) > 0)
        rows = np.flatnonzero(np.diff(relevant.indptr))
        users = np.where(users < len(fitted_users), users, -1)[rows]
        queries = Queries(users, user_features.take(users), histories.take(rows))
        return cls(past, queries, relevant[rows].sorted_indices(), exclude_seen, surging)
