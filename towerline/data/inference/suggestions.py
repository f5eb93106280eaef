"""Suggested conditions, and parsing the values that they test."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from towerline.conditions import Condition
from towerline.data.inference.labels import ConditionKey
from towerline.numerals import read_numbers

_TRUTHS = {"yes": 1, "y": 1, "t": 1, "no": 0, "n": 0, "f": 0}


@dataclass(frozen=True)
class Suggestion:
    """A condition for `ignore` or `dislike` or, without `schema_key`, a note on the column."""

    column: str
    reason: str
    schema_key: ConditionKey | None = None
    test: str = ""
    """The condition's operator and value."""

    @property
    def condition(self) -> str:
        return self.column + self.test

    def matches(self, rows: pd.DataFrame) -> np.ndarray:
        cells = pa.array(rows[self.column], pa.string(), from_pandas=True)
        return Condition.parse(self.condition).matches(cells)


def one_of(values: Iterable[str]) -> str:
    return "=" + "|".join(values)


def as_numbers(values: Iterable[str]) -> pd.Series:
    """Each value as a number, indexed by value. Yes is 1, no is 0, and other text is NaN."""
    text = pa.array(list(values), pa.string())
    point, comma = (read_numbers(text, mark).to_pandas() for mark in ".,")
    numbers = point.fillna(comma).fillna(text.to_pandas().str.lower().map(_TRUTHS))
    return numbers.astype(float).set_axis(text.to_pylist())


def numbers_of(column: pd.Series) -> pd.Series:
    return column.map(as_numbers(column.dropna().unique())).astype(float)
