"""Applying the schema's `ignore` and `dislike` conditions to STAGED.

A condition is evaluated once per distinct value of its column. So the decimal mark is detected on
the whole column, and the cost barely depends on the number of rows.
"""

import pyarrow as pa
import pyarrow.compute as pc

from towerline.conditions import Condition
from towerline.data.columns import CATEGORIES, columns_of
from towerline.data.columns.ids import NULL_MARKERS
from towerline.data.columns.values import flat
from towerline.data.etl.database import Database
from towerline.data.etl.entity_tables import decimal_of
from towerline.data.etl.staging import condition_columns
from towerline.data.etl.tables import CONDITION_VALUES, ORDERS, STAGED
from towerline.data.sources import Source
from towerline.errors import TowerlineError
from towerline.names import spelling
from towerline.numerals import read_numbers
from towerline.schema import Schema

# A column is forward-filled if this many orders, and this share, have it on the first line only.
_MIN_ORDERS, _MIN_ORDER_SHARE = 3, 0.95


def apply_conditions(
    db: Database, source: Source, schema: Schema, notes: list[str]
) -> tuple[dict[str, int], dict[str, str]]:
    """Delete the rows of STAGED that meet `ignore`.

    Returns their counts by reason and, with `dislike`, SQL expressions over STAGED for the columns
    `disliked` and `quantity` of EVENTS.
    """
    compiler = _ConditionCompiler(db, source, schema, notes)
    for name, key in compiler.keys.items() if schema.timestamp else ():
        _fill_order_lines(db, key, name, notes)
    # Compile all before deleting, or a condition could be reported as matching no row.
    ignore, dislike = (
        {condition: compiler.predicate(condition) for condition in map(Condition.parse, conditions)}
        for conditions in (schema.ignore, schema.dislike)
    )
    ignored = {}
    for condition, sql in ignore.items():
        ignored[f"ignored by {condition}"] = count = db.delete(STAGED, sql)
        if not db.count(STAGED):
            raise TowerlineError(
                f"{source.name}: the schema's ignore leaves no rows: '{condition}' drops the last "
                f"{count:,}"
            )
    if not dislike:
        return ignored, {}
    if not db.count(f"{STAGED} WHERE NOT ({' OR '.join(dislike.values())})"):
        raise TowerlineError(
            f"{source.name}: the schema's dislike leaves no rows to learn from: every row "
            f"meets {' or '.join(map(repr, schema.dislike))}"
        )
    returns = [condition for condition in dislike if _marks_returns(condition)]
    quantity = "NULL::DOUBLE"
    if returns:
        number = compiler.number(returns[0].column)
        quantity = f"if({number} > 0 OR {dislike[returns[0]]}, {number}, NULL)"
    disliked = [
        f"({sql} AND coalesce({quantity}, 0) >= 0)" if condition in returns else sql
        for condition, sql in dislike.items()
    ]
    return ignored, {"disliked": " OR ".join(disliked), "quantity": quantity}


def _marks_returns(condition: Condition) -> bool:
    return condition.operator in ("<", "<=") and condition.numbers()[0] <= 0


