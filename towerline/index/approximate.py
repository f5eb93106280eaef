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
            order, items = self._scan(queries, effort)
        return items[order.argsort()]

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
        with _one_thread():
            order, items = self._scan(queries, effort)
            keys = keys_of(items, _scores(vectors, queries.take(order, axis=0), items))
        keys.sort(axis=1)
        keys = keys[order.argsort(), : self.reach(effort)]
        if allowed is not None:
            keys[~allowed[keys.astype(np.int32)]] = NOTHING
        if len(excluded.items):
            keys[excluded.contains(keys.astype(np.int32))] = NOTHING
        if allowed is not None or len(excluded.items):
            keys.sort(axis=1)
        best = widened(keys, k)
        return best, best[:, -1] != NOTHING

    def _scan(self, queries: np.ndarray, effort: int) -> tuple[np.ndarray, np.ndarray]:
        """An order of the queries, and their candidates in that order.

        Queries with the same first list follow each other, and find its items in the cache.
        """
        probes, count = min(self.probes * effort, len(self.router.centres)), self.candidates * effort
        projected = project(queries, self.router.projection)
        lists, scores = self.router.route(projected, probes)
        order = lists[:, 0].argsort()
        given = [a.take(order, axis=0) for a in (projected.take(self.columns, 1), lists, scores)]
        items = np.empty((len(queries), count), np.int64)
        estimates = np.empty(items.shape, np.float32)
        source, *arrays = map(faiss.swig_ptr, (*given, estimates, items))
        # FAISS's Python wrapper takes the probes from the index, which threads share.
        self.index.search_preassigned_c(len(items), source, count, *arrays, False, _probing(probes))
        return order, items

    def save(self, folder: Path) -> None:
        faiss.write_index(self.index, str(folder / _LISTS))
        router = self.router
        np.save(folder / _PROJECTION, router.projection)
        np.savez(folder / _ROUTING, centres=router.centres, bonus=router.bonus, columns=self.columns)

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
