"""Which items a list may hold."""

import difflib
import functools
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BeforeValidator, Field

from towerline.errors import TowerlineError
from towerline.retrieval.queries import Ids, as_number, codes_of
from towerline.strict import StrictModel

_COMPARISONS = {"<=": pc.less_equal, ">=": pc.greater_equal, "<": pc.less, ">": pc.greater}
_CONDITION = re.compile(r"(.+?)(<=|>=|!=|==|=|<|>)(.*)", re.DOTALL)


def _one_or_several(conditions: Any) -> Any:
    return [conditions] if isinstance(conditions, str) else conditions


class Filter(StrictModel):
    """An item qualifies when it passes every part."""

    where: Annotated[tuple[str, ...], Field(fail_fast=True), BeforeValidator(_one_or_several)] = ()
    """Conditions on item columns, such as `category=shoes|boots` or `price<=20`."""
    allow: Ids | None = None
    """Only these items qualify. Ids that the model lacks are passed over."""
    deny: Ids = ()
    """These items do not qualify."""
    seen: Literal["exclude", "allow"] | None = None
    """Whether the user's own items qualify. By default, as stored with the model."""


class Masks:
    """Turns filters into masks over a catalogue. `column` reads one of its columns by name."""

    def __init__(
        self, ids: pd.Index, types: Mapping[str, str], column: Callable[[str], pa.Array]
    ) -> None:
        self._ids, self._types, self._column = ids, types, column
        # A server is asked the same few conditions again and again.
        self._matches = functools.lru_cache(maxsize=64)(self._evaluate)

    def of(self, only: Filter) -> np.ndarray | None:
        """bool[items], or None where every item qualifies."""
        if not only.where and only.allow is None and not only.deny:
            return None
        # The extra last place takes the code -1 of unknown ids.
        mask = np.full(len(self._ids) + 1, only.allow is None)
        mask[codes_of(self._ids, only.allow or ())] = True
        mask[codes_of(self._ids, only.deny)] = False
        for condition in only.where:
            mask[:-1] &= self._matches(condition)
        return mask[:-1]

    def _evaluate(self, condition: str) -> np.ndarray:
        name, operator, value = self._parse(condition)
        column, is_number = self._column(name), self._types[name] == "number"
        field = f"where: {name}"
        if operator in _COMPARISONS:
            if not is_number:
                raise TowerlineError(
                    f"where: '{operator}' needs a number column, and '{name}' is of type "
                    f"{self._types[name]}"
                )
            return _as_mask(_COMPARISONS[operator](column, as_number(value, field)))

        choices = [choice.strip() for choice in value.split("|")]
        wanted = [as_number(text, field) for text in choices] if is_number else [value, *choices]
        if self._types[name] == "categories":
            matches = np.zeros(len(column), bool)
            found = _is_in(pc.list_flatten(column), wanted)
            matches[pc.list_parent_indices(column).to_numpy()[found]] = True
        else:
            matches = _is_in(column, wanted)
        return ~matches if operator == "!=" else matches

    def _parse(self, condition: str) -> tuple[str, str, str]:
        parts = _CONDITION.fullmatch(condition)
        if not parts or not parts[3].strip():
            raise TowerlineError(
                f"where: write {condition!r} as a column, one of = != < <= > >=, and a value"
            )
        name, operator, value = (part.strip() for part in parts.groups())
        if name not in self._types:
            nearest = difflib.get_close_matches(name, self._types, n=1, cutoff=0)[0]
            raise TowerlineError(f"where: no item column '{name}'; the nearest is '{nearest}'")
        if self._types[name] == "vector":
            raise TowerlineError(f"where: '{name}' is a vector, which no condition can test")
        return name, operator, value


def _is_in(values: pa.Array, wanted: list) -> np.ndarray:
    choices = pa.array(wanted)
    return _as_mask(pc.is_in(values.cast(choices.type), choices))


def _as_mask(matches: pa.Array) -> np.ndarray:
    return matches.fill_null(False).to_numpy(zero_copy_only=False)
