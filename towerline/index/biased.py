"""Exact search where each item has a bias, such as its popularity, that most cannot make up for."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from towerline.index.exact import are_few, search_exactly
from towerline.index.item_sets import ItemSets
from towerline.index.keys import scores_of

_LEADERS_SHARE, _FEWEST_LEADERS = 1 / 32, 512
_ROUNDING = 1e-3


@dataclass(frozen=True)
class BiasedItems:
    vectors: np.ndarray
    """float32[items, d + 1]. Queries must give the last coordinate, the trend, no weight."""
    bias: np.ndarray

    def search(
        self, queries: np.ndarray, k: int, excluded: ItemSets, allowed: np.ndarray | None
    ) -> np.ndarray:
        """As `search_exactly`. Those with the highest bias show how high the others' must be."""

        def among(items: np.ndarray | None) -> np.ndarray:
            if allowed is not None:
                items = allowed if items is None else items & allowed
            return search_exactly(self.vectors, queries, k, excluded, items, self.bias)

        if len(self.bias) * _LEADERS_SHARE < max(_FEWEST_LEADERS, k):
            return among(None)
        best = among(self._leaders)
        most = np.linalg.norm(queries, axis=1) * self._longest + _ROUNDING
        contenders = self.bias >= (scores_of(best[:, -1]) - most).min(initial=np.inf)
        if not are_few(int(np.count_nonzero(contenders)), len(contenders)):
            return among(None)
        return np.sort(np.hstack([best, among(contenders & ~self._leaders)]))[:, :k]

    @cached_property
    def _leaders(self) -> np.ndarray:
        count, leaders = int(len(self.bias) * _LEADERS_SHARE), np.zeros(len(self.bias), bool)
        leaders[np.argpartition(self.bias, -count)[-count:]] = True
        return leaders

    @cached_property
    def _longest(self) -> float:
        towers = self.vectors[:, :-1]
        return float(np.sqrt(np.vecdot(towers, towers).max()))
