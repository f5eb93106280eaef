"""The FAISS structures that the tuner chooses among.

Queries are not distributed like items: they vary in few directions, and all weigh the trend alike.
Items are therefore clustered and quantised in a score-aware space, whitened by the queries'
covariance: there the distance between two items is the typical difference of their scores.
"""

import math
from collections.abc import Iterator
from typing import Any

import faiss
import numpy as np

from towerline.index.approximate import STEP, InvertedLists
from towerline.index.grid import snap

FEWEST_ITEMS = 1_000
"""Fewer items than this cannot train the structures."""

_POINTS_PER_LIST = 40
_SAMPLE = 50_000
_KEPT_VARIANCE = 0.9995


def structures(
    vectors: np.ndarray, queries: np.ndarray, k: int, rng: np.random.Generator
) -> Iterator[tuple[str, InvertedLists]]:
    """Filled indexes with their names, from the coarsest codes to the finest; yet to be tuned."""
    items, projection = _score_space(vectors, _sample(queries, _SAMPLE, rng), rng)
    count, width = items.shape
    lists = min(2 ** round(math.log2(2 * math.sqrt(count))), count // _POINTS_PER_LIST)
    training = _sample(items, lists * _POINTS_PER_LIST, rng)
    clusters = faiss.Kmeans(width, lists, niter=10, seed=int(rng.integers(2**31)))
    clusters.train(training)
    centres = snap(np.asarray(clusters.centroids), STEP)

    for codes in (f"PQ{width // 2}x4fsr", f"PQ{width}x4fsr"):
        name = f"IVF{lists},{codes}"
        index: Any = faiss.index_factory(width, name, faiss.METRIC_INNER_PRODUCT)
        # An item joins the nearest centre, while a query probes the centres that score best.
        index.quantizer.add(centres)
        index.quantizer.metric_type = faiss.METRIC_L2
        index.train(training)
        index.add(items)
        index.quantizer.metric_type = faiss.METRIC_INNER_PRODUCT
        # Scans one query at a time, which is the fastest when queries probe different lists.
        index.implem = 11
        yield name, InvertedLists(index, projection, k, probes=1, candidates=k)


def _score_space(
    vectors: np.ndarray, queries: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The projected items, inside the unit ball, and the matrix that projects queries to match."""
    queries = queries.astype(np.float64)
    energy, directions = np.linalg.eigh(queries.T @ queries / len(queries))
    # The floor leaves room for queries unlike these, such as those with context.
    spread = np.sqrt(np.maximum(energy, 0) + 0.01 * energy[:-1].mean() + 1e-12)
    sample = _sample(vectors, _SAMPLE, rng)
    variance, axes = np.linalg.eigh(np.cov(sample @ (directions * spread), rowvar=False))
    axes = _balanced(axes[:, ::-1], np.maximum(variance[::-1], 0))

    # Shifting every item alike changes no order.
    forward = (directions * spread @ axes).astype(np.float32)
    items = vectors @ forward
    items -= sample.mean(axis=0) @ forward
    items *= 0.95 / max(np.sqrt(np.einsum("ij,ij->i", items, items).max()), 1e-30)
    projection = directions / spread @ axes
    projection = snap(projection / np.abs(projection).max(), 2.0**-24)
    return items, projection.astype(np.float64)


def _balanced(axes: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The axes that matter, the widest paired with the narrowest, as a pair shares one code."""
    needed = np.searchsorted(variance.cumsum(), _KEPT_VARIANCE * variance.sum()) + 1
    half = -(-needed // 4) * 2
    axes = np.pad(axes, ((0, 0), (0, 4)))
    return axes[:, np.column_stack([np.arange(half), np.arange(half, 2 * half)[::-1]]).ravel()]


def _sample(rows: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    return rows[np.sort(rng.choice(len(rows), min(most, len(rows)), replace=False))]
