"""Predicate and projection pushdown for events in a warehouse.

The log must equal that of a full read. Old rows affect the detection of time outliers, and unlisted
columns affect deduplication. So each pushdown is verified after loading, and the read is repeated
without it if the skipped data could have changed the result.
"""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from towerline.config.data import DataSettings
from towerline.data.etl.database import Database, open_database
from towerline.data.etl.filtering import BEFORE_WINDOW, DUPLICATE
from towerline.data.etl.loading import LoadedInputs, load_inputs
from towerline.data.etl.outliers import TIME_OUTLIER, inlier_range
from towerline.data.etl.tables import EVENTS
from towerline.data.sources import Source
from towerline.data.sources.warehouses import Selection, WarehouseError
from towerline.dates import DAY
from towerline.errors import TowerlineError
from towerline.robust import robust_latest
from towerline.schema import Schema

logger = logging.getLogger(__name__)

# Days with events to read before the window, as the current time may precede the last day.
_MARGIN_DAYS = 28
# 1990 to 2098. Numbers that seem to lie outside are no epoch times, but dates such as 20240314.
_EPOCH_DAYS = range(7_305, 47_117)


@contextmanager
def loaded_inputs(
    schema: Schema,
    settings: DataSettings,
    events: Source,
    users: Source | None,
    items: Source | None,
) -> Iterator[tuple[Database, LoadedInputs]]:
    """A database on which `load_inputs` has run, with as much pushdown as is safe."""
    last_day = _push_down(events, schema, settings.window_days)
    while True:
        with open_database(settings.memory_mb) as db:
            try:
                inputs = load_inputs(db, schema, settings, events, users, items)
            except TowerlineError as error:
                # The share of invalid rows, for example, may exceed its limit only in recent rows.
                if isinstance(error, WarehouseError) or not events.selection.since:
                    raise
                events.selection = replace(events.selection, since=None)
                continue
            needed = _required_selection(events, db, inputs, last_day)
            if needed == events.selection:
                if needed.since:
                    first = np.datetime64(needed.since[1], "D")
                    inputs.notes.append(f"Rows before {first} were left in the warehouse.")
                yield db, inputs
                return
            events.selection = needed


def _push_down(events: Source, schema: Schema, window_days: float | None) -> int:
    """Set the narrowest `events.selection`. Returns the last inlier day, or 0 if all are read."""
    if (warehouse := events.warehouse) is None:
        return 0
    # Duplicates before the window are not counted, but affect whether a return is full.
    compares = warehouse.digest_is_cheap or bool(schema.dislike and window_days)
    events.selection = Selection((), others=compares and schema.clock != "none")
    if not (window_days and schema.timestamp):
        return 0
    if schema.dislike:
        logger.info("dislikes from before the window still count, so all rows are read")
        return 0
    found = warehouse.find([schema.user_id, schema.timestamp])
    if len(found) < 2:
        return 0  # Reading will name the column that is missing.
    user, time = found[schema.user_id], found[schema.timestamp]
    if time.kind != "time" and (time.kind != "number" or events.layout.date_format):
        logger.info(f"'{time.name}' is no date, timestamp or epoch number, so all rows are read")
        return 0
    span = days_to_read(*warehouse.visits_by_day(user, time), window_days)
    if span is None or (time.kind == "number" and not all(day in _EPOCH_DAYS for day in span)):
        return 0
    events.selection = replace(events.selection, since=(time, span[0]))
    return span[1]


def days_to_read(
    days: np.ndarray, visits: np.ndarray, window_days: float
) -> tuple[int, int] | None:
    """The first day to read and the last inlier day, or None if all rows must be read.

    The days read must give the same time outliers as the whole log.
    """
    if not len(days):
        return None
    first, last = inlier_range(days, visits)
    window_start = int(np.searchsorted(days, last - math.ceil(window_days)))
    margin = _MARGIN_DAYS
    while (start := window_start - margin) > 0 and days[start] >= first:
        if inlier_range(days[start:], visits[start:]) == (days[start], last):
            return int(days[start]), last
        margin *= 2
    return None


def _required_selection(
    events: Source, db: Database, inputs: LoadedInputs, last_day: int
) -> Selection:
    """The selection that was read if it was sufficient, or else a wider one."""
    selection = events.selection
    if selection.since and not _window_is_complete(db, inputs, last_day):
        logger.info("the recent rows do not settle the window by themselves, so all are read")
        selection = replace(selection, since=None)
    if events.warehouse and events.warehouse.left_out and inputs.dropped.get(DUPLICATE):
        logger.info("some rows tie in the schema's columns, so the other columns are compared")
        selection = replace(selection, others=True)
    return selection


def _window_is_complete(db: Database, inputs: LoadedInputs, last_day: int) -> bool:
    """Verify the pushed window, which was estimated from rows that had not been validated."""
    users, newest = db.row(
        f"SELECT count(DISTINCT user_code), max(event_time) // {DAY} FROM {EVENTS}"
    )
    # A day's tolerance allows for the server's time zone.
    same_end = newest <= last_day + 1 and (
        newest >= last_day - 1 or TIME_OUTLIER not in inputs.dropped
    )
    # In a small log, `robust_latest` depends on the number of users.
    same_clock = robust_latest(np.arange(users)) == robust_latest(np.arange(-10_000, users))
    return same_end and same_clock and BEFORE_WINDOW in inputs.dropped
