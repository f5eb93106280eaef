"""Conditions on one column, such as `rating<=2` or `status=voided|refunded`.

`--where` and the schema's `ignore` and `dislike` share this grammar.
"""

import functools
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from towerline.errors import TowerlineError
from towerline.names import spelling
from towerline.numerals import decimal_mark, read_numbers

_GRAMMAR = re.compile(r"(.+?)(<=|>=|!=|==|=|<|>)(.*)", re.DOTALL)
_COMPARISONS = {"<=": pc.less_equal, ">=": pc.greater_equal, "<": pc.less, ">": pc.greater}
_QUOTED = re.compile(r"""(["'])(.*)\1""", re.DOTALL)
# Values that compare as numbers. Those with letters, a leading zero or more digits than a float
# keeps are codes, and compare as text.
_QUANTITY = r"^[-+\x{2212}\p{Sc}\s]*(?:0|0?[.,]\d+|[1-9][\d.,'\s\x{a0}]{0,14})[\p{Sc}\s\x{a0}]*$"
_TRUTHS = {
    "1": ["true", "yes"],
    "0": ["false", "no"],
    "true": ["1", "yes", "t", "y"],
    "false": ["0", "no", "f", "n"],
}


@dataclass(frozen=True)
class Condition:
    """A column, an operator and a value. An empty cell meets only `!=` and `=""`."""

    column: str
    operator: str
    """One of = != < <= > >=."""
    value: str
    """With = and !=, alternatives separated by `|`."""

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = _GRAMMAR.fullmatch(text)
        if not parts or not parts[1].strip() or not parts[3].strip():
            raise TowerlineError(f"write {text!r} as a column, one of = != < <= > >=, and a value")
        column, operator, value = (part.strip() for part in parts.groups())
        condition = cls(column, "=" if operator == "==" else operator, value)
        if condition.compares:
            condition.numbers()
        return condition

    def __str__(self) -> str:
        return f"{self.column}{self.operator}{self.value}"

    @property
    def compares(self) -> bool:
        """Whether the operator is one of < <= > >=, which need numbers."""
        return self.operator in _COMPARISONS

    @property
    def choices(self) -> list[str]:
        if self.compares:
            return [self.value]
        choices = (choice.strip() for choice in self.value.split("|"))
        return [quoted[2] if (quoted := _QUOTED.fullmatch(c)) else c for c in choices if c]

    def numbers(self) -> list[float]:
        """The choices as numbers, or an error."""
        numbers = [_number(choice) for choice in self.choices]
        for choice, number in zip(self.choices, numbers, strict=True):
            if math.isnan(number) and choice:
                raise TowerlineError(f"{self.column}: needs a number, not {choice!r}")
        return numbers

    def matches(
        self, column: pa.Array, *, decimal: str | None = None, exact: bool = False
    ) -> np.ndarray:
        """bool[rows], for a column of any type. A list meets `=` when one of its entries does.

        Unless `exact` (for ids), case and the format of numbers and booleans are ignored.
        `decimal` is the decimal mark of numbers in text; by default it is detected.
        """
        if isinstance(column, pa.ChunkedArray):
            column = column.combine_chunks()
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if pa.types.is_nested(column.type):
            found = np.zeros(len(column), bool)
            entries = self._met(pc.list_flatten(column), decimal, exact)
            found[pc.list_parent_indices(column).to_numpy()[entries]] = True
            if "" in self.choices:
                found |= pc.list_value_length(column).fill_null(0).to_numpy() == 0
        else:
            found = self._met(column, decimal, exact)
        return ~found if self.operator == "!=" else found

    def _met(self, cells: pa.Array, decimal: str | None, exact: bool) -> np.ndarray:
        """Which cells meet the condition, with != taken as =."""
        if pa.types.is_floating(cells.type) or pa.types.is_decimal(cells.type):
            return self._met_by_numbers(cells)
        encoded = cells.cast(pa.string()).fill_null("").dictionary_encode()
        text = encoded.dictionary
        if self.compares:
            met = _COMPARISONS[self.operator](self._read(text, decimal), self.numbers()[0])
        elif exact:
            met = pc.is_in(text, pa.array([self.value, *self.choices]))
        else:
            met = self._equal(normalized(text), decimal)
        return _mask(met)[encoded.indices.to_numpy()]

    def _met_by_numbers(self, cells: pa.Array) -> np.ndarray:
        # Casting through text turns a float32 0.1 into the float64 0.1.
        if cells.type != pa.float64():
            cells = cells.cast(pa.string()).cast(pa.float64())
        if self.compares:
            return _mask(_COMPARISONS[self.operator](cells, self.numbers()[0]))
        numbers = cells.to_numpy(zero_copy_only=False)
        met = np.isin(numbers, [_number(choice) for choice in self._variants()])
        return met | np.isnan(numbers) if "" in self.choices else met

    def _variants(self) -> list[str]:
        """The choices in lower case, plus the synonyms of any boolean among them."""
        choices = normalized(pa.array([self.value, *self.choices])).to_pylist()
        return choices + [word for choice in choices for word in _TRUTHS.get(choice, ())]

    def _equal(self, text: pa.Array, decimal: str | None) -> pa.Array:
        wanted = pa.array(self._variants())
        met = pc.is_in(text, wanted)
        numbers = [_number(choice) for choice in _quantities(wanted).drop_null().tolist()]
        if numbers:
            # Adding 0 turns -0 into 0.
            read = pc.add(self._read(_quantities(text), decimal), 0.0)
            met = pc.or_(met, pc.is_in(read, pa.array(numbers)))
        return met

    def _read(self, text: pa.Array, decimal: str | None) -> pa.Array:
        mark = decimal or decimal_mark(text, self.column, "the schema's files.events.decimal")
        return read_numbers(text, mark)


def meets_any(conditions: Iterable[str], values: Mapping[str, Any]) -> bool:
    """Whether one row, given as plain values by column name, meets one of the conditions.

    A condition on a column that the row does not give is not met, not even one with `!=`.
    """
    given = {spelling(name): value for name, value in values.items()}
    for condition in map(Condition.parse, conditions):
        if (name := spelling(condition.column)) in given:
            entries = given[name] if isinstance(given[name], list | tuple) else [given[name]]
            cell = tuple(str(entry) for entry in entries if entry is not None and entry == entry)
            if _meets(condition, cell):
                return True
    return False


@functools.lru_cache(maxsize=1024)
def _meets(condition: Condition, entries: tuple[str, ...]) -> bool:
    return bool(condition.matches(pa.array([entries], pa.list_(pa.string())))[0])


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def normalized(text: pa.Array) -> pa.Array:
    """Text as it is compared: without letter case or outer spaces."""
    return pc.utf8_lower(pc.utf8_normalize(pc.utf8_trim_whitespace(text), "NFKD"))


def _quantities(text: pa.Array) -> pa.Array:
    return pc.if_else(pc.match_substring_regex(text, _QUANTITY), text, None)


def _mask(met: pa.Array) -> np.ndarray:
    return met.fill_null(False).to_numpy(zero_copy_only=False)
