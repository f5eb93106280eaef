"""Event logs: reading, validating and splitting them."""

from typing import TYPE_CHECKING

from towerline.lazy import lazy_names
from towerline.schema import ITEM, SLICE, TIME, USER, WEIGHT

if TYPE_CHECKING:
    from towerline.data.columns.types import typed_table
    from towerline.data.etl import ingest, read_ids, read_items
    from towerline.data.log import EventLog
    from towerline.data.profile import Change, Profile, drift
    from towerline.data.split import TEST, TRAIN, VALIDATION, Split

__all__ = [
    "ITEM",
    "SLICE",
    "TEST",
    "TIME",
    "TRAIN",
    "USER",
    "VALIDATION",
    "WEIGHT",
    "Change",
    "EventLog",
    "Profile",
    "Split",
    "drift",
    "ingest",
    "read_ids",
    "read_items",
    "typed_table",
]

# Lazy, because serving imports this package and should not pay for importing DuckDB.
_HOMES = {
    "EventLog": "log",
    "typed_table": "columns",
    **dict.fromkeys(["ingest", "read_ids", "read_items"], "etl"),
    **dict.fromkeys(["Change", "Profile", "drift"], "profile"),
    **dict.fromkeys(["TEST", "TRAIN", "VALIDATION", "Split"], "split"),
}
__getattr__ = lazy_names(__name__, _HOMES)
