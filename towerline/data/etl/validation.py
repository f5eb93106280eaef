"""Row validation: dropping and counting invalid rows, and failing if there are too many."""

from towerline.config.data import DataSettings
from towerline.data.etl.database import Database
from towerline.data.etl.tables import EVENTS, STAGED
from towerline.data.sources import Source
from towerline.errors import TowerlineError
from towerline.schema import Schema

NO_USER, MALFORMED = "no user", "more cells than the header"
ROUNDED_ID = "an id that was rounded"
# Each reason with its predicate on EVENTS. A row is counted under the first that it meets.
INVALID_ROWS = {
    ROUNDED_ID: "id_rounded",
    NO_USER: "user_code IS NULL",
    "no item": "item_code IS NULL",
    "no readable time": "event_time IS NULL",
    "event type without a weight": "weight IS NULL",
}


def drop_invalid_rows(
    db: Database,
    source: Source,
    schema: Schema,
    settings: DataSettings,
    rows: int,
    notes: list[str],
) -> dict[str, int]:
    """Delete the invalid rows of EVENTS and count them by reason. Drops STAGED.

    `rows` is the number of source rows that `ignore` left, which the limits are shares of.
    """
    dropped = {MALFORMED: source.malformed.count}
    examples = {MALFORMED: source.malformed.examples}
    for reason, condition in INVALID_ROWS.items():
        if db.count(f"{EVENTS} WHERE {condition}"):
            examples[reason] = _examples(db, schema, condition)
            dropped[reason] = db.delete(EVENTS, condition)
    db.execute(f"DROP TABLE {STAGED}; ALTER TABLE {EVENTS} DROP COLUMN id_rounded")
    anonymous = dropped.get(NO_USER, 0)
    unusable = {reason: count for reason, count in dropped.items() if count and reason != NO_USER}
    if anonymous > settings.max_anonymous_share * rows:
        fault = f"{anonymous:,} of {rows:,} rows have no user in column '{schema.user_id}'"
        advice = "Use a session column as the user, or raise data.max_anonymous_share"
        raise TowerlineError(f"{source.name}: {fault}, such as {examples[NO_USER][0]}. {advice}")
    if sum(unusable.values()) > settings.max_unusable_share * (rows - anonymous):
        reasons = "; ".join(
            f"{count:,} with {reason}, such as {' and '.join(examples[reason][:2])}"
            for reason, count in unusable.items()
        )
        advice = {
            ROUNDED_ID: "Export the ids as text, as spreadsheets and floats round long numbers",
            "no readable time": f"Set {source.setting('date_format')}",
            "event type without a weight": "List every type under event_weights (0 ignores one)",
        }.get(max(unusable, key=unusable.__getitem__), "Mend these rows")
        raise TowerlineError(
            f"{source.name}: {sum(unusable.values()):,} of {rows:,} rows are unusable: {reasons}. "
            f"{advice}, or raise data.max_unusable_share"
        )
    notes += [f"A row with {reason}: {examples[reason][0]}." for reason in unusable]
    return dropped


def _examples(db: Database, schema: Schema, condition: str) -> list[str]:
    names = [schema.user_id, schema.item_id, schema.timestamp or schema.order, schema.event_type]
    rows = db.rows(
        "SELECT user_id, item_id, coalesce(time_text, time_number::VARCHAR), event_type "
        f"FROM {STAGED} WHERE rowid IN "
        f"(SELECT staged_row FROM {EVENTS} WHERE {condition} ORDER BY 1 LIMIT 2) ORDER BY rowid"
    )
    pairs = (zip(names, row, strict=True) for row in rows)
    return [f"({', '.join(f'{k}={(v or str())[:60]!r}' for k, v in row if k)})" for row in pairs]
