"""Explanations by leave-one-out: a query is asked again without each of its items in turn."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from towerline.errors import TowerlineError
from towerline.index.item_sets import ItemSets
from towerline.index.keys import NOTHING, items_of, scores_of
from towerline.retrieval.eligibility import Eligibility
from towerline.retrieval.funnel import Asked, Funnel
from towerline.retrieval.queries import Ranking, Reason
from towerline.retrieval.rules import Rules
from towerline.retrieval.scorer import Scorer
from towerline.retrieval.served import ServedModel

MOST_EXPLAINED = 100
_DEPTH = 2 * MOST_EXPLAINED
# Of a long history, the latest items are tried, and for each listed item those nearest to it.
_LATEST, _NEAREST = 15, 3
# An item counts as the cause only if the odds fall by a tenth without it.
_LEAST_EFFECT = np.log(1 / 0.9)


def check_explainable(places: int) -> None:
    if places > MOST_EXPLAINED:
        raise TowerlineError(
            f"explain: only the first {MOST_EXPLAINED} places can be explained, not {places:,}"
        )


class Explainer:
    def __init__(self, served: ServedModel, funnel: Funnel) -> None:
        self._served, self._funnel = served, funnel

    def explained(self, ranking: Ranking, asked: Asked, rules: Rules) -> Ranking:
        shape, eligible = ranking.items.shape, asked.eligibility(rules)
        reasons = np.zeros(shape, np.int8) if ranking.reasons is None else ranking.reasons.copy()
        causes = np.full(shape, -1, np.int32)
        for row in np.flatnonzero(ranking.personal):
            places = np.flatnonzero((ranking.items[row] >= 0) & (reasons[row] == Reason.NONE))
            listed, one = ranking.items[row, places], np.array([row])
            if asked.states is None and len(only := asked.excluded.take(one).items) == 1:
                causes[row, places] = only[0]
            elif len(listed):
                causes[row, places] = self._causes(asked, one, eligible.take(one), listed)
        others = np.where(self._trending[ranking.items], Reason.TREND, Reason.PROFILE)
        others[~ranking.personal] = Reason.TREND
        if rules.boosts:
            others[rules.boosts.bonus[ranking.items] > 0] = Reason.BOOST
        found = np.where(causes >= 0, Reason.ITEM, others)
        return replace(ranking, reasons=np.where(reasons, reasons, found), causes=causes)

    def _causes(
        self, asked: Asked, row: np.ndarray, eligible: Eligibility, listed: np.ndarray
    ) -> np.ndarray:
        """For each listed item, the query's item without which it falls furthest, or -1."""
        own, ask_without = self._variants(asked, row)
        if not len(tried := self._likely(own, listed)):
            return np.full(len(listed), -1)
        without = ask_without(tried)
        # What the query had stays out, or the lower place could be due to that item's return.
        if eligible.seen == "exclude":
            eligible = eligible.without(ItemSets.of_lists(np.unique(own)[None]))
        place, score, share = _standing(asked.scorer.take(row), eligible, listed)
        places, scores, shares = _standing(without, eligible.take(np.zeros_like(tried)), listed)
        # A fallback's scores are not comparable with personal ones.
        lower = np.where(without.queries.personal[:, None], scores < score, places > place)
        lower &= (places >= place) & (share - shares >= _LEAST_EFFECT)
        best = np.lexsort((share - shares, places > place, lower), axis=0)[-1]
        return np.where(lower.any(axis=0), tried[best], -1)

    def _variants(
        self, asked: Asked, row: np.ndarray
    ) -> tuple[np.ndarray, Callable[[np.ndarray], Scorer]]:
        """The query's items, oldest first, and how to ask it again without each of some."""
        funnel, encoder = self._funnel, self._served.encoder
        if states := asked.states:

            def without_events(items: np.ndarray) -> Scorer:
                copies = states.take(row.repeat(len(items)))
                return funnel.for_users(copies.without(items, self._served.users)).scorer

            return encoder.histories(states, row).items, without_events

        def without_item(items: np.ndarray) -> Scorer:
            baskets = ItemSets.of_lists(np.where(basket == items[:, None], -1, basket))
            return funnel.for_baskets(baskets).scorer

        basket = asked.excluded.take(row).items
        return basket, without_item

    def _likely(self, own: np.ndarray, listed: np.ndarray) -> np.ndarray:
        vectors, distinct = self._served.index.vectors, np.unique(own)
        cosines = vectors[listed, :-1] @ vectors[distinct, :-1].T
        return np.union1d(own[-_LATEST:], distinct[np.argsort(-cosines)[:, :_NEAREST]])

    @cached_property
    def _trending(self) -> np.ndarray:
        """bool[items]: those that are more popular than the item of the median event."""
        popularity = self._served.ranker.popularity
        return popularity >= np.quantile(
            popularity, 0.5, weights=np.exp(popularity), method="inverted_cdf"
        )


def _standing(
    scorer: Scorer, eligible: Eligibility, listed: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """[queries, listed] places, scores, and logs of the share of the odds.

    An item that is not among the best gets the figures of the place after them.
    """
    keys = np.pad(scorer.top(_DEPTH, eligible), ((0, 0), (0, 1)), constant_values=NOTHING)
    scores = scores_of(keys)
    last = scores.min(axis=1, where=keys != NOTHING, initial=np.finfo(np.float32).max)
    scores[:, -1] = np.where(keys[:, -2] == NOTHING, np.finfo(np.float32).min / 2, last)
    matches = items_of(keys)[:, None, :] == listed[:, None]
    matches[:, :, -1] = True
    places = matches.argmax(axis=2)
    found = np.take_along_axis(scores, places, axis=1)
    return places, found, found - np.logaddexp.reduce(scores, axis=1, keepdims=True)
