"""Applying the schema's `ignore` and `dislike` to `staged`.

A condition is evaluated once on each distinct value of its column, so that the decimal mark is
decided on the whole column and the cost hardly grows with the rows.
"""

from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from towerline.conditions import Condition
from towerline.data.columns.ids import EMPTY_MARKS
from towerline.data.columns.types import staged_column
from towerline.data.columns.values import flat
from towerline.data.etl.database import Workspace
from towerline.data.etl.entity_tables import decimal_of
from towerline.data.etl.staging import tested_columns
from towerline.data.sources import Source
from towerline.errors import TowerlineError
from towerline.names import spelling
from towerline.numerals import read_numbers
from towerline.schema import Schema

# How many orders, and what share of them, must state a column on their first line only.
_FEWEST_ORDERS, _REGULAR_SHARE = 3, 0.95


@dataclass
class Marks:
    """What the conditions say of the rows."""

    ignored: dict[str, int] = field(default_factory=dict)
    """The number of rows that were removed, by reason."""
    columns: dict[str, str] = field(default_factory=dict)
    """With `dislike`, SQL over `staged` for `disliked` and `quantity` (below 0 for a return)."""


def mark_rows(work: Workspace, source: Source, schema: Schema, notes: list[str]) -> Marks:
    """Remove the ignored rows of `staged`, and say how to tell the dislikes among the rest."""
    marks, tester = Marks(), _Tester(work, source, schema, notes)
    for name, key in tester.keys.items() if schema.timestamp else ():
        _fill_order_lines(work, key, name, notes)
    # All are evaluated first, so that none is said to meet no row because another took its rows.
    ignored, met = (
        {condition: tester.met(condition) for condition in map(Condition.parse, conditions)}
        for conditions in (schema.ignore, schema.dislike)
    )
    for condition, sql in ignored.items():
        (count,) = work.row(f"DELETE FROM staged WHERE {sql}")
        marks.ignored[f"ignored by {condition}"] = count
        if not work.count("staged"):
            raise TowerlineError(
                f"{source.name}: the schema's ignore leaves no rows: '{condition}' drops the last "
                f"{count:,}"
            )
    if schema.dislike:
        returns = [condition for condition in met if _marks_returns(condition)]
        if not work.count(f"staged WHERE NOT ({' OR '.join(met.values())})"):
            raise TowerlineError(
                f"{source.name}: the schema's dislike leaves no rows to learn from: every row "
                f"meets {' or '.join(map(repr, schema.dislike))}"
            )
        quantity = "NULL::DOUBLE"
        if returns:
            number = tester.number(returns[0].column)
            quantity = f"if({number} > 0 OR {met[returns[0]]}, {number}, NULL)"
        disliked = [
            f"({sql} AND coalesce({quantity}, 0) >= 0)" if condition in returns else sql
            for condition, sql in met.items()
        ]
        marks.columns = {"disliked": " OR ".join(disliked), "quantity": quantity}
    return marks


def _marks_returns(condition: Condition) -> bool:
    return condition.operator in ("<", "<=") and condition.numbers()[0] <= 0


class _Tester:
    """Turns conditions into SQL over `staged`."""

    def __init__(self, work: Workspace, source: Source, schema: Schema, notes: list[str]) -> None:
        self._work, self._source, self._notes = work, source, notes
        self.keys = tested_columns(schema)
        features = schema.user_features | schema.item_features | schema.context
        self._lists = {spelling(name) for name, kind in features.items() if kind == "categories"}
        self._tables = 0

    def met(self, condition: Condition) -> str:
        """SQL for whether a row meets the condition."""
        name, written = condition.column, self._distinct(condition.column)
        cells, decimal = written, self._source.layout.decimal
        if "" in condition.choices:
            cells = pc.if_else(pc.is_in(cells, pa.array(EMPTY_MARKS)), "", cells)
        if condition.compares:
            cells = self._numbers(written, name)
            self._check_numbers(written.filter(cells.is_null()), len(written), condition)
        elif spelling(name) in self._lists or pc.any(pc.starts_with(cells, "[")).as_py():
            cells = staged_column(cells, "categories", name)
        try:
            meeting = written.filter(condition.matches(cells, decimal=decimal))
        except TowerlineError as error:
            raise TowerlineError(f"{self._source.name}: {error}") from None
        if not len(meeting):
            examples = ", ".join(repr(value[:40]) for value in written[-3:].to_pylist())
            self._notes.append(f"No row meets '{condition}'; the column has such as {examples}.")
        return f"{self.keys[name]} IN (FROM {self._stored(written=meeting)})"

    def number(self, name: str) -> str:
        """SQL for a column's value as a number."""
        written = self._distinct(name)
        numbers = self._stored(cell=written, amount=self._numbers(written, name))
        return f"(SELECT any_value(amount) FROM {numbers} WHERE cell = {self.keys[name]})"

    def _distinct(self, name: str) -> pa.Array:
        found = self._work.table(f"SELECT DISTINCT {self.keys[name]} FROM staged ORDER BY 1")
        return flat(found[0]).cast(pa.string())

    def _numbers(self, written: pa.Array, name: str) -> pa.Array:
        return read_numbers(written, decimal_of(written, name, self._source))

    def _check_numbers(self, unread: pa.Array, distinct: int, condition: Condition) -> None:
        words = unread.filter(pc.invert(pc.is_in(unread, pa.array(["", *EMPTY_MARKS]))))
        if not len(words):
            return
        fault = (
            f"'{condition}' needs numbers, and column '{condition.column}' has values such as "
            f"{words[0].as_py()[:40]!r}"
        )
        if len(unread) == distinct:
            raise TowerlineError(f"{self._source.name}: {fault}; list the values after = instead")
        self._notes.append(f"The condition {fault}, which do not meet it.")

    def _stored(self, **columns: pa.Array) -> str:
        self._tables += 1
        with self._work.using(given=pa.table(columns)):
            self._work.rows(f"CREATE TABLE values_{self._tables} AS FROM given")
        return f"values_{self._tables}"


def _fill_order_lines(work: Workspace, key: str, name: str, notes: list[str]) -> None:
    """Give an order's later lines the value of its first, where only first lines have one.

    Shops export the status of an order so. An order is the rows of one user, time and type.
    """
    filled = f"{key} != ''"
    if work.row(f"SELECT count(DISTINCT {filled}) FROM staged")[0] < 2:
        return
    order = ["file", "user_id", "number", "written", "kind"]
    work.rows(
        f"""
        CREATE OR REPLACE TABLE orders AS SELECT {", ".join(order)}, max({key}) AS stated,
            min(rowid) FILTER ({filled}) = min(rowid)
            AND min(item_id) FILTER ({filled}) = max(item_id) FILTER ({filled}) AS regular
        FROM staged WHERE user_id != '' GROUP BY ALL
        HAVING bool_or({filled}) AND min(item_id) != max(item_id)
        """
    )
    regular = work.count("orders WHERE regular")
    if regular >= max(_FEWEST_ORDERS, _REGULAR_SHARE * work.count("orders")):
        same = " AND ".join(f"staged.{part} IS NOT DISTINCT FROM orders.{part}" for part in order)
        work.rows(f"UPDATE staged SET {key} = stated FROM orders WHERE {key} = '' AND {same}")
        notes.append(
            f"Column '{name}' is filled on the first line of each order only; the other lines "
            "were given the same value."
        )
    work.rows("DROP TABLE orders")
