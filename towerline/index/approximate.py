"""Approximate search: FAISS inverted lists propose candidates, which are rescored exactly."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import faiss
import numpy as np

from towerline.index.grid import snap
from towerline.index.item_sets import ItemSets
from towerline.index.keys import NOTHING, keys_of, widened

STEP = 2.0**-12
"""Projected queries and the lists' centres lie on a grid too, so that the same lists are probed."""

# Recall falls off gently past the tuned length, so a few dropped items need no deeper search.
_SLACK = 1.25


@dataclass(frozen=True)
class InvertedLists:
    """A FAISS index over projected items, with the effort that finds the best `k` of them."""

    index: faiss.IndexIVF
    projection: np.ndarray
    """float64[d, projected d], applied to queries."""
    k: int
    probes: int
    candidates: int

    def reach(self, effort: int) -> int:
        """How many of the best items a search with `effort` times the tuned work is good for."""
        return int(self.k * effort * _SLACK)

    def propose(self, queries: np.ndarray, effort: int = 1) -> np.ndarray:
        """Item codes [n, candidates], likeliest first; -1 where the probed lists ran out."""
        settings = faiss.SearchParametersIVF()
        settings.nprobe = min(self.probes * effort, self.index.nlist)
        with _one_thread():
            _, items = self.index.search(
                project(queries, self.projection), self.candidates * effort, params=settings
            )
        return items

    def search(
        self,
        vectors: np.ndarray,
        queries: np.ndarray,
        k: int,
        excluded: ItemSets,
        allowed: np.ndarray | None,
        effort: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Keys [n, k], and which rows kept k items within reach after all that was dropped."""
        items = self.propose(queries, effort)
        keys = keys_of(items, _scores(vectors, queries, items))
        keys.sort(axis=1)
        keys = keys[:, : self.reach(effort)]
        if allowed is not None:
            keys[~allowed[keys.astype(np.int32)]] = NOTHING
        if len(excluded.items):
            keys[excluded.contains(keys.astype(np.int32))] = NOTHING
        keys.sort(axis=1)
        best = widened(keys, k)
        return best, best[:, -1] != NOTHING


def project(queries: np.ndarray, projection: np.ndarray) -> np.ndarray:
    projected = queries.astype(np.float64) @ projection
    lengths = np.linalg.norm(projected, axis=1, keepdims=True)
    return snap(projected / np.maximum(lengths, 1e-300), STEP)


def _scores(vectors: np.ndarray, queries: np.ndarray, items: np.ndarray) -> np.ndarray:
    scores = np.empty(items.shape, np.float32)
    arrays = scores, queries, vectors, items
    with _one_thread():
        faiss.fvec_inner_products_by_idx(  # type: ignore[attr-defined]
            *map(faiss.swig_ptr, arrays), vectors.shape[1], *items.shape
        )
    scores[items < 0] = -np.inf
    return scores


@contextmanager
def _one_thread() -> Iterator[None]:
    """Callers have threads of their own. The OpenMP setting belongs to the calling thread."""
    threads = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(threads)
