"""Counts the item-to-item tables, in time that is linear in the events."""

from bisect import bisect
from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy import sparse

from towerline import ragged
from towerline.features import Histories
from towerline.ranking.item_tables import ItemTable, largest_in_rows
from towerline.robust import event_limit
from towerline.threads import map_in_threads

WINDOW, SMOOTHING = 10, 3
COVISITS, NEIGHBOURS, LOOKALIKES = 40, 64, 30
LONGEST_HISTORY, LONGEST_POSTINGS = 200, 200
# The products that one table may take: so many, and so many more for each entry of its input.
_PRODUCTS, _PRODUCTS_AN_ENTRY = 60_000_000, 10
_PRODUCTS_PER_BLOCK = 2_000_000


def count_covisits(histories: Histories, n_items: int) -> ItemTable:
    """Items within `WINDOW` events of each other, where nearer counts more.

    One kind of value is the share of an item's events that the other follows. The second counts
    both directions, as a cosine, and picks the entries that are kept.
    """
    follows, counts = sparse.csr_array((n_items, n_items), dtype=np.float32), np.zeros(n_items)
    for block in histories.blocks_without_outliers():
        rows, items = block.rows, block.items
        counts += np.bincount(items, minlength=n_items)
        earlier, later, weights = [], [], []
        for step in range(1, WINDOW + 1):
            paired = (rows[step:] == rows[:-step]) & (items[step:] != items[:-step])
            earlier.append(items[:-step][paired])
            later.append(items[step:][paired])
            weights.append(np.full(paired.sum(), 1 / step, np.float32))
        pairs = np.concatenate(earlier), np.concatenate(later)
        follows += sparse.csr_array((np.concatenate(weights), pairs), follows.shape)
    norms = _diagonal((counts + SMOOTHING) ** -0.5)
    both = sparse.csr_array(follows + follows.T)
    table = _pruned(lambda rows: norms[rows] @ both @ norms, np.diff(both.indptr), COVISITS)
    if not len(table.items):
        return ItemTable.empty(n_items, kinds=2)
    rows = ragged.row_of_each(table.offsets)
    forward = follows[rows, table.items] / (counts + SMOOTHING)[rows]
    return ItemTable(table.offsets, table.items, np.vstack([table.values, forward], dtype="f"))


def count_neighbours(histories: Histories, n_items: int) -> ItemTable:
    """A two-hop walk over users' whole histories, damped by their lengths and by popularity."""
    lengths = histories.lengths
    users = np.flatnonzero((lengths > 0) & (lengths <= event_limit(lengths)))
    last = _longest_within(lambda n: np.square(lengths[users].clip(0, n)).sum(), lengths.sum())
    had = sparse.csr_array(histories.take(users, min(last, LONGEST_HISTORY)).matrix(n_items))
    had.data[:] = 1
    by_user, by_item = np.diff(had.indptr), np.bincount(had.indices, minlength=n_items) + 1
    to_users = sparse.csr_array(_diagonal(by_item**-0.75) @ had.T)
    to_items = _diagonal(by_user**-0.5) @ had @ _diagonal(by_item**-0.25)
    return _pruned(lambda rows: to_users[rows] @ to_items, had.T @ by_user, NEIGHBOURS)


def count_lookalikes(tfidf: sparse.csr_array, popularity: np.ndarray) -> ItemTable:
    """Items that share tokens, through an inverted index with the most popular for each token."""
    order = np.argsort(-popularity, kind="stable")
    postings = sparse.csr_array(tfidf[order].T).sorted_indices()
    lengths = np.diff(postings.indptr).astype(np.int64)
    longest = _longest_within(lambda n: lengths @ lengths.clip(0, n), tfidf.nnz)
    starts, kept = postings.indptr[:-1], lengths.clip(0, min(longest, LONGEST_POSTINGS))
    offsets, entries = ragged.spans(starts, starts + kept)
    arrays = postings.data[entries], order[postings.indices[entries]], offsets
    postings = sparse.csr_array(arrays, postings.shape)
    return _pruned(lambda rows: tfidf[rows] @ postings, (tfidf > 0) @ kept, LOOKALIKES)


def _longest_within(products_at: Callable[[int], int], entries: int) -> int:
    budget = _PRODUCTS + _PRODUCTS_AN_ENTRY * entries
    return bisect(range(1, 1 << 10), budget, key=products_at)


def _pruned(rows_of: Callable[[slice], sparse.csr_array], costs: np.ndarray, k: int) -> ItemTable:
    """The `k` largest entries off the diagonal in each row of a matrix that is never held whole."""

    def best_of(rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        block = rows_of(rows)
        row = ragged.row_of_each(block.indptr)
        values = np.where(block.indices == row + rows.start, 0, block.data).astype(np.float32)
        kept = largest_in_rows(row, values, k)
        lengths = np.bincount(row[kept], minlength=block.shape[0])
        return lengths, block.indices[kept].astype(np.int32), values[kept]

    blocks = np.cumsum(costs + k) // _PRODUCTS_PER_BLOCK
    edges = [*np.flatnonzero(ragged.changes(blocks)).tolist(), len(costs)]
    parts = map_in_threads(best_of, [slice(*each) for each in pairwise(edges)])
    lengths, items, values = map(np.concatenate, zip(*parts, strict=True))
    return ItemTable(ragged.offsets_of(lengths), items, values[None])


def _diagonal(values: np.ndarray) -> sparse.csr_array:
    return sparse.diags_array(values.astype(np.float32), format="csr")
