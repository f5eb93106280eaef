"""Items whose share of the events spikes for some days, as in a sale.

A few such items would otherwise decide the score's weights and the gate's verdict, for weeks in
which nobody wants them any more.
"""

import numpy as np
from scipy import sparse

from towerline.features.histories import Histories

_SPANS, _FEWEST_SPANS = 10, 3
# A surge is this many times the share that the top item usually has in a span.
_FACTOR, _LEAST_SHARE, _FEWEST_EVENTS = 3, 0.05, 30


def surging_items(
    past: Histories, later: Histories, n_items: int, span: int, spans_back: int = 0
) -> np.ndarray:
    """bool[items]: a surge in `later`, or in the last `spans_back` spans of `past`.

    Its users' last events are also tested alone. A surge that has just begun is a small part of
    `later`, yet a large part of the next events that are to be predicted.
    """
    counts, now = sparse.csr_array((_SPANS, n_items)), past.now
    for block in past.blocks_without_outliers():
        ago = np.maximum(now - block.times, 0) // span
        near = ago < _SPANS
        ones = np.ones(near.sum())
        counts += sparse.csr_array((ones, (ago[near], block.items[near])), counts.shape)
    totals = counts.sum(axis=1)
    filled = totals >= _FEWEST_EVENTS
    surging = np.zeros(n_items, bool)
    if filled.sum() < _FEWEST_SPANS:
        return surging
    usual = np.median(counts.max(axis=1).toarray()[filled] / totals[filled])
    # Each user counts once for an item, so that no bot makes a surge.
    newest = (
        np.bincount(np.unique(part.pairs).astype(np.int32), minlength=n_items)
        for part in (later, later.where(later.at_last_time()))
    )
    for events in (*newest, *counts[:spans_back].toarray()):
        surging |= events > max(_FEWEST_EVENTS, max(_LEAST_SHARE, _FACTOR * usual) * events.sum())
    return surging
