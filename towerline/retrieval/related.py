"""How items score against one item (`similar`), and against a basket (`together`)."""

from functools import cached_property, partial

import numpy as np

from towerline.index.exact import search_exactly
from towerline.index.grid import Grid
from towerline.index.item_sets import ItemSets
from towerline.index.keys import items_of
from towerline.ranking.candidates import SeenItems
from towerline.ranking.item_tables import WeightedEvents
from towerline.retrieval.folder import ServedModel
from towerline.retrieval.query_encoder import EncodedQueries
from towerline.retrieval.scorer import Scorer
from towerline.retrieval.sources import NearestItems, PopularItems, RepeatItems
from towerline.threads import chunks

# The weights of the cosine, in log-odds.
_SIMILAR, _TOGETHER = Grid.spanning(15, largest_trend=0), Grid.spanning(5, largest_trend=0)
# How many items are taken to be new rather than dead stock, as a share of those that have sold.
_NEW_SHARE = 0.05
# The weight of popularity beside the shares of baskets.
_PRIOR = 0.3


class RelatedItems:
    """Search is exact, since the inverted lists are tuned for users' vectors and not for items'."""

    def __init__(self, served: ServedModel, fallback: PopularItems) -> None:
        self._served, self._vectors, self._fallback = served, served.index.vectors, fallback

    def similar(self, items: ItemSets) -> Scorer:
        """The cosine, less a penalty for the items that few people take."""
        none = ItemSets.empty(len(items))
        lifted = SeenItems(none.offsets, none.items, np.empty(0, np.float32))
        return self._scorer(items, _SIMILAR, self._demand, lifted)

    def together(self, baskets: ItemSets) -> Scorer:
        """The cosine, plus the log of the item's smoothed share of the basket's items' baskets."""
        lifted = [self._lifts(baskets.take(rows)) for rows in chunks(len(baskets))]
        return self._scorer(baskets, _TOGETHER, self._log_prior, SeenItems.concat(lifted))

    def _lifts(self, baskets: ItemSets) -> SeenItems:
        weights = 1 / baskets.lengths[baskets.rows].astype(np.float32)
        sums = self._served.baskets.sums(WeightedEvents(baskets.rows, baskets.items, weights[None]))
        bonus = np.log1p(sums.values[0, :-1] / np.exp(self._log_prior[items_of(sums.pairs)]))
        found = ItemSets.of_pairs(sums.pairs, len(baskets))
        return SeenItems(found.offsets, found.items, bonus)

    def _scorer(self, asked: ItemSets, grid: Grid, bias: np.ndarray, lifted: SeenItems) -> Scorer:
        """`lifted` takes the place of a user's own items: each is scored, with its bonus."""
        vectors, known = self._vectors, asked.lengths > 0
        means = np.zeros((len(asked), vectors.shape[1] - 1), np.float32)
        means[known] = np.add.reduceat(vectors[asked.items, :-1], asked.offsets[:-1][known])
        means[known] /= asked.lengths[known, None]
        nearest = NearestItems(partial(search_exactly, vectors, bias=bias))
        sources = nearest, RepeatItems(vectors, bias), self._fallback
        queries = EncodedQueries(grid.queries(means, trend=0), known, lifted)
        return Scorer(self._served.ranker, sources, queries)

    @cached_property
    def _demand(self) -> np.ndarray:
        """Near 0 for what sells well, and log(1/2) for the median item.

        One that never sold counts as the median item times the chance that it is new.
        """
        served, signals = self._served, self._served.ranker.signals
        demand = np.exp(signals["seasonal" if served.ranker.terms.span else "popular"][:-1])
        if (unsold := served.catalogue.unsold).all():
            return np.zeros_like(demand)
        share = demand / (demand + np.median(demand[~unsold]))
        trained = np.arange(len(unsold)) < len(unsold) - len(served.catalogue.added)
        doubtful = unsold & trained & served.catalogue.listable
        share[unsold] = 0.5
        share[doubtful] *= min(1, _NEW_SHARE * (~unsold).sum() / max(doubtful.sum(), 1))
        return np.log(share)

    @cached_property
    def _log_prior(self) -> np.ndarray:
        popularity = self._served.ranker.popularity
        popularity = popularity + np.where(self._served.catalogue.unsold, self._demand, 0)
        return (popularity - np.log(np.exp(popularity).sum() / _PRIOR)).astype(np.float32)
