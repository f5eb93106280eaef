"""Removing valid rows that are not used as events: dislikes, outliers, old rows and duplicates."""

from towerline.config.data import DataSettings
from towerline.data.etl.database import Database
from towerline.data.etl.dislikes import collect_reactions, extract_dislikes
from towerline.data.etl.outliers import TIME_OUTLIER, current_time, drop_time_outliers
from towerline.data.etl.tables import EVENTS, FeatureColumns
from towerline.dates import DAY
from towerline.schema import Schema

BEFORE_WINDOW, DUPLICATE = "before the window", "exact duplicate"


def filter_events(
    db: Database, schema: Schema, features: FeatureColumns, settings: DataSettings, notes: list[str]
) -> dict[str, int]:
    """Delete these rows from EVENTS, and count them by reason."""
    key = ", ".join(["user_code", "item_code", "event_time", "type_code", "other_hash", *features])
    dropped = extract_dislikes(db) if schema.dislike else {}
    if schema.timestamp:
        dropped[TIME_OUTLIER] = drop_time_outliers(db, notes)
    if schema.dislike:  # Before the window is applied, because older dislikes stay active.
        collect_reactions(db, key if schema.clock != "none" else None)
    if settings.window_days:
        span = round(settings.window_days * DAY)
        dropped[BEFORE_WINDOW] = db.delete(EVENTS, f"event_time <= {current_time(db) - span}")
    if schema.clock != "none":
        dropped[DUPLICATE] = _deduplicate(db, key)
    return dropped | {"weight 0": db.delete(EVENTS, "weight = 0")}


def _deduplicate(db: Database, key: str) -> int:
    # Grouping by hash needs much less memory, and leaves few rows to compare in full.
    repeated = f"SELECT hash({key}) FROM {EVENTS} GROUP BY 1 HAVING count(*) > 1"
    return db.delete(
        EVENTS,
        f"rowid IN (SELECT rowid FROM {EVENTS} WHERE hash({key}) IN ({repeated}) "
        f"QUALIFY row_number() OVER (PARTITION BY {key}) > 1)",
    )
