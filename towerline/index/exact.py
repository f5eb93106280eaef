"""Exact search: every allowed item is scored, a tile of the catalogue at a time.

FAISS's flat search cannot skip a different set of items for each query, so its vectors are
multiplied here and the excluded items are masked before the best are picked.
"""

import numpy as np

from towerline.index.item_sets import ItemSets
from towerline.index.keys import NOTHING, keys_of, merged, scores_of

_SCORES_PER_TILE = 1 << 22
_LARGEST_GROUP = 16
_FEW = 0.5
_PAIRS_PER_BLOCK = 4096


def search_exactly(
    vectors: np.ndarray,
    queries: np.ndarray,
    k: int,
    excluded: ItemSets,
    allowed: np.ndarray | None,
    bias: np.ndarray | None = None,
) -> np.ndarray:
    """Keys [n, k] of the best items. `allowed` is a mask, and `bias` is added to items' scores."""
    few = allowed is not None and are_few(int(np.count_nonzero(allowed)), len(allowed))
    codes = np.flatnonzero(allowed) if few and allowed is not None else None
    rows, columns = excluded.rows, excluded.items
    if allowed is not None and codes is not None:
        kept = allowed[columns]
        rows, columns = rows[kept], np.searchsorted(codes, columns[kept])

    count = len(vectors if codes is None else codes)
    best = np.full((len(queries), k), NOTHING)
    tiles = -(-count * len(queries) // _SCORES_PER_TILE)
    if not tiles:
        return best
    group = min(max(count // tiles // (4 * k), 1), _LARGEST_GROUP)
    width = -(-count // (tiles * group)) * group
    scores = np.empty((len(queries), width), np.float32)
    for start in range(0, count, width):
        span = slice(start, start + width)
        tile = vectors[of_tile := span if codes is None else codes[span]]
        np.matmul(queries, tile.T, out=scores[:, : len(tile)])
        if bias is not None:
            scores[:, : len(tile)] += bias[of_tile]
        scores[:, len(tile) :] = -np.inf
        if allowed is not None and not few:
            scores[:, np.flatnonzero(~allowed[span])] = -np.inf
        inside = np.flatnonzero((columns >= start) & (columns < span.stop))
        scores[rows[inside], columns[inside] - start] = -np.inf

        found_rows, found = _contenders(scores, group, k, scores_of(best[:, -1]))
        items = start + found if codes is None else codes[start + found]
        best = merged(best, found_rows, keys_of(items, scores[found_rows, found]))
    return best


def are_few(allowed: int, items: int) -> bool:
    """Whether gathering the allowed vectors costs less than scoring them all."""
    return allowed < _FEW * items


def inner_products(
    queries: np.ndarray, vectors: np.ndarray, rows: np.ndarray, items: np.ndarray
) -> np.ndarray:
    """The score of each (row, item)."""
    products = np.empty(len(rows), np.float32)
    for start in range(0, len(rows), _PAIRS_PER_BLOCK):
        part = slice(start, start + _PAIRS_PER_BLOCK)
        products[part] = np.einsum("ij,ij->i", queries[rows[part]], vectors[items[part]])
    return products


def _contenders(
    scores: np.ndarray, group: int, k: int, to_beat: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Rows and columns of the few scores that may be among their row's best k.

    One vectorised pass finds the maximum of each group of columns. At least k scores reach the
    k-th largest maximum, so only the groups that reach it are looked into.
    """
    grouped = scores.reshape(len(scores), group, -1)
    stride = grouped.shape[2]
    maxima = grouped.max(axis=1)
    # Earlier tiles hold lower codes, and so win ties.
    floor = np.nextafter(to_beat, np.float32(np.inf))
    if stride > k:
        floor = np.maximum(floor, np.partition(maxima, -k, axis=1)[:, -k])
    rows, groups = np.divmod(np.flatnonzero(maxima >= floor[:, None]), stride)
    reached = grouped[rows, :, groups] >= floor[rows, None]
    hits, members = np.divmod(np.flatnonzero(reached), group)
    return rows[hits], members * stride + groups[hits]
