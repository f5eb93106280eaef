"""Reading as little of a warehouse's events as gives the same log as reading them all.

Old rows and unlisted columns can both matter: the first help to judge stray times, and the second
tell a duplicate from a second event. So each saving is checked on its result, and given up if the
rest could have changed that.
"""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from towerline.config.data import DataSettings
from towerline.data.etl.database import Workspace, workspace
from towerline.data.etl.loading import Checked, check_inputs
from towerline.data.etl.outliers import STRAY, regular_days
from towerline.data.sources import Source
from towerline.data.sources.warehouses import Selection, WarehouseError
from towerline.dates import DAY
from towerline.errors import TowerlineError
from towerline.robust import clock_of
from towerline.schema import Schema

logger = logging.getLogger(__name__)

# Days with events that are read before the window, since the clock may lag behind the last day.
_MARGIN_DAYS = 28
# 1990 to 2098. Numbers that seem to lie outside are no epoch times, but dates such as 20240314.
_EPOCH_DAYS = range(7_305, 47_117)


@contextmanager
def checked_inputs(
    schema: Schema,
    settings: DataSettings,
    events: Source,
    users: Source | None,
    items: Source | None,
) -> Iterator[tuple[Workspace, Checked]]:
    """A workspace that holds the checked inputs."""
    last_day = _narrow(events, schema, settings.window_days)
    while True:
        with workspace(settings.memory_mb) as work:
            try:
                checked = check_inputs(work, schema, settings, events, users, items)
            except TowerlineError as error:
                # The share of bad rows, for one, may be too high in the recent part alone.
                if isinstance(error, WarehouseError) or not events.selection.since:
                    raise
                events.selection = replace(events.selection, since=None)
                continue
            needed = _needed(events, work, checked, last_day)
            if needed == events.selection:
                if needed.since:
                    first = np.datetime64(needed.since[1], "D")
                    checked.notes.append(f"Rows before {first} were left in the warehouse.")
                yield work, checked
                return
            events.selection = needed


def _narrow(events: Source, schema: Schema, window_days: float | None) -> int:
    """Select the least that may do. Gives the log's last regular day, if a window is pushed."""
    if (warehouse := events.warehouse) is None:
        return 0
    # Ties before the window are not counted as duplicates, yet they decide if a return is full.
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
    """The first day to read and the last regular day, or None if all must be read.

    The days from the first on show the same stray times by themselves as the whole log does.
    """
    if not len(days):
        return None
    first, last = regular_days(days, visits)
    window_start = int(np.searchsorted(days, last - math.ceil(window_days)))
    margin = _MARGIN_DAYS
    while (start := window_start - margin) > 0 and days[start] >= first:
        if regular_days(days[start:], visits[start:]) == (days[start], last):
            return int(days[start]), last
        margin *= 2
    return None


def _needed(events: Source, work: Workspace, checked: Checked, last_day: int) -> Selection:
    """The selection that was read if it was enough, or else a wider one."""
    selection = events.selection
    if selection.since and not _window_is_whole(work, checked, last_day):
        logger.info("the recent rows do not settle the window by themselves, so all are read")
        selection = replace(selection, since=None)
    if events.warehouse and events.warehouse.left_out and checked.dropped.get("exact duplicate"):
        logger.info("some rows tie in the schema's columns, so the other columns are compared")
        selection = replace(selection, others=True)
    return selection


def _window_is_whole(work: Workspace, checked: Checked, last_day: int) -> bool:
    """The warehouse counted rows that ingest has since dropped, so its days were a forecast."""
    users, newest = work.row(f"SELECT count(DISTINCT u), max(t) // {DAY} FROM events")
    # A day either way is the server's time zone.
    same_end = newest <= last_day + 1 and (newest >= last_day - 1 or STRAY not in checked.dropped)
    # In a small log, the number of users decides whose time is the clock.
    same_clock = clock_of(np.arange(users)) == clock_of(np.arange(-10_000, users))
    return same_end and same_clock and "before the window" in checked.dropped
