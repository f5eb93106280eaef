"""Reading, checking and splitting event logs."""

from towerline.data.log import EventLog
from towerline.data.preparing import ingest, read_items
from towerline.data.profile import Change, Profile, drift
from towerline.data.split import TEST, TRAIN, VALIDATION, Split
from towerline.data.values import typed_table
from towerline.schema import ITEM, SLICE, TIME, USER, WEIGHT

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
    "read_items",
    "typed_table",
]
