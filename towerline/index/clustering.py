"""Groups the projected items into lists, in the way that leaves real queries the least to scan.

Along the mean query, items differ in how well they score for everybody, mostly by their trend.
Where that decides the lists, it pays to cluster by it. Where tastes do, it only scatters the items
that a user wants, so the clustering is also tried with that direction shrunk.
"""

import math
from dataclasses import dataclass
from typing import Any

import faiss
import numpy as np

from towerline.index.grid import snap
from towerline.index.routing import STEP, Router, project
from towerline.index.work import scan_work

_POINTS_PER_LIST, _POINTS_TO_REFINE = 40, 128
_SHRINKAGES = (0, 0.7)
_QUERIES, _SAMPLE, _ITEMS_PER_BLOCK = 300, 30_000, 1 << 16
_SHARE_REACHED = 0.98
# On the index benchmark's two cases, anything from 0.3 to 0.6 scans about as few items.
_BONUS_PER_RADIUS = 0.5


def clustered(
    items: np.ndarray,
    projection: np.ndarray,
    queries: np.ndarray,
    wanted: np.ndarray,
    rng: np.random.Generator,
) -> tuple[Router, np.ndarray]:
    """The router, and each item's list. `wanted` holds the best items of each of `queries`."""
    projected, wanted = project(queries[:_QUERIES], projection), wanted[:_QUERIES]
    mean = projected[:, :-1].mean(axis=0)
    direction = mean / max(np.linalg.norm(mean), 1e-30)
    sample = sampled(items, _SAMPLE, rng)
    distinct, places = np.unique(wanted, return_inverse=True)

    def trial(lists: int, shrinkage: float) -> tuple[float, float, _Clusters]:
        squeeze = np.eye(len(mean)) - shrinkage * np.outer(direction, direction)
        clusters = _Clusters.of(items, lists, squeeze.astype(np.float32), rng)
        router, homes = clusters.filled(sample, projection)
        sizes = np.bincount(homes, minlength=lists) * len(items) / len(sample)
        order, _ = router.route(projected, lists)
        wanted_homes = clusters.filled(items[distinct], projection)[1][places]
        ranks = np.take_along_axis(order.argsort(), wanted_homes, axis=1)
        work = scan_work(router.centres, sizes[order], codes=len(mean))
        return work[int(np.quantile(ranks, _SHARE_REACHED))], shrinkage, clusters

    few = 2 ** round(math.log2(math.sqrt(len(items))))
    few, many = (min(lists, len(items) // _POINTS_PER_LIST) for lists in (few, 2 * few))
    best = min((trial(few, shrinkage) for shrinkage in _SHRINKAGES), key=lambda one: one[0])
    *_, clusters = min(best, trial(many, best[1]), key=lambda one: one[0])
    return clusters.refined(items, rng).filled(items, projection)


def sampled(rows: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    return rows[np.sort(rng.choice(len(rows), min(most, len(rows)), replace=False))]


@dataclass(frozen=True)
class _Clusters:
    """K-means of `items @ squeeze`."""

    kmeans: Any
    squeeze: np.ndarray

    @staticmethod
    def of(
        items: np.ndarray, lists: int, squeeze: np.ndarray, rng: np.random.Generator
    ) -> _Clusters:
        kmeans = faiss.Kmeans(items.shape[1], lists, niter=10, seed=int(rng.integers(2**31)))
        kmeans.train(sampled(items, lists * _POINTS_PER_LIST, rng) @ squeeze)
        return _Clusters(kmeans, squeeze)

    def refined(self, items: np.ndarray, rng: np.random.Generator) -> _Clusters:
        """A few more rounds on a larger sample, which only the chosen clustering is worth."""
        kmeans = faiss.Kmeans(items.shape[1], self.kmeans.k, niter=5)
        points = sampled(items, kmeans.k * _POINTS_TO_REFINE, rng) @ self.squeeze
        kmeans.train(points, init_centroids=self.kmeans.centroids)
        return _Clusters(kmeans, self.squeeze)

    def filled(self, items: np.ndarray, projection: np.ndarray) -> tuple[Router, np.ndarray]:
        centres = snap(self.kmeans.centroids @ np.linalg.inv(self.squeeze), STEP)
        homes, squares = np.empty(len(items), np.int64), np.empty(len(items))
        for start in range(0, len(items), _ITEMS_PER_BLOCK):
            block = slice(start, start + _ITEMS_PER_BLOCK)
            _, homes[block] = self.kmeans.assign(items[block] @ self.squeeze)
            squares[block] = np.square(items[block] - centres[homes[block]]).sum(axis=1)
        sizes = np.maximum(np.bincount(homes, minlength=len(centres)), 1)
        radii = np.sqrt(np.bincount(homes, squares, len(centres)) / sizes)
        bonus = np.minimum(_BONUS_PER_RADIUS * radii, 0.99 - np.linalg.norm(centres, axis=1))
        return Router(projection, centres, snap(bonus, STEP)), homes
