"""Which items a list may hold. Candidate sources apply this as they search, so lists stay full."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from towerline.config.lists import Seen
from towerline.index.item_sets import ItemSets


@dataclass(frozen=True)
class Eligibility:
    """What the filters leave for a batch of queries."""

    allowed: np.ndarray | None
    """bool[items] for all queries, or None where every item qualifies."""
    seen: Seen
    excluded: ItemSets
    """Each query's dislikes or basket, and any items that its list has already."""

    def admits(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """For each (row, item), whether it is allowed and not excluded."""
        kept = self.excluded.find(rows, items) < 0
        return kept if self.allowed is None else kept & self.allowed[items]

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, excluded=self.excluded.take(rows))

    def within(self, mask: np.ndarray) -> Self:
        return replace(self, allowed=mask if self.allowed is None else mask & self.allowed)

    def without(self, items: ItemSets) -> Self:
        return replace(self, excluded=self.excluded.union(items))