class _ConditionCompiler:
    """Compiles conditions to SQL over STAGED, backed by CONDITION_VALUES tables."""

    def __init__(self, db: Database, source: Source, schema: Schema, notes: list[str]) -> None:
        self._db, self._source, self._notes = db, source, notes
        self.keys = condition_columns(schema)
        features = schema.user_features | schema.item_columns | schema.context
        self._lists = set(map(spelling, columns_of(features, CATEGORIES)))
        self._tables = 0

    def predicate(self, condition: Condition) -> str:
        """SQL for whether a row meets the condition."""
        name, raw = condition.column, self._distinct(condition.column)
        cells, decimal = raw, self._source.layout.decimal
        if "" in condition.choices:
            cells = pc.if_else(pc.is_in(cells, pa.array(NULL_MARKERS)), "", cells)
        if condition.compares:
            cells = self._numbers(raw, name)
            self._check_numbers(raw.filter(cells.is_null()), len(raw), condition)
        elif spelling(name) in self._lists or pc.any(pc.starts_with(cells, "[")).as_py():
            cells = CATEGORIES.stage(cells, name)
        try:
            matching = raw.filter(condition.matches(cells, decimal=decimal))
        except TowerlineError as error:
            raise TowerlineError(f"{self._source.name}: {error}") from None
        if not len(matching):
            examples = ", ".join(repr(value[:40]) for value in raw[-3:].to_pylist())
            self._notes.append(f"No row meets '{condition}'; the column has such as {examples}.")
        return f"{self.keys[name]} IN (FROM {self._lookup_table(cell=matching)})"

    def number(self, name: str) -> str:
        """SQL for a column's value as a number."""
        raw = self._distinct(name)
        numbers = self._lookup_table(cell=raw, amount=self._numbers(raw, name))
        return f"(SELECT any_value(amount) FROM {numbers} WHERE cell = {self.keys[name]})"

    def _distinct(self, name: str) -> pa.Array:
        found = self._db.arrow(f"SELECT DISTINCT {self.keys[name]} FROM {STAGED} ORDER BY 1")
        return flat(found[0]).cast(pa.string())

    def _numbers(self, raw: pa.Array, name: str) -> pa.Array:
        return read_numbers(raw, decimal_of(raw, name, self._source))

    def _check_numbers(self, unparsed: pa.Array, distinct: int, condition: Condition) -> None:
        words = unparsed.filter(pc.invert(pc.is_in(unparsed, pa.array(["", *NULL_MARKERS]))))
        if not len(words):
            return
        fault = (
            f"'{condition}' needs numbers, and column '{condition.column}' has values such as "
            f"{words[0].as_py()[:40]!r}"
        )
        if len(unparsed) == distinct:
            raise TowerlineError(f"{self._source.name}: {fault}; list the values after = instead")
        self._notes.append(f"The condition {fault}, which do not meet it.")

    def _lookup_table(self, **columns: pa.Array) -> str:
        self._tables += 1
        with self._db.registered(given=pa.table(columns)):
            self._db.execute(f"CREATE TABLE {CONDITION_VALUES}_{self._tables} AS FROM given")
        return f"{CONDITION_VALUES}_{self._tables}"


def _fill_order_lines(db: Database, key: str, name: str, notes: list[str]) -> None:
    """Forward-fill the column `key` of STAGED within orders, if only their first lines have it.

    Shops export an order's status this way. An order is the rows of one file, user, time and event
    type.
    """
    filled = f"{key} != ''"
    if db.row(f"SELECT count(DISTINCT {filled}) FROM {STAGED}")[0] < 2:
        return
    order = ["file_number", "user_id", "time_number", "time_text", "event_type"]
    db.execute(
        f"""
        CREATE OR REPLACE TABLE {ORDERS} AS SELECT {", ".join(order)}, max({key}) AS order_value,
            min(rowid) FILTER ({filled}) = min(rowid)
            AND min(item_id) FILTER ({filled}) = max(item_id) FILTER ({filled}) AS first_line_only
        FROM {STAGED} WHERE user_id != '' GROUP BY ALL
        HAVING bool_or({filled}) AND min(item_id) != max(item_id)
        """
    )
    sparse = db.count(f"{ORDERS} WHERE first_line_only")
    if sparse >= max(_MIN_ORDERS, _MIN_ORDER_SHARE * db.count(ORDERS)):
        same = " AND ".join(
            f"{STAGED}.{part} IS NOT DISTINCT FROM {ORDERS}.{part}" for part in order
        )
        db.execute(
            f"UPDATE {STAGED} SET {key} = order_value FROM {ORDERS} WHERE {key} = '' AND {same}"
        )
        notes.append(
            f"Column '{name}' is filled on the first line of each order only; the other lines "
            "were given the same value."
        )
    db.execute(f"DROP TABLE {ORDERS}")
