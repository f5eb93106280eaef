"""The validation events of a sample of users as questions, and how well the towers answer them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import faiss
import numpy as np
from scipy import sparse

from towerline.data import VALIDATION, EventLog
from towerline.features import FeatureExtractor, Histories, Queries
from towerline.features.surges import surging_items
from towerline.metrics import ranking_metrics, without
from towerline.questions import FIRST_VISIT, NEXT_EVENT, Question

if TYPE_CHECKING:
    from towerline.model.recommender import Recommender

DAY = 86_400
K = 10
# Finding the top K unseen items of heavy users exactly would slow the search for everyone.
SEARCH_DEPTH = 256
LONGEST_WAIT_IN_A_VISIT = 1_800


def span_of(log: EventLog) -> int | None:
    """How many seconds ahead lists are meant for: as far as validation looks."""
    if log.schema.clock != "time":
        return None
    start, stop = log.split.validation_start, log.split.test_start
    return max(int(stop - start), 1) if start is not None and stop is not None else 14 * DAY


def usual_gap(histories: Histories, clock: str) -> int:
    """The median wait between two events of one visit: 0 for baskets, and 1 for an `order`."""
    if clock != "time":
        return int(clock == "order")
    counts = np.zeros(LONGEST_WAIT_IN_A_VISIT, np.int64)
    for block in histories.ordinary_blocks():
        waits = np.diff(block.times)[np.diff(block.rows) == 0]
        counts += np.bincount(waits[(waits >= 0) & (waits < len(counts))], minlength=len(counts))
    return int(np.searchsorted(counts.cumsum(), counts.sum() / 2))


@dataclass(frozen=True)
class HeldOut:
    past: Histories
    """The earlier events of all users."""
    queries: Queries
    wanted: sparse.csr_matrix
    exclude_seen: bool
    surging: np.ndarray
    """bool[items]: those that took over the slice. They are neither wanted nor to be avoided."""

    @classmethod
    def of(
        cls,
        extractor: FeatureExtractor,
        log: EventLog,
        question: Question,
        max_users: int,
        seed: int,
        of_slice: int = VALIDATION,
    ) -> Self:
        # A slice that is newer than the extractor has sessions that it never saw.
        user_ids = extractor.user_ids_.append(log.user_ids.difference(extractor.user_ids_))
        past, later = (
            Histories.from_log(log, user_ids, extractor.item_ids_, slices)
            for slices in (range(of_slice), [of_slice])
        )
        n_items, exclude_seen = len(extractor.item_ids_), log.seen == "exclude"
        # With neither events nor features, nothing could have told of an item.
        known = (past.item_counts(n_items) > 0) | bool(extractor.schema.item_features)
        surging = np.zeros(n_items, bool)
        if log.split.method == "time" and (span := span_of(log)):
            surging = surging_items(past, later, n_items, span)
        if question == NEXT_EVENT:
            askable = later.where(~later.at_last_time()).lengths > 0
        else:
            askable = (later.lengths > 0) & ((past.lengths == 0) == (question == FIRST_VISIT))
        users = np.random.default_rng(seed).permutation(np.flatnonzero(askable))
        users = np.sort(users[:max_users])
        histories, later = past.take(users), later.take(users)
        if question == NEXT_EVENT:
            last, gap = later.at_last_time(), usual_gap(past, log.schema.clock)
            histories = histories.continued(later.where(~last & known[later.items]), past.now, gap)
            later = later.where(last & (histories.lengths > 0)[later.rows])
        wanted = later.where((known & ~surging)[later.items]).matrix(n_items)
        if exclude_seen:
            wanted = wanted - wanted.multiply(histories.matrix(n_items) > 0)
        rows = np.flatnonzero(np.diff(wanted.indptr))
        users = np.where(users < len(extractor.user_ids_), users, -1)[rows]
        queries = Queries(users, extractor.user_features_.take(users), histories.take(rows))
        return cls(past, queries, wanted[rows].sorted_indices(), exclude_seen, surging)

    def ndcg(self, recommender: "Recommender") -> np.ndarray:
        """Each user's NDCG@10 over the whole catalogue."""
        items, histories = recommender.encode_items(), self.queries.histories
        seen = min(histories.lengths.max(), SEARCH_DEPTH) if self.exclude_seen else 0
        depth = int(min(K + seen, len(items)))
        users = recommender.encode_users(self.queries)
        _, lists = faiss.knn(users, items, depth, faiss.METRIC_INNER_PRODUCT)
        if self.exclude_seen:
            lists = without(lists, histories.matrix(len(items)))
        return ranking_metrics(lists[:, :K], self.wanted, ks=(K,))[f"ndcg@{K}"]
