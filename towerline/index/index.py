"""The item vectors, searched exactly or through FAISS's inverted lists."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from towerline.index.approximate import InvertedLists
from towerline.index.exact import search_exactly
from towerline.index.item_sets import ItemSets
from towerline.index.keys import followed, items_of
from towerline.index.stored_vectors import read_vectors, write_vectors
from towerline.threads import chunks, core_count, map_in_threads

EXACT = "Flat"
# Multiples of the tuned probes and candidates, tried in turn while exclusions leave a list short.
_EFFORTS = (1, 2, 4, 16)
_FIRST_PAGE = 10
_CANDIDATES_PER_CHUNK = 1 << 18


class Measurement(BaseModel, frozen=True):
    """One FAISS structure at its best search settings."""

    structure: str
    parameters: dict[str, int] = {}
    k: int
    recall: float
    """The share of the exact top `k` that it finds, for users that it was not tuned on."""
    queries_per_second: float


class IndexReport(Measurement, frozen=True):
    """The structure that was chosen, and all that were tried."""

    build_seconds: float
    tried: list[Measurement] = []


@dataclass(frozen=True)
class Index:
    """What a query finds never depends on the other queries in its batch."""

    vectors: np.ndarray
    """float32[items, d]."""
    lists: InvertedLists | None = None

    def search(
        self,
        queries: np.ndarray,
        k: int,
        excluded: ItemSets | None = None,
        allowed: np.ndarray | None = None,
    ) -> np.ndarray:
        """Keys [n, k]. A list is short only when fewer than k items qualify."""
        excluded = ItemSets.empty(len(queries)) if excluded is None else excluded
        return self._search(queries, k, excluded, allowed, first_page=k)

    def ranked(
        self, queries: np.ndarray, k: int, excluded: ItemSets, allowed: np.ndarray | None
    ) -> np.ndarray:
        """As `search`, but the list for any `k` is the start of the list for a larger one."""
        return self._search(queries, k, excluded, allowed, first_page=_FIRST_PAGE)

    def _search(
        self,
        queries: np.ndarray,
        k: int,
        excluded: ItemSets,
        allowed: np.ndarray | None,
        first_page: int,
    ) -> np.ndarray:
        share = 1.0 if allowed is None else np.count_nonzero(allowed) / len(allowed)
        efforts = [e for e in _EFFORTS if self.lists and self.lists.reach(e) * share >= first_page]

        def search_chunk(rows: np.ndarray) -> np.ndarray:
            of_chunk = excluded if len(rows) == len(queries) else excluded.take(rows)
            return self._deepening(queries[rows], of_chunk, k, allowed, efforts)

        parts = chunks(len(queries))
        if len(parts) == 1:
            return search_chunk(parts[0])
        if self.lists and efforts:
            # Inverted lists take so little time a query that fewer, larger chunks pay.
            threads, candidates = core_count() or 1, self.lists.candidates * efforts[0]
            turns = math.ceil(len(queries) * candidates / (threads * _CANDIDATES_PER_CHUNK))
            parts = np.array_split(np.arange(len(queries)), min(turns * threads, len(parts)))
        return np.concatenate(map_in_threads(search_chunk, parts))

    def _deepening(
        self,
        queries: np.ndarray,
        excluded: ItemSets,
        k: int,
        allowed: np.ndarray | None,
        efforts: list[int],
    ) -> np.ndarray:
        """What a deeper search adds comes after what was found before it."""
        if not (self.lists and efforts and len(queries)):
            return search_exactly(self.vectors, queries, k, excluded, allowed)
        best, full = self.lists.search(self.vectors, queries, k, excluded, allowed, efforts[0])
        if len(short := np.flatnonzero(~full)):
            found = excluded.take(short).union(ItemSets.of_lists(items_of(best[short])))
            rest = self._deepening(queries[short], found, k, allowed, efforts[1:])
            best[short] = followed(best[short], rest)
        return best

    def save(self, folder: Path, with_vectors: bool = True) -> None:
        folder.mkdir()
        if with_vectors:
            write_vectors(self.vectors, folder)
        if self.lists:
            self.lists.save(folder)

    @classmethod
    def load(cls, folder: Path, report: IndexReport, vectors: np.ndarray | None = None) -> Index:
        """`vectors` are needed where they were not saved."""
        vectors = read_vectors(folder) if vectors is None else vectors
        if report.structure == EXACT:
            return cls(vectors)
        return cls(vectors, InvertedLists.load(folder, report.k, **report.parameters))
