"""The first stage's candidate sources. No two of them propose the same item for one query.

Each proposes eligible items for a list of `k`, or None if it has nothing for these queries.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from towerline.index.exact import are_few, inner_products
from towerline.index.keys import items_of, keys_of
from towerline.ranking.candidates import Candidates
from towerline.ranking.first_stage import LinearRanker
from towerline.ranking.pool import Search
from towerline.retrieval.eligibility import Eligibility
from towerline.retrieval.query_encoder import EncodedQueries


@dataclass(frozen=True)
class NearestItems:
    """Unseen items by their inner product with the query vector, through FAISS."""

    search: Search

    def propose(self, queries: EncodedQueries, k: int, eligible: Eligibility) -> Candidates | None:
        rows = np.flatnonzero(queries.personal)
        if not len(rows) or eligible.seen == "only":
            return None
        vectors, excluded = queries.vectors, queries.seen.union(eligible.excluded)
        if len(rows) < len(vectors):
            vectors, excluded = vectors[rows], excluded.take(rows)
        return Candidates.from_keys(rows, self.search(vectors, k, excluded, eligible.allowed))


@dataclass(frozen=True)
class RepeatItems:
    """All of a user's seen items, since the repeat term can lift one from any rank."""

    vectors: np.ndarray
    bias: np.ndarray | None = None

    def propose(self, queries: EncodedQueries, k: int, eligible: Eligibility) -> Candidates | None:
        if eligible.seen == "exclude":
            return None
        rows, items = queries.seen.rows, queries.seen.items
        kept = eligible.admits(rows, items)
        rows, items = rows[kept], items[kept]
        scores = inner_products(queries.vectors, self.vectors, rows, items)
        return Candidates(rows, items, scores if self.bias is None else scores + self.bias[items])


@dataclass(frozen=True)
class PopularItems:
    """The fallback, for queries that are not personal."""

    ranker: LinearRanker
    below: float | None = None
    """If given, scores are shifted so that this is the highest."""

    def propose(self, queries: EncodedQueries, k: int, eligible: Eligibility) -> Candidates | None:
        rows = np.flatnonzero(~queries.personal)
        if not len(rows) or eligible.seen == "only":
            return None
        keys = self._by_popularity
        if eligible.allowed is not None:
            keys = keys[eligible.allowed[items_of(keys)]]
        head = keys[: k + eligible.excluded.lengths[rows].max()]
        found = Candidates.from_keys(rows, np.broadcast_to(head, (len(rows), len(head))))
        kept = eligible.admits(found.rows, found.items)
        return Candidates(found.rows[kept], found.items[kept], found.scores[kept])

    @cached_property
    def scores(self) -> np.ndarray:
        popularity = self.ranker.popularity
        shift = 0 if self.below is None else self.below - popularity.max()
        return popularity + np.float32(shift)

    @cached_property
    def _by_popularity(self) -> np.ndarray:
        return np.sort(keys_of(np.arange(len(self.scores)), self.scores))


class Sources(NamedTuple):
    nearest: NearestItems
    repeats: RepeatItems
    fallback: PopularItems

    def scores(self, queries: EncodedQueries, items: np.ndarray) -> np.ndarray:
        """[queries, items], as the sources would give them."""
        vectors, bias = self.repeats.vectors, self.repeats.bias
        if are_few(len(items), len(vectors)):
            scores = queries.vectors @ vectors[items].T
        else:
            scores = (queries.vectors @ vectors.T).take(items, axis=1)
        if bias is not None:
            scores += bias[items]
        scores[~queries.personal] = self.fallback.scores[items]
        return scores
