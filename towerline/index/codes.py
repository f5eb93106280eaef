"""Fills FAISS's inverted lists with 4-bit codes of each item's offset from its list's centre.

A code stands for one wide coordinate or for two narrow ones. The last code is score-aware. The
queries that want an item point roughly its way, so they all feel the part of the other codes' error
that lies along the item. That part gets a code of its own, which every query weighs by 1.
"""

from typing import Any

import faiss
import numpy as np

_BITS = 4
_SAMPLE, _ITEMS_PER_BLOCK = 4096, 1 << 14
# Between a query and its best items. It was 0.42 and 0.63 in the index benchmark's two cases.
_TYPICAL_COSINE = 0.5


def filled_index(
    items: np.ndarray, centres: np.ndarray, homes: np.ndarray, codes: int, rng: np.random.Generator
) -> tuple[Any, np.ndarray]:
    """An index with an even number of `codes` for each item, in the lists that `homes` names.

    With it comes the coordinate that each of its dimensions holds; one past the last is padding.
    """
    sample = rng.choice(len(items), min(_SAMPLE, len(items)), replace=False)
    columns = _paired((items[sample] - centres[homes[sample]]).var(axis=0), codes)
    coarse = faiss.IndexFlatIP(len(columns))
    coarse.add(_laid_out(centres, columns))
    plain: Any = faiss.IndexIVFPQ(
        coarse, len(columns), len(centres), codes, _BITS, faiss.METRIC_INNER_PRODUCT
    )

    def offsets(rows: np.ndarray) -> np.ndarray:
        return _laid_out(items[rows] - centres[homes[rows]], columns)

    def corrected(rows: np.ndarray) -> np.ndarray:
        offset, own = offsets(rows), _laid_out(items[rows], columns)
        error = offset - plain.pq.decode(plain.pq.compute_codes(offset))
        along = np.vecdot(error, own) / np.sqrt(np.vecdot(own, own) + 1e-30)
        offset[:, -1] = _TYPICAL_COSINE * along
        return offset

    # Training is seeded, so the second pass changes the last code's levels alone.
    plain.pq.train(offsets(sample))
    plain.pq.train(corrected(sample))
    plain.is_trained = True
    for rows in np.array_split(np.arange(len(items)), -(-len(items) // _ITEMS_PER_BLOCK)):
        numbers = homes[rows, None].astype("<i8").view(np.uint8)[:, : plain.coarse_code_size()]
        plain.add_sa_codes(np.hstack([numbers, plain.pq.compute_codes(corrected(rows))]), rows)

    packed = faiss.IndexIVFPQFastScan(plain)
    # Scans one query at a time, which is the fastest when queries probe different lists.
    packed.implem = 11
    # The copy owns its parts, while `packed` points into `plain`.
    return faiss.deserialize_index(faiss.serialize_index(packed)), columns


def _paired(variance: np.ndarray, codes: int) -> np.ndarray:
    """Two columns for each code. The narrowest coordinates share, wider with narrower."""
    width, widest_first = len(variance), np.argsort(-variance, kind="stable")
    places = np.full(2 * (codes - 1), width)
    places[:width] = widest_first
    first, second = np.split(places, 2)
    return np.append(np.column_stack([first, second[::-1]]), [width, width])


def _laid_out(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.pad(rows, [(0, 0), (0, 1)]).take(columns, axis=1)
