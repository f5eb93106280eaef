"""Which items a list may hold."""

import functools
from collections.abc import Callable, Mapping
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from towerline.conditions import Condition, Conditions
from towerline.errors import TowerlineError, hint
from towerline.retrieval.queries import Ids, requested_codes
from towerline.strict import StrictModel


class Filter(StrictModel):
    """An item qualifies when it is in the catalogue and passes every part."""

    where: Conditions = ()
    """Conditions on item columns, such as `category=shoes|boots` or `price<=20`."""
    allow: Ids | None = None
    """Only these items qualify. Ids that the model lacks are passed over."""
    deny: Ids = ()
    """These items do not qualify."""
    seen: Literal["exclude", "allow"] | None = None
    """Whether the user's own items qualify. By default, as stored with the model."""


class Masks:
    """Turns filters into masks over the items. `column` reads one of their columns by name."""

    def __init__(
        self,
        ids: pd.Index,
        types: Mapping[str, str],
        column: Callable[[str], pa.Array],
        in_catalogue: np.ndarray,
    ) -> None:
        self._ids, self._types, self._column = ids, types, column
        self._catalogue = None if in_catalogue.all() else in_catalogue
        # A server is asked the same few conditions again and again.
        self._matches = functools.lru_cache(maxsize=64)(self._evaluate)

    def of(self, only: Filter) -> np.ndarray | None:
        """bool[items], or None where every item qualifies."""
        if not only.where and only.allow is None and not only.deny:
            return self._catalogue
        # The extra last place takes the code -1 of unknown ids.
        mask = np.full(len(self._ids) + 1, only.allow is None)
        mask[requested_codes(self._ids, only.allow or ())] = True
        mask[requested_codes(self._ids, only.deny)] = False
        for condition in only.where:
            mask[:-1] &= self._matches(condition)
        return mask[:-1] if self._catalogue is None else mask[:-1] & self._catalogue

    def _evaluate(self, text: str) -> np.ndarray:
        try:
            condition = Condition.parse(text)
            kind = self._checked_type(condition)
        except TowerlineError as error:
            raise TowerlineError(f"where: {error}") from None
        return condition.matches(self._column(condition.column), decimal=".", exact=kind == "id")

    def _checked_type(self, condition: Condition) -> str:
        name = condition.column
        if name not in self._types:
            raise TowerlineError(f"no item column '{name}'; {hint(name, self._types)}")
        kind = self._types[name]
        if kind == "vector":
            raise TowerlineError(f"'{name}' is a vector, which no condition can test")
        if kind == "number":
            condition.numbers()
        elif condition.compares:
            raise TowerlineError(
                f"'{condition.operator}' needs a number column, and '{name}' is of type {kind}"
            )
        return kind
