"""What candidate sources hand to the ranker."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from towerline.index.item_sets import ItemSets
from towerline.index.keys import NOTHING, items_of, scores_of


@dataclass(frozen=True)
class Candidates:
    """One source's proposals for a batch of queries: flat arrays, sorted by row."""

    rows: np.ndarray
    items: np.ndarray
    scores: np.ndarray

    @classmethod
    def from_keys(cls, rows: np.ndarray, keys: np.ndarray) -> Self:
        """`keys[i]` is the search result of query `rows[i]`."""
        filled = keys != NOTHING
        found = keys[filled]
        return cls(np.repeat(rows, filled.sum(axis=1)), items_of(found), scores_of(found))


@dataclass(frozen=True)
class SeenItems(ItemSets):
    """The items in each query's history."""

    bonus: np.ndarray
    """The repeat term of each."""
