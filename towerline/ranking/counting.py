"""Counts the item-to-item tables, in time that is linear in the events."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import batched, pairwise, starmap

import numpy as np
from scipy import sparse

from towerline import ragged
from towerline.features import Histories
from towerline.features.validation import visit_starts
from towerline.ranking.item_tables import ItemTable, largest_in_rows
from towerline.robust import event_limit
from towerline.schema import Clock
from towerline.threads import map_in_threads

WINDOW, SMOOTHING = 10, 3
COVISITS, NEIGHBOURS, LOOKALIKES = 40, 64, 30
FEWEST_LOOKALIKES = 8
LONGEST_HISTORY, LONGEST_POSTINGS = 200, 200
COMPLEMENTS, LONGEST_BASKET, BASKET_SMOOTHING = 64, 200, 30
BASKET_HALF_LIFE = 6  # As a multiple of the prediction horizon.
_LEAST_SHARED_VISITS = 0.05
# The products that one table may take: so many, and so many more for each entry of its input.
_PRODUCTS, _PRODUCTS_AN_ENTRY = 60_000_000, 10
_PRODUCTS_PER_BLOCK, _BLOCKS_AT_ONCE = 1_000_000, 64

Block = tuple[sparse.csr_array, list[np.ndarray]]
"""Some rows of a table: where their entries are, and each kind of their values."""


def count_covisits(histories: Histories, n_items: int) -> ItemTable:
    """Items within `WINDOW` events of each other, where nearer counts more.

    One kind of value is the share of an item's events that the other follows. The second counts
    both directions, as a cosine, and picks the entries that are kept.
    """
    lengths, items = histories.lengths, histories.items
    counted = np.repeat(lengths <= event_limit(lengths), lengths)
    # [items, events], as only the places of each item's events.
    occurs = sparse.csc_array((counted, items, np.arange(len(items) + 1)), (n_items, len(items)))
    occurs = occurs.tocsr()
    occurs.eliminate_zeros()
    counts = np.diff(occurs.indptr)
    norms = ((counts + SMOOTHING) ** -0.5).astype(np.float32)
    steps = np.r_[-WINDOW:0, 1 : WINDOW + 1]
    # The imaginary part counts forwards only, so that one product gives both.
    weights = ((1 + 1j * (steps > 0)) / np.abs(steps)).astype(np.complex64)

    def rows_of(rows: slice) -> Block:
        block = occurs[rows]
        events = block.indices[:, None]
        user = np.searchsorted(histories.offsets, events, "right")
        near = events + steps
        inside = (near >= histories.offsets[user - 1]) & (near < histories.offsets[user])
        entries = (weights * inside).ravel(), items.take(near, mode="clip").ravel()
        windows = sparse.csr_array(
            (*entries, np.arange(len(events) + 1) * len(steps)), (len(events), n_items)
        )
        each = np.ones(len(events), np.complex64), np.arange(len(events)), block.indptr
        sums = sparse.csr_array(each, (block.shape[0], len(events))) @ windows
        norm = norms[rows].repeat(np.diff(sums.indptr))
        return sums, [sums.data.real * norm * norms[sums.indices], sums.data.imag * norm**2]

    return _pruned(rows_of, counts * len(steps), COVISITS)


def count_neighbours(histories: Histories, n_items: int) -> ItemTable:
    """A two-hop walk over users' whole histories, damped by their lengths and by popularity."""
    lengths, users = histories.lengths, histories.ordinary_rows()
    last = _longest_within(lambda n: np.square(lengths[users].clip(0, n)).sum(), lengths.sum())
    had = sparse.csr_array(histories.take(users, min(last, LONGEST_HISTORY)).matrix(n_items))
    had.data[:] = 1
    by_user, by_item = np.diff(had.indptr), np.bincount(had.indices, minlength=n_items) + 1
    to_users = sparse.csr_array(_diagonal(by_item**-0.75) @ had.T)
    to_items = _diagonal(by_user**-0.5) @ had @ _diagonal(by_item**-0.25)
    return _pruned(partial(_product, to_users, to_items), had.T @ by_user, NEIGHBOURS)


def count_baskets(histories: Histories, n_items: int, clock: Clock, span: int | None) -> ItemTable:
    """For each item, the share that every other has in the rest of its baskets.

    Each basket counts once however large it is, and less the older it is.
    """
    lengths = histories.lengths
    ordinary = lengths <= event_limit(lengths)
    histories = histories if ordinary.all() else histories.where(ordinary.repeat(lengths))
    starts = _basket_starts(histories, clock)
    arrays = np.ones(len(histories.items), np.float32), histories.items, starts
    baskets = sparse.csr_array(arrays, (len(starts) - 1, n_items), copy=True)
    baskets.sum_duplicates()
    baskets.data[:] = 1
    sizes = np.diff(baskets.indptr)
    weights = (sizes > 1).astype(float)
    if span:
        ages = np.maximum(histories.now - histories.times[starts[:-1]], 0)
        weights *= np.exp2(-ages / (BASKET_HALF_LIFE * span))
    usual = weights.sum() / max((sizes > 1).sum(), 1)
    totals = baskets.T @ weights + BASKET_SMOOTHING * usual + 1e-9
    shares = _diagonal(1 / totals) @ baskets.T @ _diagonal(weights / np.maximum(sizes - 1, 1))
    product = partial(_product, sparse.csr_array(shares), baskets)
    return _pruned(product, baskets.T @ sizes, COMPLEMENTS)


