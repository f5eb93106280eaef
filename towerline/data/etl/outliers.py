"""Outliers in EVENTS: implausible timestamps, and users with extreme event counts."""

from datetime import UTC, datetime, timedelta

import numpy as np

from towerline.data.etl.database import Database
from towerline.data.etl.tables import EVENTS
from towerline.dates import DAY
from towerline.robust import event_limit, robust_latest

TIME_OUTLIER = "time far from all others"
# Activity is counted in visits, one for each user and day, so that a bot's burst is one visit.
_MAX_OUTLIER_SHARE = 0.1
_RATE_DAYS, _RESUMED_DAYS = 28, 7
# Activity has resumed after a gap if the next week has the usual visits of 5% of the gap, or of
# three days if that is less.
_PAUSE_SHARE, _ENOUGH_DAYS = 0.05, 3


def drop_time_outliers(db: Database, notes: list[str]) -> int:
    """Delete the few events that a long gap separates from the rest. Returns their number."""
    found = db.arrow(
        f"SELECT floor(event_time / {DAY})::BIGINT, count(DISTINCT user_code) FROM {EVENTS} "
        "GROUP BY 1 ORDER BY 1"
    )
    if not len(found):
        return 0
    days, visits = (column.to_numpy() for column in found.columns)
    first, last = inlier_range(days, visits)
    dropped = db.delete(EVENTS, f"event_time < {first * DAY} OR event_time >= {(last + 1) * DAY}")
    if dropped:
        furthest = days[-1] if days[-1] > last else days[0]
        notes.append(
            f"The events run from {_date(first)} to {_date(last)}; rows dated far from these, "
            f"such as {_date(furthest)}, were dropped."
        )
    return dropped


def inlier_range(days: np.ndarray, visits: np.ndarray) -> tuple[int, int]:
    """The first and last day that are not outliers, found by extending the central days."""
    total = np.concatenate([[0], np.cumsum(visits)])

    def visits_in(first: int, last: int) -> int:
        return total[np.searchsorted(days, last, "right")] - total[np.searchsorted(days, first)]

    spare = _MAX_OUTLIER_SHARE * total[-1]
    first = days[np.searchsorted(total, spare, "right") - 1]
    last = days[np.searchsorted(total, total[-1] - spare) - 1]
    for day in days[days > last]:
        rate = visits_in(last - _RATE_DAYS + 1, last) / min(_RATE_DAYS, last - first + 1)
        needed = rate * min(_PAUSE_SHARE * (day - last - 1), _ENOUGH_DAYS)
        if visits_in(day, day + _RESUMED_DAYS - 1) >= needed:
            last = day
    # Old events cannot affect the current time, so they are dropped only beyond a gap longer than
    # both the log and a year.
    for day in days[days < first][::-1]:
        if first - day <= max(last - first, 365):
            first = day
    return int(first), int(last)


def current_time(db: Database) -> int:
    """The log's current time: a robust maximum of `event_time`."""
    latest = db.arrow(f"SELECT max(event_time) FROM {EVENTS} GROUP BY user_code")
    return robust_latest(latest[0].to_numpy())


def events_without_outlier_users(db: Database) -> str:
    """SQL for EVENTS without the users above `event_limit`."""
    found = db.arrow(f"SELECT user_code, count(*) FROM {EVENTS} GROUP BY 1")
    users, counts = (column.to_numpy() for column in found.columns)
    outliers = ", ".join(map(str, users[counts > event_limit(counts)]))
    return f"(FROM {EVENTS} WHERE user_code NOT IN ({outliers}))" if outliers else EVENTS


def _date(day: int) -> str:
    return f"{datetime(1970, 1, 1, tzinfo=UTC) + timedelta(days=int(day)):%Y-%m-%d}"
