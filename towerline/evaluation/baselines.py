"""Popularity, repeat-purchase and co-visitation baselines.

Time and memory scale with users times k, not with the catalogue.
"""

import numpy as np
from scipy.sparse import csr_array

from towerline.data import TIME
from towerline.dates import DAY
from towerline.evaluation.holdout import ROW, Holdout
from towerline.features import Histories
from towerline.ranking.item_tables import largest_in_rows
from towerline.threads import map_in_threads

HALF_LIFE_SECONDS = 60 * DAY
# Co-visitation: the largest distance between two events, and how many recent events of a user are
# summed, with exponential decay.
WINDOW, HISTORY_LENGTH, DECAY = 5, 20, 0.7
BACKWARD_WEIGHT, SELF_WEIGHT, SMOOTHING = 0.5, 0.25, 3
MAX_EVENTS, MAX_NEIGHBOURS = 3_000_000, 200
_USERS_PER_BLOCK = 1_000


def baseline_lists(
    holdout: Holdout, catalogue: np.ndarray, k: int, covisits: csr_array
) -> dict[str, np.ndarray]:
    """[users, k] lists of the `catalogue` codes, from each baseline that the data allows."""
    orders = {"popular": catalogue[np.argsort(-holdout.counts[catalogue], kind="stable")]}
    best = orders["popular"]
    if holdout.recent_counts is not None:
        best = orders["recent"] = best[np.argsort(-holdout.recent_counts[best], kind="stable")]
    eligible = np.zeros(len(holdout.item_ids), bool)
    eligible[catalogue] = True
    excluded = _mask_columns(holdout.excluded, eligible)
    lists = {name: _first_not_in(excluded, order, k) for name, order in orders.items()}

    def scored_first(scores: csr_array, rows: slice) -> np.ndarray:
        scores = _mask_columns(scores - scores.multiply(excluded[rows] > 0), eligible)
        return _scored_items_first(scores, excluded[rows], best, k)

    blocks = [slice(n, n + _USERS_PER_BLOCK) for n in range(0, excluded.shape[0], _USERS_PER_BLOCK)]
    if not holdout.exclude_seen:
        repeats = _repeat_scores(holdout)
        lists["again"] = np.concatenate([scored_first(repeats[rows], rows) for rows in blocks])
    latest = _latest_events(holdout)

    def follows(rows: slice) -> np.ndarray:
        return scored_first(latest[rows] @ covisits + SELF_WEIGHT * latest[rows], rows)

    lists["follows"] = np.concatenate(map_in_threads(follows, blocks))
    return lists


def recent_users(past: Histories) -> Histories:
    """What baselines count: a large log is limited to its most recently active users."""
    users = past.by_recency(past.ordinary_rows())
    return past.take(users[: np.searchsorted(past.lengths[users].cumsum(), MAX_EVENTS) + 1])


def count_covisits(past: Histories, n_items: int) -> csr_array:
    """[items, items]: each item's top co-visitation counts, normalised by its popularity."""
    events = recent_users(past)
    rows, items, near = events.rows, events.items, csr_array((n_items, n_items), dtype="f")
    for step in range(1, WINDOW + 1):
        same = rows[step:] == rows[:-step]
        pairs = items[:-step][same], items[step:][same]
        near += csr_array((np.full(same.sum(), 1 / step, "f"), pairs), near.shape)
    near += BACKWARD_WEIGHT * near.T
    rows, places = _rows_and_positions(near)
    kept = np.lexsort((-near.data, rows))[places < MAX_NEIGHBOURS]
    shares = near.data[kept] / (np.bincount(items, minlength=n_items) + SMOOTHING)[rows[kept]]
    return csr_array((shares, (rows[kept], near.indices[kept])), near.shape)


def _latest_events(holdout: Holdout) -> csr_array:
    ago = holdout.past.groupby(ROW).cumcount(ascending=False).to_numpy()
    return holdout.matrix(holdout.past[ago < HISTORY_LENGTH], DECAY ** ago[ago < HISTORY_LENGTH])


def _mask_columns(matrix: csr_array, columns: np.ndarray) -> csr_array:
    kept = csr_array(matrix.multiply(columns))
    kept.eliminate_zeros()
    return kept


def _repeat_scores(holdout: Holdout) -> csr_array:
    """[users, items]: interaction counts with exponential time decay."""
    past = holdout.past
    if holdout.recent_counts is None:
        # Without timestamps, the order of events can only break ties.
        return holdout.matrix(past, 1 + 1e-6 * past.groupby(ROW)[TIME].rank(pct=True).to_numpy())
    age = past[TIME].max() - past[TIME].to_numpy()
    return holdout.matrix(past, 0.5 ** (age / HALF_LIFE_SECONDS))


def _first_not_in(own: csr_array, order: np.ndarray, k: int) -> np.ndarray:
    """For each row, the first k items of `order` that are not in that row of `own`."""
    ranks = csr_array((own.data, _ranks(own, order), own.indptr), own.shape).sorted_indices()
    rows, places = _rows_and_positions(ranks)
    # Each skipped item shifts the list by one from the position that it would have had.
    positions = ranks.indices - places
    near = positions < k
    pushes = np.zeros((own.shape[0], k), np.int32)
    np.add.at(pushes, (rows[near], positions[near]), 1)
    listed = np.arange(k) + pushes.cumsum(axis=1)
    return np.append(order, -1)[np.minimum(listed, len(order))]


def _scored_items_first(
    scores: csr_array, excluded: csr_array, order: np.ndarray, k: int
) -> np.ndarray:
    """Each row's scored items, best first, then the others that are not excluded, in `order`."""
    after_scored = np.maximum(np.arange(k) - np.diff(scores.indptr)[:, None], 0)
    lists = np.take_along_axis(_first_not_in(scores + excluded, order, k), after_scored, axis=1)
    rows, _ = _rows_and_positions(scores)
    # Only scores near a row's best k need the slow, exact sort.
    near = np.flatnonzero(scores.data >= _lower_bounds(scores, rows, k)[rows])
    rows, ranks = rows[near], _ranks(scores, order)[near]
    places = np.arange(len(rows)) - np.searchsorted(rows, rows)
    items = scores.indices[near][np.lexsort((ranks, -scores.data[near], rows))]
    lists[rows[places < k], places[places < k]] = items[places < k]
    return lists


def _lower_bounds(scores: csr_array, rows: np.ndarray, k: int) -> np.ndarray:
    """For each row, a value that its best k scores reach."""
    best, bounds = largest_in_rows(rows, scores.data, k), np.full(scores.shape[0], np.inf)
    np.minimum.at(bounds, rows[best], scores.data[best])
    return bounds


def _ranks(own: csr_array, order: np.ndarray) -> np.ndarray:
    rank_of = np.zeros(own.shape[1], np.int32)
    rank_of[order] = np.arange(len(order))
    return rank_of[own.indices]


def _rows_and_positions(matrix: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Each entry's row, and its position within that row."""
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    return rows, np.arange(matrix.nnz) - matrix.indptr[rows]
