"""The validation events of a sample of users, and how well the towers rank them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import faiss
import numpy as np
from scipy import sparse

from towerline.data import VALIDATION, EventLog
from towerline.features import FeatureExtractor, Histories, Queries
from towerline.metrics import ranking_metrics

if TYPE_CHECKING:
    from towerline.model.recommender import Recommender

DAY = 86_400
K = 10
# Finding the top K unseen items of heavy users exactly would slow the search for everyone.
SEARCH_DEPTH = 256


def span_of(log: EventLog) -> int | None:
    """How many seconds ahead lists are meant for: as far as validation looks."""
    if log.schema.clock != "time":
        return None
    start, stop = log.split.validation_start, log.split.test_start
    return max(int(stop - start), 1) if start is not None and stop is not None else 14 * DAY


@dataclass(frozen=True)
class HeldOut:
    past: Histories
    """The earlier events of all users."""
    queries: Queries
    wanted: sparse.csr_matrix
    exclude_seen: bool

    @classmethod
    def of(
        cls,
        extractor: FeatureExtractor,
        log: EventLog,
        max_users: int,
        seed: int,
        of_slice: int = VALIDATION,
    ) -> Self:
        past, later = (extractor.transform(log, each) for each in (range(of_slice), [of_slice]))
        n_items, exclude_seen = len(extractor.item_ids_), log.seen == "exclude"
        users = np.flatnonzero((later.lengths > 0) & (past.lengths > 0))
        users = np.sort(np.random.default_rng(seed).permutation(users)[:max_users])
        wanted = later.take(users).matrix(n_items)
        if exclude_seen:
            wanted = wanted - wanted.multiply(past.take(users).matrix(n_items) > 0)
        if not extractor.schema.item_features:
            # With neither events nor features, nothing could have told of an item.
            wanted = wanted.multiply(past.item_counts(n_items) > 0).tocsr()
            wanted.eliminate_zeros()
        any_wanted = np.diff(wanted.indptr) > 0
        users = users[any_wanted]
        queries = Queries(users, extractor.user_features_.take(users), past.take(users))
        return cls(past, queries, wanted[any_wanted].sorted_indices(), exclude_seen)

    def ndcg(self, recommender: "Recommender") -> np.ndarray:
        """Each user's NDCG@10 over the whole catalogue."""
        items, histories = recommender.encode_items(), self.queries.histories
        seen = min(histories.lengths.max(), SEARCH_DEPTH) if self.exclude_seen else 0
        depth = int(min(K + seen, len(items)))
        users = recommender.encode_users(self.queries)
        _, lists = faiss.knn(users, items, depth, faiss.METRIC_INNER_PRODUCT)
        if self.exclude_seen:
            rows = np.arange(len(lists))[:, None]
            had = histories.matrix(len(items))[rows, np.maximum(lists, 0)].toarray() > 0
            lists = np.where(had, -1, lists)[rows, np.argsort(had, axis=1, kind="stable")]
        return ranking_metrics(lists[:, :K], self.wanted, ks=(K,))[f"ndcg@{K}"]
