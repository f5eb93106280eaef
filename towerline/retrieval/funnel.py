"""The way of a request.

    query -> user state -> query tower -> candidate sources -> trees -> rules -> list

Everything here is in codes, with -1 for an unknown user or item.
"""

from dataclasses import dataclass, replace

import numpy as np

from towerline.index.item_sets import ItemSets
from towerline.index.keys import NOTHING, items_of, keys_of, scores_of
from towerline.retrieval.arranging import arranged
from towerline.retrieval.eligibility import Eligibility
from towerline.retrieval.queries import Ranking
from towerline.retrieval.related import RelatedItems
from towerline.retrieval.rules import Rules
from towerline.retrieval.scorer import Scorer
from towerline.retrieval.served import ServedModel
from towerline.retrieval.sources import NearestItems, PopularItems, RepeatItems
from towerline.retrieval.user_state import UserStates
from towerline.threads import chunks, map_in_threads


@dataclass(frozen=True)
class Asked:
    """A batch of one question, ready for any rules."""

    scorer: Scorer
    excluded: ItemSets
    states: UserStates | None = None
    """None where the question is about items, which are then those of `excluded`."""

    def eligibility(self, rules: Rules) -> Eligibility:
        return Eligibility(rules.allowed, rules.seen if self.states else "allow", self.excluded)

    def lists(self, rules: Rules, k: int) -> Ranking:
        eligible, personal = self.eligibility(rules), self.scorer.queries.personal
        if rules.only_filter:
            return Ranking.from_keys(self.scorer.top(k, eligible), personal)
        keys, reasons = arranged(self.scorer, eligible, rules, k)
        return replace(Ranking.from_keys(keys, personal), reasons=reasons)

    def reranked(self, rules: Rules, given: np.ndarray) -> tuple[Ranking, np.ndarray]:
        """The items of a mask, and how many of each list `rules` leave. The others follow those."""
        count = max(int(given.sum()), 1)
        first = self.lists(rules, count)
        lengths = (first.items >= 0).sum(axis=1)
        if (lengths == count).all():
            return first, lengths
        rest = self.scorer.top(count, Eligibility(given, "allow", ItemSets.of_lists(first.items)))
        empty, filled = first.items < 0, rest != NOTHING
        if given.any():
            first.items[empty], first.scores[empty] = (
                items_of(rest[filled]),
                scores_of(rest[filled]),
            )
        return first, lengths


class Funnel:
    def __init__(self, served: ServedModel) -> None:
        self._served, self._fallback = served, PopularItems(served.ranker)
        index, self._related = served.index, RelatedItems(served, self._fallback)
        self._sources = NearestItems(index.ranked), RepeatItems(index.vectors), self._fallback

    def for_users(self, states: UserStates, one_by_one: bool = False) -> Asked:
        """With `one_by_one`, no list depends on the rest of its batch, even by rounding."""
        served = self._served
        queries = served.encoder.encode(states, served.stored_queries, one_by_one)
        heads = served.heads.of(states, queries) if served.heads else None
        hold_seen = served.manifest.seen == "allow"
        scorer = Scorer(served.ranker, self._sources, queries, heads, hold_seen)
        return Asked(scorer, states.dislikes, states)

    def for_items(self, items: np.ndarray) -> Asked:
        asked = ItemSets.of_lists(items[:, None])
        return Asked(self._related.similar(asked), asked)

    def for_baskets(self, baskets: ItemSets) -> Asked:
        return Asked(self._related.together(baskets), baskets)

    def for_lists(self, lists: np.ndarray, excluded: ItemSets) -> Asked:
        """Somebody else's lists, as heads whose odds fall with the place, before popular items."""
        scores = -np.log1p(np.arange(lists.shape[1], dtype=np.float32))
        heads = np.sort(keys_of(lists, np.where(lists >= 0, scores, -np.inf)))
        queries = self._served.stored_queries.take(np.full(len(lists), -1))
        popular = PopularItems(self._served.ranker, below=float(scores[-1]))
        return Asked(Scorer(self._served.ranker, [popular], queries, heads), excluded)

    def proposals(self, states: UserStates) -> dict[str, ItemSets]:
        """What each source of the second stage proposes for each query."""
        served, count = self._served, len(states.codes)
        if not (heads := served.heads):
            return {}
        queries = served.encoder.encode(states, served.stored_queries, one_by_one=False)
        asked = np.flatnonzero(served.encoder.has_events(states))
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
