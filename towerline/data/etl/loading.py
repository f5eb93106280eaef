"""The first half of ingest: reading all inputs into the workspace, and checking them."""

from dataclasses import dataclass

import pyarrow as pa

from towerline.conditions import Condition
from towerline.config.data import DataSettings
from towerline.data.columns.values import flat
from towerline.data.etl.conditions import mark_rows
from towerline.data.etl.database import Workspace
from towerline.data.etl.entities import Entities
from towerline.data.etl.entity_tables import (
    check_vector_lengths,
    decimal_of,
    note_unread_numbers,
    read_table,
)
from towerline.data.etl.staging import Carried, stage_events
from towerline.data.etl.ties import spread_ties
from towerline.data.etl.validation import code_events, drop_surplus, drop_unusable
from towerline.data.sources import Source
from towerline.errors import TowerlineError
from towerline.numerals import read_numbers
from towerline.schema import ITEM, USER, Schema

_NUMBERS_SAMPLED = 100_000


@dataclass
class Checked:
    """What goes with the workspace's table `events`."""

    sides: dict[str, Entities]
    """The users and the items, under USER and ITEM."""
    context: Carried
    decimals: dict[str, str]
    """The decimal mark of each number in `events`, where numbers are still text."""
    rows: int
    dropped: dict[str, int]
    notes: list[str]

    def final(self, column: pa.Array, key: str) -> pa.Array:
        """A feature column of `events` in its final type."""
        if key not in self.decimals:
            return column
        return read_numbers(column.cast(pa.string()), self.decimals[key])


def check_inputs(
    work: Workspace,
    schema: Schema,
    settings: DataSettings,
    source: Source,
    users: Source | None,
    items: Source | None,
) -> Checked:
    if settings.window_days and not schema.timestamp:
        raise TowerlineError("data.window_days needs a 'timestamp' in the schema")
    notes: list[str] = []
    sides = {
        USER: Entities("user", schema.user_id, {**schema.user_features}),
        ITEM: Entities("item", schema.item_id, {**schema.item_features}),
    }
    context: Carried = {f"context_{n}": pair for n, pair in enumerate(schema.context.items())}
    carried, required = {**context}, _event_columns(schema)
    for side, table in zip(sides.values(), (users, items), strict=True):
        if table is not None:
            side.source = table
            side.table = read_table(work, side.source, side.id_name, side.features, notes, settings)
        absent = (
            f"{side.source.name} lacks it too" if side.source else f"no {side.role} table is given"
        )
        for key, name in side.from_events.items():
            carried[key] = (name, side.features[name])
            required.setdefault(name, f"it describes the {side.side}, and {absent}")

    rows = stage_events(work, source, schema, required, carried) + source.malformed.count
    marks = mark_rows(work, source, schema, notes)
    codes = {side.role: side.assign_codes(work, notes) for side in sides.values()}
    finer = code_events(work, source, schema, carried, marks.columns, **codes)
    heeded = rows - sum(marks.ignored.values())
    dropped = marks.ignored | drop_unusable(work, source, schema, settings, heeded, notes)
    spread_ties(work, finer)
    dropped |= drop_surplus(work, schema, carried, settings, notes)
    dropped = {reason: count for reason, count in dropped.items() if count}
    if not work.count("events"):
        raise TowerlineError(f"{source.name}: no usable rows ({listed(dropped)})")
    tables = ["events", "dislike_rows"] if schema.dislike else ["events"]
    decimals = _check_carried(work, tables, source, carried, notes)
    return Checked(sides, context, decimals, rows, dropped, notes)


def listed(dropped: dict[str, int]) -> str:
    return ", ".join(f"{reason}: {count:,}" for reason, count in dropped.items())


def _event_columns(schema: Schema) -> dict[str, str]:
    """The columns that only the events can give, each with what the schema takes it for."""
    roles = {
        "the user id": schema.user_id,
        "the item id": schema.item_id,
        "the timestamp": schema.timestamp,
        "the order": schema.order,
        "the event type": schema.event_type,
    }
    tested = {
        Condition.parse(text).column: f"{key} tests '{text}'"
        for key, conditions in (("ignore", schema.ignore), ("dislike", schema.dislike))
        for text in conditions
    }
    return dict.fromkeys(schema.context, "context") | {v: k for k, v in roles.items() if v} | tested


def _check_carried(
    work: Workspace, tables: list[str], source: Source, carried: Carried, notes: list[str]
) -> dict[str, str]:
    """Check the vectors among the features in `tables`, and find each number's decimal mark.

    What is no number is emptied, so that a later `n/a` hides no earlier price.
    """
    decimals, rows = {}, f"({' UNION ALL '.join(f'FROM {table}' for table in tables)})"
    for key, (name, kind) in carried.items():
        if kind == "vector":
            shortest, longest = work.row(f"SELECT min(len({key})), max(len({key})) FROM {rows}")
            check_vector_lengths(shortest, longest, name, source)
        elif kind == "number":
            # Of the plain numbers, a sample is enough to show a decimal point.
            plain = f"regexp_full_match({key}, '-?[0-9]{{1,99}}(\\.[0-9]+)?')"
            distinct = f"SELECT DISTINCT {key} FROM {rows} WHERE"
            found = work.table(
                f"({distinct} NOT {plain}) UNION ALL "
                f"(FROM ({distinct} {plain}) ORDER BY hash({key}) LIMIT {_NUMBERS_SAMPLED})"
            )
            text = flat(found[0]).cast(pa.string())
            decimals[key] = decimal_of(text, name, source)
            unread = text.filter(read_numbers(text, decimals[key]).is_null())
            note_unread_numbers(unread, name, notes)
            with work.using(unread=pa.table({"cell": unread})):
                for table in tables if len(unread) else ():
                    work.rows(f"UPDATE {table} SET {key} = NULL WHERE {key} IN (FROM unread)")
    return decimals
