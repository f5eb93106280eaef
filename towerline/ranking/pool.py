"""The second stage's candidates: the union of what several sources propose."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from towerline import ragged
from towerline.features import Histories
from towerline.index.exact import inner_products
from towerline.index.item_sets import ItemSets
from towerline.index.keys import NOTHING, items_of, keys_of, merged
from towerline.ranking.candidates import SeenItems
from towerline.ranking.first_stage import LinearRanker
from towerline.ranking.item_tables import Sums, WeightedEvents, largest_in_rows
from towerline.ranking.signals import Signals
from towerline.ranking.tables import Tables

FIRST_STAGE_DEPTH, SOURCE_DEPTH = 150, 30
# How many of a query's latest events are read: by neighbours and content, and by the rest.
HISTORY, SHORT_HISTORY = 100, 15
DECAY, SLOW_DECAY_EVENTS = 0.7, 5

Search = Callable[[np.ndarray, int, ItemSets, np.ndarray | None], np.ndarray]
"""As `Index.search`."""


@dataclass(frozen=True)
class Sources:
    """All that candidates and their signals come from, as of one moment."""

    first_stage: LinearRanker
    tables: Tables
    item_vectors: np.ndarray
    """As indexed: the last coordinate is the trend term."""
    search: Search
    listable: np.ndarray | None
    allows_seen: bool

    @cached_property
    def tastes(self) -> Signals:
        """Qualities of items, of which a user may prefer more or less."""
        items = self.first_stage.signals
        late = items["seasonal" if self.first_stage.terms.span else "late_had"]
        return {"popularity": items["popular"], "recency": late - items["popular"]}

    @cached_property
    def trending(self) -> np.ndarray:
        order = np.argsort(-self.first_stage.popularity, kind="stable")
        return (order if self.listable is None else order[self.listable[order]])[:SOURCE_DEPTH]


class Pool:
    """The candidates of a batch of queries, none of which has an empty history.

    They depend on no filter and no `k`, so every list of a query is cut from one ranking.
    """

    def __init__(
        self, sources: Sources, vectors: np.ndarray, seen: SeenItems, histories: Histories
    ) -> None:
        self.sources, self.vectors, self.seen, self.histories = sources, vectors, seen, histories
        tables, recency = sources.tables, _Recency(histories)
        latest = recency.events(SHORT_HISTORY, recency.last, recency.decayed)
        self.by_content = recency.events(HISTORY, recency.last, recency.slowly_decayed)
        self.whole = recency.events(HISTORY, np.ones_like(recency.last), recency.slowly_decayed)
        self.covisits, self.neighbours = (
            tables.covisits.sums(latest),
            tables.neighbours.sums(self.whole),
        )
        lookalikes = tables.lookalikes.sums(recency.events(SHORT_HISTORY, recency.slowly_decayed))

        self.first_keys = self._first_stage()
        nearest = _pairs_of(self.first_keys)
        is_own = seen.find(nearest >> 32, items_of(nearest)) >= 0
        trending = (np.arange(len(seen))[:, None] << 32 | sources.trending).ravel()
        self.proposals = {
            "towers": nearest[~is_own],
            "own items": nearest[is_own],
            "co-visits": self._best(self.covisits, 2),
            "neighbours": self._best(self.neighbours, 0),
            "lookalikes": self._best(lookalikes, 0),
            "trending": trending[seen.find(trending >> 32, items_of(trending)) < 0],
        }

    @cached_property
    def candidates(self) -> ItemSets:
        pairs = np.sort(np.concatenate(list(self.proposals.values())))
        return ItemSets.of_pairs(pairs[ragged.changes(pairs)], len(self.seen))

    def _first_stage(self) -> np.ndarray:
        """Keys [queries, depth] of the best unseen and, where they are allowed, seen items."""
        sources, seen = self.sources, self.seen
        best = sources.search(self.vectors, FIRST_STAGE_DEPTH, seen, sources.listable)
        if not sources.allows_seen:
            return best
        scores = inner_products(self.vectors, sources.item_vectors, seen.rows, seen.items)
        if sources.listable is not None:
            scores[~sources.listable[seen.items]] = -np.inf
        return merged(best, seen.rows, keys_of(seen.items, scores + seen.bonus))

    def _best(self, sums: Sums, channel: int) -> np.ndarray:
        """The pairs with the highest sums. Own items are left to the first stage."""
        scores, listable = sums.values[channel].copy(), self.sources.listable
        scores[sums.entries_of(self.seen.pairs)] = 0
        if listable is not None:
            scores[:-1] *= listable[items_of(sums.pairs)]
        return sums.pairs[largest_in_rows(sums.pairs >> 32, scores[:-1], SOURCE_DEPTH)]


class _Recency:
    """Weights of events by how many came later. Events that tie in time weigh the same."""

    def __init__(self, histories: Histories) -> None:
        self._rows, self._items = histories.rows, histories.items
        ends = histories.offsets[self._rows + 1]
        self._ago = ends - 1 - np.arange(len(ends))
        begins = ragged.changes(histories.times) | ragged.changes(self._rows)
        later = ends - np.append(np.flatnonzero(begins), len(ends))[np.cumsum(begins)]
        self.last, self.decayed = later == 0, DECAY**later
        self.slowly_decayed = 1 / (1 + later / SLOW_DECAY_EVENTS)

    def events(self, count: int, *weightings: np.ndarray) -> WeightedEvents:
        """The last `count` of each row, with weights that sum to 1."""
        kept = self._ago < count
        rows = self._rows[kept]
        weights = [each[kept] / np.bincount(rows, each[kept])[rows] for each in weightings]
        return WeightedEvents(rows, self._items[kept], np.array(weights, np.float32))


def _pairs_of(keys: np.ndarray) -> np.ndarray:
    return (np.arange(len(keys))[:, None] << 32 | items_of(keys))[keys != NOTHING]
