"""The first stage's candidate sources. No two of them propose the same item for one query."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from towerline.index.exact import inner_products
from towerline.index.index import Index
from towerline.index.keys import items_of, keys_of
from towerline.ranking.candidates import Candidates
from towerline.ranking.first_stage import LinearRanker
from towerline.retrieval.query_encoder import EncodedQueries
from towerline.retrieval.rules import Eligibility


class CandidateSource(Protocol):
    def propose(self, queries: EncodedQueries, k: int, eligible: Eligibility) -> Candidates | None:
        """Eligible items for a list of `k`, or None if it has nothing for these queries."""


@dataclass(frozen=True)
class NearestItems:
    """Unseen items by their inner product with the query vector, through FAISS."""

    index: Index

    def propose(self, queries: EncodedQueries, k: int, eligible: Eligibility) -> Candidates | None:
        rows = np.flatnonzero(queries.personal)
        if not len(rows):
            return None
        vectors, excluded = queries.vectors, queries.seen.union(eligible.excluded)
        if len(rows) < len(vectors):
            vectors, excluded = vectors[rows], excluded.take(rows)
        return Candidates.from_keys(rows, self.index.search(vectors, k, excluded, eligible.allowed))


@dataclass(frozen=True)
class RepeatItems:
    """All of a user's seen items, since the repeat term can lift one from any rank."""

    vectors: np.ndarray

    def propose(self, queries: EncodedQueries, k: int, eligible: Eligibility) -> Candidates | None:
        if not eligible.allows_seen:
            return None
        rows, items = queries.seen.rows, queries.seen.items
        kept = eligible.admits(rows, items)
        rows, items = rows[kept], items[kept]
        return Candidates(rows, items, inner_products(queries.vectors, self.vectors, rows, items))


@dataclass(frozen=True)
class PopularItems:
    """The fallback, for queries that are not personal."""

    ranker: LinearRanker

    def propose(self, queries: EncodedQueries, k: int, eligible: Eligibility) -> Candidates | None:
        rows = np.flatnonzero(~queries.personal)
        if not len(rows):
            return None
        keys = self._by_popularity
        if eligible.allowed is not None:
            keys = keys[eligible.allowed[items_of(keys)]]
        head = keys[: k + eligible.excluded.lengths[rows].max()]
        found = Candidates.from_keys(rows, np.broadcast_to(head, (len(rows), len(head))))
        kept = eligible.admits(found.rows, found.items)
        return Candidates(found.rows[kept], found.items[kept], found.scores[kept])

    @cached_property
    def _by_popularity(self) -> np.ndarray:
        popularity = self.ranker.popularity
        return np.sort(keys_of(np.arange(len(popularity)), popularity))
