"""What is counted from the events and the items' columns. Each table is counted on first use."""

from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from towerline.features import FeatureRows, Histories
from towerline.ranking.first_stage import LinearRanker
from towerline.ranking.item_tables import ItemTable
from towerline.schema import Clock

FOR_TREES = "covisits", "neighbours", "lookalikes", "tokens"
FOR_ITEMS = "baskets", "lookalikes"
"""Those that `together` and `similar` read."""

# How many items are taken to be new rather than dead stock, as a share of those that have sold.
_NEW_SHARE = 0.05


class Tables:
    """Counting takes all cores, so call `counted` before any work is split over threads."""

    def __init__(
        self,
        histories: Histories,
        ranker: LinearRanker,
        clock: Clock,
        features: Callable[[], FeatureRows],
        added: int = 0,
    ) -> None:
        """The last items were `added` after training."""
        self._histories, self._ranker, self._clock = histories, ranker, clock
        self._features, self._added, self._count = features, added, len(ranker.unsold)
        self._stored: set[str] = set()

    def counted(self, names: Iterable[str], store: bool = False) -> Self:
        """With `store`, these tables are saved with the model."""
        for name in names:
            getattr(self, name)
            self._stored |= {name} if store else set()
        vars(self).pop("_tfidf", None)
        return self

    def save(self, folder: Path) -> None:
        for name in self._stored:
            getattr(self, name).save(folder / name)

    def loaded(self, folder: Path) -> Self:
        self._stored = {name for name in FOR_TREES + FOR_ITEMS if (folder / name).is_dir()}
        vars(self).update({name: ItemTable.load(folder / name) for name in self._stored})
        return self

    @cached_property
    def chance_of_selling(self) -> np.ndarray:
        """1 for an item that has sold or was added; for the others, the chance of being new."""
        unsold = self._ranker.unsold
        doubtful = unsold & (np.arange(self._count) < self._count - self._added)
        chance = _NEW_SHARE * (~unsold).sum() / max(doubtful.sum(), 1)
        return np.where(doubtful, min(chance, 1), 1).astype(np.float32)

    @cached_property
    def covisits(self) -> ItemTable:
        from towerline.ranking.counting import count_covisits

        if self._clock == "none":
            return ItemTable.empty(self._count, 2)
        return count_covisits(self._histories, self._count)

    @cached_property
    def neighbours(self) -> ItemTable:
        from towerline.ranking.counting import count_neighbours

        return count_neighbours(self._histories, self._count)

    @cached_property
    def baskets(self) -> ItemTable:
        from towerline.ranking.counting import count_baskets

        return count_baskets(self._histories, self._count, self._clock, self._ranker.terms.span)

    @cached_property
    def lookalikes(self) -> ItemTable:
        from towerline.ranking.counting import count_lookalikes

        return count_lookalikes(self._tfidf, self._ranker.popularity, self.chance_of_selling)

    @cached_property
    def tokens(self) -> ItemTable:
        from towerline.ranking.content import token_table

        return token_table(self._tfidf)

    @cached_property
    def _tfidf(self) -> Any:
        from towerline.ranking.content import tfidf

        return tfidf(self._features())
