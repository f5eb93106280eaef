"""One ranking of all items for each query, from which every list of that query is cut.

The trees order its head. Where a list needs more than the filters leave of that, the first stage
searches for the rest.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from towerline.index.item_sets import ItemSets
from towerline.index.keys import NOTHING, followed, items_of, keys_of, scores_of, widened
from towerline.ranking.first_stage import LinearRanker
from towerline.retrieval.eligibility import Eligibility
from towerline.retrieval.query_encoder import EncodedQueries
from towerline.retrieval.sources import Sources
from towerline.threads import in_chunks

_SEARCHED_START = 40


@dataclass(frozen=True)
class AllScores:
    """One query's scores of some items. Those that are out have minus infinity."""

    items: np.ndarray
    places: np.ndarray
    """For each item code, its place in `items`, or else the spare last place of `scores`."""
    scores: np.ndarray

    def drop(self, items: np.ndarray) -> None:
        self.scores[self.places[items]] = -np.inf

    def pop_best(self, k: int) -> np.ndarray:
        """The keys of up to `k` items, which are then out."""
        scores = self.scores[:-1]
        least = np.partition(scores, -k)[-k] if k < len(scores) else -np.inf
        best = np.flatnonzero(scores >= max(least, np.finfo(np.float32).min))
        keys = np.sort(keys_of(self.items[best], scores[best]))[:k]
        self.drop(items_of(keys))
        return keys


@dataclass(frozen=True)
class Scorer:
    ranker: LinearRanker
    sources: Sources
    queries: EncodedQueries
    heads: np.ndarray | None = None
    """Keys [queries, HEAD]."""
    heads_hold_seen: bool = True

    def __len__(self) -> int:
        return len(self.queries.personal)

    def take(self, rows: np.ndarray) -> Self:
        heads = None if self.heads is None else self.heads[rows]
        return replace(self, queries=self.queries.take(rows), heads=heads)

    def top(self, k: int, eligible: Eligibility) -> np.ndarray:
        """Keys [queries, k]. A shorter list is always the start of a longer one."""
        if self.heads is None:
            return self._first_stage(k, eligible)
        if eligible.seen != "exclude" and not self.heads_hold_seen:
            # Seen items that the trees were never shown compete by their first-stage scores.
            best = self._first_stage(k, replace(eligible, seen="only"))
            if eligible.seen == "only":
                return best
            return np.sort(np.hstack([best, self.top(k, replace(eligible, seen="exclude"))]))[:, :k]
        best = widened(self._cut(self.heads, eligible), k)
        if len(short := np.flatnonzero(best[:, -1] == NOTHING)):
            others = eligible.take(short).without(ItemSets.of_lists(items_of(best[short])))
            best[short] = followed(best[short], self.take(short)._first_stage(k, others))
        return best

    def start(self, eligible: Eligibility) -> np.ndarray:
        """As much of `top` as is cheap to get. A short row does not mean that no more qualify."""
        if self.heads is None or not (self.heads_hold_seen or eligible.seen == "exclude"):
            return self.top(_SEARCHED_START, eligible)
        return self._cut(self.heads, eligible)

    def all_scores(self, eligible: Eligibility, bonus: np.ndarray | None) -> list[AllScores]:
        """Every eligible item's score in that ranking, found exactly, plus its `bonus`."""
        count, seen = len(self.sources.repeats.vectors), self.queries.seen
        items = np.arange(count) if eligible.allowed is None else np.flatnonzero(eligible.allowed)
        places = np.full(count + 1, len(items))
        places[items] = np.arange(len(items))
        scores = np.empty((len(self), len(items) + 1), np.float32)
        scores[:, :-1], scores[:, -1] = self.sources.scores(self.queries, items), 0
        own = seen.rows, places[seen.items]
        scores[own] += seen.bonus
        if self.heads is not None:
            scores[np.arange(len(self))[:, None], places[items_of(self.heads)]] = scores_of(
                self.heads
            )
        if eligible.seen == "exclude":
            scores[own] = -np.inf
        elif eligible.seen == "only":
            kept = scores[own]
            scores[:] = -np.inf
            scores[own] = kept
        scores[eligible.excluded.rows, places[eligible.excluded.items]] = -np.inf
        if bonus is not None:
            scores[:, :-1] += bonus[items]
        return [AllScores(items, places, row) for row in scores]

    def _cut(self, heads: np.ndarray, eligible: Eligibility) -> np.ndarray:
        rows, items = np.arange(len(heads))[:, None], items_of(heads)
        kept = eligible.admits(rows, items)
        if self.heads_hold_seen and eligible.seen != "allow":
            kept &= self.queries.seen.contains(items) == (eligible.seen == "only")
        return heads if kept.all() else np.sort(np.where(kept, heads, NOTHING))

    def _first_stage(self, k: int, eligible: Eligibility) -> np.ndarray:
        def best_of(rows: np.ndarray) -> np.ndarray:
            chunk, rules = self.queries, eligible
            if len(rows) < len(self):
                chunk, rules = chunk.take(rows), rules.take(rows)
            candidates = (source.propose(chunk, k, rules) for source in self.sources)
            return self.ranker.top_k(filter(None, candidates), chunk.seen, k)

        return in_chunks(best_of, len(self))