def _basket_starts(histories: Histories, clock: Clock) -> np.ndarray:
    """Offsets of the baskets, which are visits. Long ones are cut into pieces.

    Where hardly any visit has two events, runs of a user's successive events stand in.
    """
    begins, longest = visit_starts(histories, clock), LONGEST_BASKET
    starts, firsts = np.flatnonzero(begins), histories.offsets[:-1][histories.lengths > 0]
    if len(begins) - len(starts) < _LEAST_SHARED_VISITS * (len(begins) - len(firsts)):
        starts, longest = firsts, WINDOW
    sizes = np.diff(starts, append=len(begins))
    longest = min(longest, _longest_within(lambda n: sizes @ sizes.clip(0, n), len(begins)))
    pieces = -(-sizes // longest)
    offsets = ragged.offsets_of(pieces)
    visit = ragged.row_of_each(offsets)
    return np.append(
        starts[visit] + (np.arange(len(visit)) - offsets[visit]) * longest, len(begins)
    )


def count_lookalikes(
    tfidf: sparse.csr_array, popularity: np.ndarray, weights: np.ndarray
) -> ItemTable:
    """Items that share tokens, through an inverted index with the most popular for each token.

    The likeness to an item, and the length of its own row, are multiplied by its weight.
    """
    order = np.argsort(-popularity, kind="stable")
    postings = sparse.csr_array((_diagonal(weights) @ tfidf)[order].T).sorted_indices()
    lengths = np.diff(postings.indptr).astype(np.int64)
    longest = _longest_within(lambda n: lengths @ lengths.clip(0, n), tfidf.nnz)
    starts, kept = postings.indptr[:-1], lengths.clip(0, min(longest, LONGEST_POSTINGS))
    offsets, entries = ragged.spans(starts, starts + kept)
    arrays = postings.data[entries], order[postings.indices[entries]], offsets
    postings = sparse.csr_array(arrays, postings.shape)
    table = _pruned(partial(_product, tfidf, postings), (tfidf > 0) @ kept, LOOKALIKES)
    return table.cut_to(np.maximum(LOOKALIKES * weights, FEWEST_LOOKALIKES).astype(int))


def _longest_within(products_at: Callable[[int], int], entries: int) -> int:
    budget = _PRODUCTS + _PRODUCTS_AN_ENTRY * entries
    return bisect(range(1, 1 << 10), budget, key=products_at)


def _product(left: sparse.csr_array, right: sparse.csr_array, rows: slice) -> Block:
    product = left[rows] @ right
    return product, [product.data]


def _pruned(rows_of: Callable[[slice], Block], costs: np.ndarray, k: int) -> ItemTable:
    """The `k` largest entries off the diagonal in each row of a matrix that is never held whole."""

    def best_of(rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        block, kinds = rows_of(rows)
        row = ragged.row_of_each(block.indptr)
        kept = largest_in_rows(row, kinds[0] * (block.indices != row + rows.start), k)
        values = np.array([kind[kept] for kind in kinds], np.float32)
        lengths = np.bincount(row[kept], minlength=block.shape[0])
        return lengths, block.indices[kept].astype(np.int32), values

    blocks = np.cumsum(costs + k) // _PRODUCTS_PER_BLOCK
    edges = [*np.flatnonzero(ragged.changes(blocks)).tolist(), len(costs)]
    # On disk, since the allocator would keep the memory of thousands of small parts.
    lengths, items = [], ragged.Spool(np.int32)
    spools = defaultdict[int, ragged.Spool](partial(ragged.Spool, np.float32))
    for turn in batched(starmap(slice, pairwise(edges)), _BLOCKS_AT_ONCE, strict=False):
        for in_rows, found, kinds in map_in_threads(best_of, turn):
            lengths.append(in_rows)
            items.append(found)
            for kind, values in enumerate(kinds):
                spools[kind].append(values)
    first, *others = spools.values()
    for spool in others:
        first.append(spool.finish())
    values = first.finish().reshape(len(spools), -1)
    return ItemTable(ragged.offsets_of(np.concatenate(lengths)), items.finish(), values)


def _diagonal(values: np.ndarray) -> sparse.csr_array:
    return sparse.diags_array(values.astype(np.float32), format="csr")
