"""Approximate search: FAISS inverted lists propose candidates, which are rescored exactly."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import faiss
import numpy as np

from towerline.index.item_sets import ItemSets
from towerline.index.keys import NOTHING, keys_of, widened
from towerline.index.routing import Router, project

# Recall falls off gently past the tuned length, so a few dropped items need no deeper search.
_SLACK = 1.25
_LISTS, _PROJECTION, _ROUTING = "lists.faiss", "projection.npy", "routing.npz"


@dataclass(frozen=True)
class InvertedLists:
    """A FAISS index over projected items, with the effort that finds the best `k` of them."""

    index: Any
    """A `faiss.IndexIVFPQFastScan`. The router stands in for its coarse quantiser."""
    router: Router
    columns: np.ndarray
    """For each of the index's dimensions, the coordinate of a projected query that it takes."""
    k: int
    probes: int
    candidates: int

    def reach(self, effort: int) -> int:
        """How many of the best items a search with `effort` times the tuned work is good for."""
        return int(self.k * effort * _SLACK)

    def propose(self, queries: np.ndarray, effort: int = 1) -> np.ndarray:
        """Item codes [n, candidates], likeliest first; -1 where the probed lists ran out."""
        with _one_thread():
            return self._scan(self._routed(queries, effort), effort)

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
        keys = self._rescored(vectors, queries, effort)
        if allowed is not None:
            keys[~allowed[keys.astype(np.int32)]] = NOTHING
        if len(excluded.items):
            keys[excluded.contains(keys.astype(np.int32))] = NOTHING
        if allowed is not None or len(excluded.items):
            keys.sort(axis=1)
        best = widened(keys, k)
        return best, best[:, -1] != NOTHING

    def _rescored(self, vectors: np.ndarray, queries: np.ndarray, effort: int) -> np.ndarray:
        """The candidates' keys by exact score, sorted, as far as they are within reach."""
        routed, order = self._routed(queries, effort), None
        if len(queries) > 1:
            # Queries with the same first list follow each other, and find its items in the cache.
            order = routed[1][:, 0].argsort()
            queries, *routed = (rows.take(order, axis=0) for rows in (queries, *routed))
        with _one_thread():
            items = self._scan(routed, effort)
            keys = keys_of(items, _scores(vectors, queries, items))
        keys.sort(axis=1)
        return keys[slice(None) if order is None else order.argsort(), : self.reach(effort)]

    def _routed(self, queries: np.ndarray, effort: int) -> list[np.ndarray]:
        """The queries as FAISS takes them, their lists, and the scores of those lists' centres."""
        projected = project(queries, self.router.projection)
        probes = min(self.probes * effort, len(self.router.centres))
        return [projected.take(self.columns, axis=1), *self.router.route(projected, probes)]

    def _scan(self, routed: list[np.ndarray], effort: int) -> np.ndarray:
        (count, probes), candidates = routed[1].shape, self.candidates * effort
        items = np.empty((count, candidates), np.int64)
        estimates = np.empty(items.shape, np.float32)
        queries, *arrays = map(faiss.swig_ptr, (*routed, estimates, items))
        # FAISS's Python wrapper takes the probes from the index, which threads share.
        self.index.search_preassigned_c(
            count, queries, candidates, *arrays, False, _probing(probes)
        )
        return items

    def save(self, folder: Path) -> None:
        faiss.write_index(self.index, str(folder / _LISTS))
        router = self.router
        np.save(folder / _PROJECTION, router.projection)
        np.savez(
            folder / _ROUTING, centres=router.centres, bonus=router.bonus, columns=self.columns
        )

    @classmethod
    def load(cls, folder: Path, k: int, probes: int, candidates: int) -> Self:
        index: Any = faiss.read_index(str(folder / _LISTS))
        if (folder / _ROUTING).exists():
            with np.load(folder / _ROUTING) as arrays:
                centres, bonus, columns = (arrays[n] for n in ("centres", "bonus", "columns"))
        else:  # Before format 4, lists were ranked by their centres alone.
            centres, columns = index.quantizer.reconstruct_n(), np.arange(index.d)
            bonus = np.zeros(index.nlist, np.float32)
        router = Router(np.load(folder / _PROJECTION), centres, bonus)
        return cls(index, router, columns, k, probes, candidates)


@cache
def _probing(probes: int) -> faiss.SearchParametersIVF:
    settings = faiss.SearchParametersIVF()
    settings.nprobe = probes
    return settings


def _scores(vectors: np.ndarray, queries: np.ndarray, items: np.ndarray) -> np.ndarray:
    scores = np.empty(items.shape, np.float32)
    arrays = scores, queries, vectors, items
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
