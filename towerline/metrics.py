"""Ranking metrics, one value per query, for whole batches of lists at once."""

from collections.abc import Iterable

import numpy as np
from scipy.sparse import csr_array

MEASURES = ("recall", "ndcg", "mrr", "hit_rate")


def ranking_metrics(
    lists: np.ndarray, wanted: csr_array, ks: Iterable[int] = (10,)
) -> dict[str, np.ndarray]:
    """Recall, NDCG, MRR and hit rate of each list at each cut-off, keyed like `ndcg@10`.

    lists: [queries, length] item codes, best first, padded with -1.
    wanted: [queries, items]; any entry other than zero is one wanted item, whatever its size.
    Recall divides by all wanted items, even when there are more than k. A query that wants
    nothing scores 0.
    """
    wanted = csr_array(wanted != 0)
    n_wanted = np.diff(wanted.indptr)
    rows, ranks = _hits(lists, wanted)
    best_rank = np.full(len(lists), np.inf)
    np.minimum.at(best_rank, rows, ranks)

    metrics = {}
    for k in ks:
        near = ranks <= k
        found = np.bincount(rows[near], minlength=len(lists))
        gain = np.bincount(rows[near], _discount(ranks[near]), minlength=len(lists))
        ideal_gains = _discount(np.arange(1, k + 1)).cumsum()
        metrics[f"recall@{k}"] = found / np.maximum(n_wanted, 1)
        metrics[f"ndcg@{k}"] = gain / ideal_gains[np.clip(n_wanted, 1, k) - 1]
        metrics[f"mrr@{k}"] = (best_rank <= k) / best_rank
        metrics[f"hit_rate@{k}"] = (found > 0).astype(float)
    return metrics


def without(lists: np.ndarray, had: csr_array) -> np.ndarray:
    """The lists less each query's own items in `had`, closed up and padded with -1."""
    rows = np.arange(len(lists))[:, None]
    own = had[rows, np.maximum(lists, 0)].toarray() > 0
    return np.where(own, -1, lists)[rows, np.argsort(own, axis=1, kind="stable")]


def coverage(lists: np.ndarray, n_items: int) -> float:
    """The share of a catalogue of `n_items` that is in at least one list."""
    return np.count_nonzero(np.bincount(lists[lists >= 0])) / n_items


def _discount(ranks: np.ndarray) -> np.ndarray:
    return 1 / np.log2(ranks + 1)


def _hits(lists: np.ndarray, wanted: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """The row and the rank (from 1) at which each wanted item is first listed."""
    rows, places = np.nonzero((lists >= 0) & (lists < wanted.shape[1]))
    if not len(rows):
        return rows, places
    items = lists[rows, places]
    hit = wanted[rows, items]
    rows, places, items = rows[hit], places[hit], items[hit]
    _, first = np.unique(rows * wanted.shape[1] + items, return_index=True)
    return rows[first], places[first] + 1
