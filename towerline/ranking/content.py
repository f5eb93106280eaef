"""How alike items are by their columns: the cosine of TF-IDF vectors of their tokens."""

import numpy as np
from scipy import sparse

from towerline import ragged
from towerline.features import FeatureRows
from towerline.ranking.item_tables import ItemTable, WeightedEvents

# A query's profile is dense, so a larger vocabulary is folded onto this many buckets.
_BUCKETS = 4096


def tfidf(features: FeatureRows) -> sparse.csr_array:
    """[items, tokens], with rows of length 1."""
    items_with = np.bincount(features.tokens, minlength=1)
    values = np.log((len(features) + 1) / (items_with + 1))[features.tokens]
    rows = ragged.row_of_each(features.offsets)
    values /= np.sqrt(np.bincount(rows, values**2) + 1e-9)[rows]
    arrays = values.astype(np.float32), features.tokens, features.offsets
    return sparse.csr_array(arrays, (len(features), len(items_with)), copy=True)


def token_table(vectors: sparse.csr_array) -> ItemTable:
    """Each item's buckets, in place of related items."""
    buckets = (vectors.indices % _BUCKETS).astype(np.int16)
    return ItemTable(vectors.indptr.astype(np.int64), buckets, vectors.data[None])


def likeness(
    tokens: ItemTable, events: WeightedEvents, rows: np.ndarray, items: np.ndarray
) -> np.ndarray:
    """[weightings, candidates]: the weighted sum of each one's cosines with its row's events."""
    width = (rows.max(initial=0) + 1) * _BUCKETS

    def bags(rows: np.ndarray, items: np.ndarray) -> sparse.csr_array:
        offsets, entries = ragged.spans(tokens.offsets[items], tokens.offsets[items + 1])
        columns = tokens.items.take(entries) + (rows * _BUCKETS).repeat(np.diff(offsets))
        arrays = tokens.values[0].take(entries), columns, offsets
        return sparse.csr_array(arrays, (len(items), max(width, columns.max(initial=0) + 1)))

    asked = events.rows * _BUCKETS < width
    profiles = bags(events.rows[asked], events.items[asked]).T @ events.weights.T[asked]
    return (bags(rows, items) @ profiles).T
