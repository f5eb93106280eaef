"""Building EVENTS from STAGED: encoded ids, parsed times and weights."""

from collections.abc import Mapping

import pyarrow as pa

from towerline.data.columns.ids import ROUNDED
from towerline.data.etl.database import Database
from towerline.data.etl.entities import PRIME
from towerline.data.etl.tables import EVENT_TYPES, EVENTS, STAGED, FeatureColumns
from towerline.data.etl.timestamps import timed_rows
from towerline.data.etl.validation import INVALID_ROWS
from towerline.data.sources import Source
from towerline.names import spelling
from towerline.schema import Schema


def build_events(
    db: Database,
    source: Source,
    schema: Schema,
    features: FeatureColumns,
    dislike_columns: Mapping[str, str],
    *,
    users: pa.Table,
    items: pa.Table,
) -> list[str]:
    """Create EVENTS and EVENT_TYPES. Returns the columns that break ties in `event_time`.

    `dislike_columns` is from `apply_conditions`; `users` and `items` from `Entities.assign_codes`.
    """
    rows, tie_breakers = timed_rows(db, source, schema)
    extra = [*features, *tie_breakers, *(f"{sql} AS {n}" for n, sql in dislike_columns.items())]
    with db.registered(weights=_weights(db, schema.event_weights), users=users, items=items):
        db.execute(f"CREATE TABLE {EVENT_TYPES} AS FROM weights")
        db.execute(
            f"""
            CREATE TABLE {EVENTS} AS SELECT
                users.code AS user_code, items.code AS item_code,
                event_time, weight, type_code, other_hash,
                (users.hash * items.hash % {PRIME})::INT AS pair_hash,
                CASE WHEN user_code IS NULL AND regexp_matches(user_id, '{ROUNDED}') THEN true
                    WHEN item_code IS NULL AND regexp_matches(item_id, '{ROUNDED}') THEN true
                END AS id_rounded,
                if({" OR ".join(INVALID_ROWS.values())}, row_id, NULL) AS staged_row,
                {", ".join(extra)}
            FROM ({rows}) AS rows
            JOIN {EVENT_TYPES} ON rows.event_type IS NOT DISTINCT FROM {EVENT_TYPES}.event_type
            LEFT JOIN users ON user_id = users.raw_id
            LEFT JOIN items ON item_id = items.raw_id
            """
        )
    if dislike_columns:  # A dislike's event type needs no weight.
        db.execute(
            f"UPDATE {EVENTS} SET weight = 0 WHERE weight IS NULL AND (disliked OR quantity < 0)"
        )
    return tie_breakers


def _weights(db: Database, weights: dict[str, float]) -> pa.Table:
    """The rows of EVENT_TYPES. A type finds its weight even if case or spaces differ."""
    types = [name for (name,) in db.rows(f"SELECT DISTINCT event_type FROM {STAGED}")]
    normalized = {spelling(name): weight for name, weight in weights.items() if name[:1].isalpha()}
    found = [weights.get(n, normalized.get(spelling(n or ""))) if weights else 1 for n in types]
    return pa.table(
        {
            "event_type": pa.array(types, pa.string()),
            "weight": pa.array(found, pa.float32()),
            "type_code": pa.array(range(len(types)), pa.int32()),
        }
    )
