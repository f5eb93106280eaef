"""How items score against one item (`similar`), and against a basket (`together`)."""

from functools import cached_property

import numpy as np

from towerline.index.biased import BiasedItems
from towerline.index.grid import Grid
from towerline.index.item_sets import ItemSets
from towerline.ranking.candidates import SeenItems
from towerline.ranking.item_tables import ItemTable, WeightedEvents
from towerline.retrieval.query_encoder import EncodedQueries
from towerline.retrieval.scorer import Scorer
from towerline.retrieval.served import ServedModel
from towerline.retrieval.sources import NearestItems, PopularItems, RepeatItems, Sources
from towerline.threads import chunks

# The weights of the vectors' cosine, and of the columns', in log-odds.
_SIMILAR, _TOGETHER = Grid.spanning(15, largest_trend=0), Grid.spanning(5, largest_trend=0)
_LIKENESS = np.float32(6)
# The weight of popularity beside the shares of baskets.
_PRIOR = 0.5


class RelatedItems:
    """Search is exact, since the inverted lists are tuned for users' vectors and not for items'."""

    def __init__(self, served: ServedModel, fallback: PopularItems) -> None:
        self._served, self._vectors, self._fallback = served, served.index.vectors, fallback

    def similar(self, items: ItemSets) -> Scorer:
        """The vectors' cosine, plus the likeness of the columns, less a penalty for low demand."""
        found, likeness = _means(self._served.tables.lookalikes, items)
        bonus = _LIKENESS * likeness
        return self._scorer(
            items, _SIMILAR, self._by_demand, SeenItems(found.offsets, found.items, bonus)
        )

    def together(self, baskets: ItemSets) -> Scorer:
        """The cosine, plus the logs of the item's smoothed share of baskets and of its growth."""
        found, shares = _means(self._served.tables.baskets, baskets)
        bonus = np.log1p(shares / np.exp(self._log_prior[found.items]))
        lifted = SeenItems(found.offsets, found.items, bonus)
        return self._scorer(baskets, _TOGETHER, self._by_prior, lifted)

    def _scorer(self, asked: ItemSets, grid: Grid, items: BiasedItems, lifted: SeenItems) -> Scorer:
        """`lifted` takes the place of a user's own items: each is scored, with its bonus."""
        vectors, known = self._vectors, asked.lengths > 0
        means = np.zeros((len(asked), vectors.shape[1] - 1), np.float32)
        means[known] = np.add.reduceat(vectors[asked.items, :-1], asked.offsets[:-1][known])
        means[known] /= asked.lengths[known, None]
        nearest, repeats = NearestItems(items.search), RepeatItems(vectors, items.bias)
        sources = Sources(nearest, repeats, self._fallback)
        queries = EncodedQueries(grid.queries(means, trend=0), known, lifted)
        return Scorer(self._served.ranker, sources, queries)

    @cached_property
    def _by_demand(self) -> BiasedItems:
        """Near 0 for what sells well, and log(1/2) for the median item, as for a new one."""
        ranker = self._served.ranker
        demand = np.exp(ranker.signals["seasonal" if ranker.terms.span else "popular"][:-1])
        share = demand / (demand + np.median(demand[~ranker.unsold]))
        share = np.where(ranker.unsold, self._served.tables.chance_of_selling / 2, share)
        return BiasedItems(self._vectors, np.log(share))

    @cached_property
    def _by_prior(self) -> BiasedItems:
        return BiasedItems(self._vectors, self._log_prior + self._growth)

    @cached_property
    def _log_prior(self) -> np.ndarray:
        odds = np.exp(self._served.ranker.popularity) * self._served.tables.chance_of_selling
        return np.log(_PRIOR * odds / odds.sum())

    @cached_property
    def _growth(self) -> np.ndarray | int:
        signals = self._served.ranker.signals
        return (signals["recent"] - signals["seasonal"])[:-1] if "recent" in signals else 0


def _means(table: ItemTable, asked: ItemSets) -> tuple[ItemSets, np.ndarray]:
    """For each query, the mean of its items' rows of `table`."""
    sets, values = [], []
    for part in map(asked.take, chunks(len(asked))):
        weights = 1 / part.lengths[part.rows].astype(np.float32)
        sums = table.sums(WeightedEvents(part.rows, part.items, weights[None]))
        sets.append(ItemSets.of_pairs(sums.pairs, len(part)))
        values.append(sums.values[0, :-1])
    return ItemSets.concat(sets), np.concatenate(values)
