"""The job's first phase: staging, validating and filtering all inputs."""

from dataclasses import dataclass

import pyarrow as pa

from towerline.conditions import Condition
from towerline.config.data import DataSettings
from towerline.data.columns import NUMBER, VECTOR, column_types
from towerline.data.columns.values import flat
from towerline.data.etl.conditions import apply_conditions
from towerline.data.etl.database import Database
from towerline.data.etl.entities import Entities
from towerline.data.etl.entity_tables import (
    check_vector_lengths,
    decimal_of,
    note_unparsed_numbers,
    read_entity_table,
)
from towerline.data.etl.events import build_events
from towerline.data.etl.filtering import filter_events
from towerline.data.etl.staging import stage_events
from towerline.data.etl.tables import DISLIKE_ROWS, EVENTS, FeatureColumns
from towerline.data.etl.ties import spread_ties
from towerline.data.etl.validation import drop_invalid_rows
from towerline.data.sources import Source
from towerline.errors import TowerlineError
from towerline.numerals import read_numbers
from towerline.schema import ITEM, USER, Schema

_NUMBERS_SAMPLED = 100_000


@dataclass
class LoadedInputs:
    """What the first phase produces besides its tables."""

    sides: dict[str, Entities]
    """The users and the items, under USER and ITEM."""
    context: FeatureColumns
    decimals: dict[str, str]
    """The decimal mark of each number feature in EVENTS, where numbers are still text."""
    rows: int
    dropped: dict[str, int]
    notes: list[str]

    def parse_numbers(self, column: pa.Array, key: str) -> pa.Array:
        """The feature column `key` of EVENTS, parsed if it is a number and unchanged otherwise."""
        if key not in self.decimals:
            return column
        return read_numbers(column.cast(pa.string()), self.decimals[key])


def load_inputs(
    db: Database,
    schema: Schema,
    settings: DataSettings,
    source: Source,
    users: Source | None,
    items: Source | None,
) -> LoadedInputs:
    """Create EVENTS and EVENT_TYPES and, with `dislike`, DISLIKE_ROWS and REACTIONS."""
    if settings.window_days and not schema.timestamp:
        raise TowerlineError("data.window_days needs a 'timestamp' in the schema")
    notes: list[str] = []
    sides = {
        USER: Entities("user", schema.user_id, column_types(schema.user_features)),
        ITEM: Entities("item", schema.item_id, column_types(schema.item_columns)),
    }
    context = {f"context_{n}": pair for n, pair in enumerate(column_types(schema.context).items())}
    features, required = {**context}, _required_columns(schema)
    for side, table in zip(sides.values(), (users, items), strict=True):
        if table is not None:
            side.source = table
            side.table = read_entity_table(
                db, side.source, side.id_name, side.features, notes, settings
            )
        absent = (
            f"{side.source.name} lacks it too" if side.source else f"no {side.role} table is given"
        )
        for key, name in side.from_events.items():
            features[key] = (name, side.features[name])
            required.setdefault(name, f"it describes the {side.side}, and {absent}")

    rows = stage_events(db, source, schema, required, features) + source.malformed.count
    ignored, dislike_columns = apply_conditions(db, source, schema, notes)
    codes = {side.role: side.assign_codes(db, notes) for side in sides.values()}
    tie_breakers = build_events(db, source, schema, features, dislike_columns, **codes)
    remaining = rows - sum(ignored.values())
    dropped = ignored | drop_invalid_rows(db, source, schema, settings, remaining, notes)
    spread_ties(db, tie_breakers)
    dropped |= filter_events(db, schema, features, settings, notes)
    dropped = {reason: count for reason, count in dropped.items() if count}
    if not db.count(EVENTS):
        raise TowerlineError(f"{source.name}: no usable rows ({format_counts(dropped)})")
    tables = [EVENTS, DISLIKE_ROWS] if schema.dislike else [EVENTS]
    decimals = _validate_features(db, tables, source, features, notes)
    return LoadedInputs(sides, context, decimals, rows, dropped, notes)


def format_counts(dropped: dict[str, int]) -> str:
    return ", ".join(f"{reason}: {count:,}" for reason, count in dropped.items())


def _required_columns(schema: Schema) -> dict[str, str]:
    """The columns that the events must have, each with its purpose for error messages."""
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


def _validate_features(
    db: Database, tables: list[str], source: Source, features: FeatureColumns, notes: list[str]
) -> dict[str, str]:
    """Check the vector lengths in `tables`, and return each number feature's decimal mark.

    Unparsable numbers are set to NULL, so that a later `n/a` does not replace an earlier price.
    """
    decimals, rows = {}, f"({' UNION ALL '.join(f'FROM {table}' for table in tables)})"
    for key, (name, kind) in features.items():
        if kind is VECTOR:
            shortest, longest = db.row(f"SELECT min(len({key})), max(len({key})) FROM {rows}")
            check_vector_lengths(shortest, longest, name, source)
        elif kind is NUMBER:
            # A sample of the plain numbers is enough to detect a decimal point.
            plain = f"regexp_full_match({key}, '-?[0-9]{{1,99}}(\\.[0-9]+)?')"
            distinct = f"SELECT DISTINCT {key} FROM {rows} WHERE"
            found = db.arrow(
                f"({distinct} NOT {plain}) UNION ALL "
                f"(FROM ({distinct} {plain}) ORDER BY hash({key}) LIMIT {_NUMBERS_SAMPLED})"
            )
            text = flat(found[0]).cast(pa.string())
            decimals[key] = decimal_of(text, name, source)
            unparsed = text.filter(read_numbers(text, decimals[key]).is_null())
            note_unparsed_numbers(unparsed, name, notes)
            with db.registered(unparsed=pa.table({"cell": unparsed})):
                for table in tables if len(unparsed) else ():
                    db.execute(f"UPDATE {table} SET {key} = NULL WHERE {key} IN (FROM unparsed)")
    return decimals
