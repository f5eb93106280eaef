"""What a column says about which rows show interest."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from towerline.conditions import Condition
from towerline.data.inference.labels import Verdict
from towerline.numerals import read_numbers

_TRUTHS = {"yes": 1, "y": 1, "t": 1, "no": 0, "n": 0, "f": 0}


@dataclass(frozen=True)
class Finding:
    """A condition for the schema's `ignore` or `dislike`. Without one, a remark on the column."""

    column: str
    reason: str
    verdict: Verdict | None = None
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
    """The number that each value stands for, by value; NaN for none. Yes is 1 and no is 0."""
    text = pa.array(list(values), pa.string())
    point, comma = (read_numbers(text, mark).to_pandas() for mark in ".,")
    numbers = point.fillna(comma).fillna(text.to_pandas().str.lower().map(_TRUTHS))
    return numbers.astype(float).set_axis(text.to_pylist())


def numbers_of(column: pd.Series) -> pd.Series:
    return column.map(as_numbers(column.dropna().unique())).astype(float)
