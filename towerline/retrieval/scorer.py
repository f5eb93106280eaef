"""One ranking of all items for each query, from which every list of that query is cut.

The trees order its head. Where a list needs more than the filters leave of that, the first stage
searches for the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from towerline.index.item_sets import ItemSets
from towerline.index.keys import NOTHING, followed, items_of, widened
from towerline.ranking.first_stage import LinearRanker
from towerline.retrieval.eligibility import Eligibility
from towerline.retrieval.query_encoder import EncodedQueries
from towerline.retrieval.sources import CandidateSource
from towerline.threads import in_chunks

_SEARCHED_START = 40


@dataclass(frozen=True)
class Scorer:
    ranker: LinearRanker
    sources: Sequence[CandidateSource]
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
