"""The way of a request.

    query -> user state -> query tower -> candidate sources -> ranker -> list
                                                 ^
                                               rules

Everything here is in codes, with -1 for an unknown user or item.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from towerline.index.grid import Grid
from towerline.index.index import Index
from towerline.index.item_sets import ItemSets
from towerline.ranking.candidates import SeenItems
from towerline.retrieval.folder import ServedModel
from towerline.retrieval.queries import Ranking
from towerline.retrieval.query_encoder import EncodedQueries, QueryEncoder
from towerline.retrieval.rules import Eligibility, Filter, Rules
from towerline.retrieval.sources import CandidateSource, NearestItems, PopularItems, RepeatItems
from towerline.retrieval.user_state import UserStates
from towerline.threads import in_chunks

_COSINE = Grid.spanning(weight=1, largest_trend=0)


class Funnel:
    def __init__(self, served: ServedModel) -> None:
        manifest, index, ranker = served.manifest, served.index, served.ranker
        self._served, self._ranker = served, ranker
        self._encoder = QueryEncoder(
            served.model, served.users, served.catalogue.added, ranker, manifest.grid, index.vectors
        )
        self._rules = Rules(served.catalogue, manifest.columns, manifest.seen)
        fallback = PopularItems(ranker)
        self._for_users = NearestItems(index), RepeatItems(index.vectors), fallback
        # Exact search, since the inverted lists are tuned for users' vectors and not for items'.
        self._for_items = NearestItems(Index(index.flat)), fallback

    def recommend(self, states: UserStates, k: int, only: Filter, one_by_one: bool) -> Ranking:
        """With `one_by_one`, no list depends on the rest of its batch, even by rounding."""
        eligible = self._rules.apply(only, states.dislikes)
        queries = self._encoder.encode(states, self._served.stored_queries, one_by_one)
        return self._lists(self._for_users, queries, k, eligible)

    def similar(self, items: np.ndarray, k: int, only: Filter) -> Ranking:
        """Each item is a query that has seen only itself."""
        eligible = self._rules.apply(only, ItemSets.empty(len(items)))
        known = items >= 0
        vectors = _COSINE.queries(self._served.index.vectors[items, :-1], trend=0)
        offsets = np.append(0, np.cumsum(known))
        itself = SeenItems(offsets, items[known], np.zeros(offsets[-1], np.float32))
        queries = EncodedQueries(vectors, known, itself)
        return self._lists(self._for_items, queries, k, replace(eligible, allows_seen=False))

    def _lists(
        self,
        sources: Sequence[CandidateSource],
        queries: EncodedQueries,
        k: int,
        eligible: Eligibility,
    ) -> Ranking:
        count = len(queries.personal)

        def best_of(rows: np.ndarray) -> np.ndarray:
            whole = len(rows) == count
            chunk, rules = (
                (queries, eligible) if whole else (queries.take(rows), eligible.take(rows))
            )
            candidates = (source.propose(chunk, k, rules) for source in sources)
            return self._ranker.top_k(filter(None, candidates), chunk.seen, k)

        return Ranking.from_keys(in_chunks(best_of, count), queries.personal)
