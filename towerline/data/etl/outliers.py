"""Times and users in `events` that lie far from the rest."""

from datetime import UTC, datetime, timedelta

import numpy as np

from towerline.data.etl.database import Workspace
from towerline.dates import DAY
from towerline.robust import clock_of, event_limit

STRAY = "time far from all others"
# Activity is counted in visits, one for each user and day, so that a bot's burst is one visit.
_MOST_STRAY_SHARE = 0.1
_RATE_DAYS, _RESUMED_DAYS = 28, 7
# Activity has resumed after a pause if it makes up for a twentieth of it, or for three days.
_PAUSE_SHARE, _ENOUGH_DAYS = 0.05, 3


def drop_stray_times(work: Workspace, notes: list[str]) -> int:
    """Remove the few events that a long silence parts from the log, and say how many they were."""
    found = work.table(
        f"SELECT floor(t / {DAY})::BIGINT, count(DISTINCT u) FROM events GROUP BY 1 ORDER BY 1"
    )
    if not len(found):
        return 0
    days, visits = (column.to_numpy() for column in found.columns)
    first, last = regular_days(days, visits)
    dropped = work.delete(f"t < {first * DAY} OR t >= {(last + 1) * DAY}")
    if dropped:
        furthest = days[-1] if days[-1] > last else days[0]
        notes.append(
            f"The events run from {_date(first)} to {_date(last)}; rows dated far from these, "
            f"such as {_date(furthest)}, were dropped."
        )
    return dropped


def regular_days(days: np.ndarray, visits: np.ndarray) -> tuple[int, int]:
    """The first and last day of the log proper, found by walking outwards from its core."""
    total = np.concatenate([[0], np.cumsum(visits)])

    def visits_in(first: int, last: int) -> int:
        return total[np.searchsorted(days, last, "right")] - total[np.searchsorted(days, first)]

    spare = _MOST_STRAY_SHARE * total[-1]
    first = days[np.searchsorted(total, spare, "right") - 1]
    last = days[np.searchsorted(total, total[-1] - spare) - 1]
    for day in days[days > last]:
        rate = visits_in(last - _RATE_DAYS + 1, last) / min(_RATE_DAYS, last - first + 1)
        needed = rate * min(_PAUSE_SHARE * (day - last - 1), _ENOUGH_DAYS)
        if visits_in(day, day + _RESUMED_DAYS - 1) >= needed:
            last = day
    # Old events cannot move the clock, so they go only past a silence longer than the whole log.
    for day in days[days < first][::-1]:
        if first - day <= max(last - first, 365):
            first = day
    return int(first), int(last)


def present(work: Workspace) -> int:
    """The log's own clock: about the time of its newest event."""
    return clock_of(work.table("SELECT max(t) FROM events GROUP BY u")[0].to_numpy())


def ordinary_events(work: Workspace) -> str:
    """SQL for the events of all users but those with far more than any others."""
    found = work.table("SELECT u, count(*) FROM events GROUP BY 1")
    users, counts = (column.to_numpy() for column in found.columns)
    outliers = ", ".join(map(str, users[counts > event_limit(counts)]))
    return f"(FROM events WHERE u NOT IN ({outliers}))" if outliers else "events"


def _date(day: int) -> str:
    return f"{datetime(1970, 1, 1, tzinfo=UTC) + timedelta(days=int(day)):%Y-%m-%d}"
