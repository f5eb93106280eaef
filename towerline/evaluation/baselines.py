"""Lists that need no model. Time and memory follow users times k, not the catalogue."""

import numpy as np
from scipy.sparse import csr_array

from towerline.data import TIME
from towerline.evaluation.holdout import DAY, ROW, Holdout

HALF_LIFE_SECONDS = 60 * DAY


def baseline_lists(holdout: Holdout, catalogue: np.ndarray, k: int) -> dict[str, np.ndarray]:
    """[users, k] lists of the `catalogue` codes, from each baseline that the data allows."""
    orders = {"popular": catalogue[np.argsort(-holdout.counts[catalogue], kind="stable")]}
    best = orders["popular"]
    if holdout.recent_counts is not None:
        best = orders["recent"] = best[np.argsort(-holdout.recent_counts[best], kind="stable")]
    if holdout.exclude_seen:
        return {name: _first_not_in(holdout.had, order, k) for name, order in orders.items()}
    nothing = csr_array(holdout.had.shape)
    lists = {name: _first_not_in(nothing, order, k) for name, order in orders.items()}
    return lists | {"again": _own_items_first(_affinity(holdout), best, k)}


def _affinity(holdout: Holdout) -> csr_array:
    """How much each user took each item, with recent events counting for more."""
    past = holdout.past
    if holdout.recent_counts is None:
        # Without timestamps, the order of events can only break ties.
        return holdout.matrix(past, 1 + 1e-6 * past.groupby(ROW)[TIME].rank(pct=True).to_numpy())
    age = past[TIME].max() - past[TIME].to_numpy()
    return holdout.matrix(past, 0.5 ** (age / HALF_LIFE_SECONDS))


def _first_not_in(own: csr_array, order: np.ndarray, k: int) -> np.ndarray:
    """For each row, the first k items of `order` that are not its own."""
    ranks = csr_array((own.data, _ranks(own, order), own.indptr), own.shape).sorted_indices()
    rows, places = _rows_and_places(ranks)
    # An own item pushes back every list position from the one it would have had.
    positions = ranks.indices - places
    near = positions < k
    pushes = np.zeros((own.shape[0], k), np.int32)
    np.add.at(pushes, (rows[near], positions[near]), 1)
    listed = np.arange(k) + pushes.cumsum(axis=1)
    return np.append(order, -1)[np.minimum(listed, len(order))]


def _own_items_first(affinity: csr_array, order: np.ndarray, k: int) -> np.ndarray:
    """Each row's own items by affinity, then the other items in `order`."""
    after_own = np.maximum(np.arange(k) - np.diff(affinity.indptr)[:, None], 0)
    lists = np.take_along_axis(_first_not_in(affinity, order, k), after_own, axis=1)
    rows, places = _rows_and_places(affinity)
    items = affinity.indices[np.lexsort((_ranks(affinity, order), -affinity.data, rows))]
    lists[rows[places < k], places[places < k]] = items[places < k]
    return lists


def _ranks(own: csr_array, order: np.ndarray) -> np.ndarray:
    rank_of = np.zeros(own.shape[1], np.int32)
    rank_of[order] = np.arange(len(order))
    return rank_of[own.indices]


def _rows_and_places(matrix: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Each entry's row, and its place within that row."""
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    return rows, np.arange(matrix.nnz) - matrix.indptr[rows]
