"""`together`, given a few items of each test basket, beside plain co-occurrence."""

import numpy as np
from scipy.sparse import csr_array

from towerline import ragged
from towerline.evaluation.baselines import recent_users
from towerline.evaluation.holdout import Holdout, sample
from towerline.evaluation.intervals import difference
from towerline.evaluation.results import HEADLINE_K, BasketFigures
from towerline.features import Histories
from towerline.features.validation import visit_starts
from towerline.metrics import ranking_metrics
from towerline.ranking.item_tables import largest_in_rows
from towerline.retrieval import Retriever
from towerline.schema import Clock

_MOST_GIVEN, _LEAST_BASKETS, _MOST_BASKETS = 3, 30, 2_000
_BASKETS_PER_BLOCK = 100
_METRIC = f"recall@{HEADLINE_K}"


def basket_figures(
    retriever: Retriever, holdout: Holdout, past: Histories, seed: int
) -> BasketFigures | None:
    """Up to three items of a basket are given, and at least one is left to find."""
    clock, n_items = retriever.schema.clock, len(holdout.item_ids)
    baskets = _baskets(holdout.histories(holdout.test), clock, n_items)
    rows = np.flatnonzero(np.diff(baskets.indptr) > 1)
    if clock == "none" or len(rows) < _LEAST_BASKETS:
        return None
    baskets, rng = baskets[sample(rows, _MOST_BASKETS, seed)], np.random.default_rng(seed)
    given = np.full((baskets.shape[0], _MOST_GIVEN), -1)
    for row, items in zip(given, np.split(baskets.indices, baskets.indptr[1:-1]), strict=True):
        count = min(len(items) - 1, _MOST_GIVEN)
        row[:count] = rng.choice(items, count, replace=False)
    asked = _matrix(given, n_items)
    codes = np.append(retriever.item_ids.get_indexer(holdout.item_ids), -1)[given]
    ours = retriever.complements(codes, HEADLINE_K).items
    ours = np.append(holdout.item_ids.get_indexer(retriever.item_ids), -1)[ours]
    earlier = _baskets(recent_users(past), clock, n_items)
    theirs = _by_cooccurrence(asked, earlier, holdout.in_catalogue)
    wanted = csr_array(baskets - asked)
    wanted.eliminate_zeros()
    model, baseline = (
        ranking_metrics(lists, wanted)[_METRIC] * np.diff(wanted.indptr) / HEADLINE_K
        for lists in (ours, theirs)
    )
    return BasketFigures(
        baskets=len(given),
        precision=model.mean(),
        cooccurrence=baseline.mean(),
        gain=difference(model, baseline),
    )


def _baskets(events: Histories, clock: Clock, n_items: int) -> csr_array:
    starts = np.append(np.flatnonzero(visit_starts(events, clock)), len(events.items))
    visits = Histories(starts, events.items, events.times, events.weights)
    return csr_array(visits.matrix(n_items) > 0, dtype=np.float32)


def _matrix(items: np.ndarray, n_items: int) -> csr_array:
    rows, places = np.nonzero(items >= 0)
    entries = np.ones(len(rows), np.float32), (rows, items[rows, places])
    return csr_array(entries, (len(items), n_items))


def _by_cooccurrence(asked: csr_array, baskets: csr_array, listable: np.ndarray) -> np.ndarray:
    lists, holding = np.full((asked.shape[0], HEADLINE_K), -1), csr_array(baskets.T)
    for start in range(0, len(lists), _BASKETS_PER_BLOCK):
        block = asked[start : start + _BASKETS_PER_BLOCK]
        counts = block @ holding @ baskets
        counts = csr_array(counts - counts.multiply(block))
        rows = ragged.row_of_each(counts.indptr)
        best = largest_in_rows(rows, counts.data * listable[counts.indices], HEADLINE_K)
        places = np.arange(len(best)) - np.searchsorted(rows[best], rows[best])
        lists[start + rows[best], places] = counts.indices[best]
    return lists
