"""The FAISS structures that the tuner chooses among.

Queries are not distributed like items: they vary in few directions, and all weigh the trend alike.
Items are therefore clustered and quantised in a score-aware space, whitened by the queries'
covariance: there the distance between two items is the typical difference of their scores.
"""

import math
from collections.abc import Iterator

import numpy as np

from towerline.index.approximate import InvertedLists
from towerline.index.clustering import clustered, sampled
from towerline.index.codes import filled_index
from towerline.index.grid import snap

FEWEST_ITEMS = 1_000
"""Fewer items than this cannot train the structures."""

_SAMPLE = 50_000
_KEPT_VARIANCE = 0.9995
_FEWEST_AXES = 4  # Where the trend has all the variance, tastes still break its ties.
_CODES_PER_COORDINATE = (0.5, 0.75, 1)


def structures(
    vectors: np.ndarray,
    queries: np.ndarray,
    examples: np.ndarray,
    wanted: np.ndarray,
    rng: np.random.Generator,
) -> Iterator[tuple[str, InvertedLists]]:
    """Filled indexes with their names, from the coarsest codes to the finest; yet to be tuned.

    `examples` are some of the `queries`, and `wanted[examples, k]` are their best items.
    """
    items, projection = _score_space(vectors, sampled(queries, _SAMPLE, rng), rng)
    router, homes = clustered(items, projection, examples, wanted, rng)
    width, k = items.shape[1], wanted.shape[1]
    # One more code is score-aware, and FAISS scans codes two at a time.
    for codes in sorted({(math.ceil(width * n) + 2) // 2 * 2 for n in _CODES_PER_COORDINATE}):
        index, columns = filled_index(items, router.centres, homes, codes, rng)
        name = f"IVF{index.nlist},PQ{codes}x4fsr"
        yield name, InvertedLists(index, router, columns, k, probes=1, candidates=k)


def _score_space(
    vectors: np.ndarray, queries: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The projected items, inside the unit ball, and the matrix that projects queries to match."""
    queries = queries.astype(np.float64)
    energy, directions = np.linalg.eigh(queries.T @ queries / len(queries))
    # The floor leaves room for queries unlike these, such as those with context.
    spread = np.sqrt(np.maximum(energy, 0) + 0.01 * energy[:-1].mean() + 1e-12)
    sample = sampled(vectors, _SAMPLE, rng)
    variance, axes = np.linalg.eigh(np.cov(sample @ (directions * spread), rowvar=False))
    kept = np.maximum(variance[::-1], 0).cumsum()
    needed = int(np.searchsorted(kept, _KEPT_VARIANCE * kept[-1])) + 1
    axes = axes[:, ::-1][:, : max(needed, _FEWEST_AXES)]

    # Shifting every item alike changes no order.
    forward = (directions * spread @ axes).astype(np.float32)
    items = vectors @ forward
    items -= sample.mean(axis=0) @ forward
    items *= 0.85 / max(np.sqrt(np.einsum("ij,ij->i", items, items).max()), 1e-30)
    projection = directions / spread @ axes
    projection = snap(projection / np.abs(projection).max(), 2.0**-24)
    return items, projection.astype(np.float64)
