"""Assigning each event to the training, validation or test slice."""

from towerline.config.data import SplitSettings
from towerline.data.etl.database import Database
from towerline.data.etl.entities import PRIME
from towerline.data.etl.outliers import current_time, events_without_outlier_users
from towerline.data.etl.tables import EVENTS, SLICED
from towerline.data.split import TEST, TRAIN, Method, Split
from towerline.dates import DAY
from towerline.errors import TowerlineError
from towerline.schema import Clock

_METHODS: dict[Clock, Method] = {"time": "time", "order": "last", "none": "random"}
_LONGEST_SPAN = 14 * DAY
_ENOUGH_EVENTS = 2_000
_MIN_SESSION_SHARE = 0.2
# Eight tenths of the (user, item) pairs for training, one for validation and one for test.
_HASHED_SLICE = f"greatest(pair_hash::BIGINT * 10 // {PRIME} - 7, {TRAIN})"


def method_for(clock: Clock, settings: SplitSettings) -> Method:
    method = settings.method or _METHODS[clock]
    if method == "time" and clock != "time":
        raise TowerlineError("split.method=time needs a 'timestamp' in the schema")
    if method == "last" and clock == "none":
        raise TowerlineError("split.method=last needs a 'timestamp' or an 'order' in the schema")
    if settings.days and method != "time":
        raise TowerlineError("split.days needs a split by time, and so a 'timestamp' in the schema")
    return method


def split_events(db: Database, clock: Clock, settings: SplitSettings) -> Split:
    """Create SLICED from EVENTS. Events with equal times are held out together."""
    split = Split(method=method_for(clock, settings), days=settings.days)
    slices = str(TRAIN)
    if split.method == "time":
        split.validation_start, split.test_start = _slice_starts(db, settings.days)
        split.sessions = _are_sessions(db, split.validation_start, split.test_start)
        starts = (split.validation_start, split.test_start)
        slices = " + ".join(f"(event_time >= {start})::TINYINT" for start in starts)
    elif split.method == "last":
        split.whole_baskets = True
        later = "dense_rank() OVER (PARTITION BY user_code ORDER BY event_time DESC) - 1"
        earlier = "dense_rank() OVER (PARTITION BY user_code ORDER BY event_time) - 1"
        slices = (
            f"if({earlier} + {later} >= {TEST}, greatest({TEST} - ({later}), {TRAIN}), {TRAIN})"
        )
    elif split.method == "random":
        slices = _HASHED_SLICE if db.count(f"{EVENTS} WHERE {_HASHED_SLICE} = {TRAIN}") else slices
    query = f"SELECT *, ({slices})::TINYINT AS slice FROM {EVENTS}"
    # Materialized, because a view with window functions would sort on every read.
    stored = f"CREATE TABLE {SLICED} AS {query}; DROP TABLE {EVENTS}"
    db.execute(stored if split.method == "last" else f"CREATE VIEW {SLICED} AS {query}")
    return split


def falls_in_test(split: Split) -> str:
    """SQL for whether a row aliased `other`, such as a dislike, falls in the test slice."""
    if split.method == "last":
        return (
            f"other.event_time >= (SELECT min(event_time) FROM {SLICED} "
            f"WHERE slice = {TEST} AND {SLICED}.user_code = other.user_code)"
        )
    if split.method == "time":
        return f"other.event_time >= {split.test_start}"
    return f"{_HASHED_SLICE} = {TEST}" if split.method == "random" else "false"


def _are_sessions(db: Database, validation_start: int, test_start: int) -> bool:
    users, returning, continuing = db.row(
        "SELECT count(*), countif(first < $1), countif(first >= $1 AND last > first) FROM "
        "(SELECT min(event_time) AS first, max(event_time) AS last "
        f"FROM {EVENTS} WHERE event_time < $2 GROUP BY user_code) WHERE last >= $1",
        validation_start,
        test_start,
    )
    return users > 0 and continuing > max(returning, _MIN_SESSION_SHARE * users)


def _slice_starts(db: Database, days: float | None) -> tuple[int, int]:
    events, last = events_without_outlier_users(db), current_time(db)
    first, newest, total = db.row(
        f"SELECT min(event_time), max(event_time), count(*) FROM {events}"
    )
    end = last + 1
    if days:
        span = max(round(days * DAY), 1)
        if end - 2 * span <= first:
            raise TowerlineError(
                f"split.days={days:g} leaves nothing to train on: the events cover "
                f"{(last - first) / DAY:.1f} days, and validation and test each take that span"
            )
        return end - 2 * span, end - span
    span = max(min((last - first) // 10, _LONGEST_SPAN), 1)
    test_start = _slice_start(db, events, end - span, max(newest, last) + 1, total)
    return _slice_start(db, events, test_start - span, test_start, total), test_start


def _slice_start(db: Database, events: str, start: int, end: int, total: int) -> int:
    """The start of the slice that ends at `end`: `start`, moved to keep its size within bounds.

    The slice is empty if it would leave under a third of the events before it.
    """

    def size(start: int) -> int:
        return db.count(f"{events} WHERE event_time >= ? AND event_time < ?", start, end)

    def time_of(newest: int) -> int:
        query = (
            f"SELECT min(event_time) FROM (SELECT event_time FROM {events} "
            "WHERE event_time < ? ORDER BY event_time DESC LIMIT ?)"
        )
        return db.row(query, end, newest)[0]

    fewest, most = max(min(_ENOUGH_EVENTS, total // 20), 1), max(total // 5, 1)
    if size(start) < fewest:
        start = time_of(fewest)
    elif size(start) > most:
        start = time_of(most)
        # Events with equal times stay together: exclude them if enough others remain.
        start += size(start) > most and size(start + 1) >= fewest
    return start if 3 * db.count(f"{events} WHERE event_time < ?", start) >= total else end
