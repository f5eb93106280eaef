"""The way of a request.

    query -> user state -> query tower -> candidate sources -> trees -> rules -> list

The trees order the head of a list. Where a list needs more than the rules leave of that, the first
stage searches for the rest. Everything here is in codes, with -1 for an unknown user or item.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from towerline.index.grid import Grid
from towerline.index.index import Index
from towerline.index.item_sets import ItemSets
from towerline.index.keys import NOTHING, items_of
from towerline.ranking.candidates import SeenItems
from towerline.retrieval.folder import ServedModel
from towerline.retrieval.queries import Ranking
from towerline.retrieval.query_encoder import EncodedQueries
from towerline.retrieval.rules import Eligibility, Filter, Rules
from towerline.retrieval.sources import CandidateSource, NearestItems, PopularItems, RepeatItems
from towerline.retrieval.user_state import UserStates
from towerline.threads import chunks, in_chunks, map_in_threads

_COSINE = Grid.spanning(weight=1, largest_trend=0)


class Funnel:
    def __init__(self, served: ServedModel) -> None:
        manifest, index, ranker = served.manifest, served.index, served.ranker
        self._served, self._ranker = served, ranker
        self._rules = Rules(served.catalogue, manifest.columns, manifest.seen)
        fallback = PopularItems(ranker)
        self._for_users = NearestItems(index), RepeatItems(index.vectors), fallback
        # Exact search, since the inverted lists are tuned for users' vectors and not for items'.
        self._for_items = NearestItems(Index(index.flat)), fallback

    def recommend(self, states: UserStates, k: int, only: Filter, one_by_one: bool) -> Ranking:
        """With `one_by_one`, no list depends on the rest of its batch, even by rounding."""
        eligible = self._rules.apply(only, states.dislikes)
        queries = self._served.encoder.encode(states, self._served.stored_queries, one_by_one)
        if heads := self._served.heads:
            keys = self._after_heads(heads.of(states, queries), queries, k, eligible)
        else:
            keys = self._first_stage(self._for_users, queries, k, eligible)
        return Ranking.from_keys(keys, queries.personal)

    def proposals(self, states: UserStates) -> dict[str, ItemSets]:
        """What each source of the second stage proposes for each query."""
        served, count = self._served, len(states.codes)
        if not (heads := served.heads):
            return {}
        queries = served.encoder.encode(states, served.stored_queries, one_by_one=False)
        asked = np.flatnonzero(served.encoder.histories(states, np.arange(count), last=1).lengths)
        if not len(asked):
            return {}

        def pairs_of(part: np.ndarray) -> dict[str, np.ndarray]:
            rows = asked[part]
            found = heads.pool(states, queries, rows).proposals
            return {name: rows[each >> 32] << 32 | items_of(each) for name, each in found.items()}

        parts = map_in_threads(pairs_of, chunks(len(asked)))
        return {
            name: ItemSets.of_pairs(np.sort(np.concatenate([part[name] for part in parts])), count)
            for name in parts[0]
        }

    def similar(self, items: np.ndarray, k: int, only: Filter) -> Ranking:
        """Each item is a query that has seen only itself."""
        eligible = self._rules.apply(only, ItemSets.empty(len(items)))
        known = items >= 0
        vectors = _COSINE.queries(self._served.index.vectors[items, :-1], trend=0)
        offsets = np.append(0, np.cumsum(known))
        itself = SeenItems(offsets, items[known], np.zeros(offsets[-1], np.float32))
        queries = EncodedQueries(vectors, known, itself)
        keys = self._first_stage(self._for_items, queries, k, replace(eligible, allows_seen=False))
        return Ranking.from_keys(keys, known)

    def _after_heads(
        self, heads: np.ndarray, queries: EncodedQueries, k: int, eligible: Eligibility
    ) -> np.ndarray:
        rows, items = np.arange(len(heads))[:, None], items_of(heads)
        kept = eligible.admits(rows, items)
        ranks_seen = self._served.manifest.seen == "allow"
        if ranks_seen and not eligible.allows_seen:
            kept &= ~queries.seen.contains(items)
        best = np.full((len(heads), max(k, heads.shape[1])), NOTHING)
        best[:, : heads.shape[1]] = heads if kept.all() else np.sort(np.where(kept, heads, NOTHING))
        best = best[:, :k]
        # Seen items that the trees were never shown compete by their first-stage scores.
        short = np.flatnonzero((best[:, -1] == NOTHING) | (eligible.allows_seen and not ranks_seen))
        if len(short):
            rules, in_heads = eligible.take(short), ItemSets.of_lists(items[short])
            rules = replace(rules, excluded=rules.excluded.union(in_heads))
            rest = self._first_stage(self._for_users, queries.take(short), k, rules)
            best[short] = np.sort(np.hstack([best[short], rest]))[:, :k]
        return best

    def _first_stage(
        self,
        sources: Sequence[CandidateSource],
        queries: EncodedQueries,
        k: int,
        eligible: Eligibility,
    ) -> np.ndarray:
        count = len(queries.personal)

        def best_of(rows: np.ndarray) -> np.ndarray:
            whole = len(rows) == count
            chunk, rules = (
                (queries, eligible) if whole else (queries.take(rows), eligible.take(rows))
            )
            candidates = (source.propose(chunk, k, rules) for source in sources)
            return self._ranker.top_k(filter(None, candidates), chunk.seen, k)

        return in_chunks(best_of, count)
