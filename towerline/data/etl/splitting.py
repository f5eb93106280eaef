"""Dividing the events into training, validation and test."""

from towerline.config.data import SplitSettings
from towerline.data.etl.database import Workspace
from towerline.data.etl.entities import PRIME
from towerline.data.etl.outliers import ordinary_events, present
from towerline.data.split import TEST, TRAIN, Method, Split
from towerline.dates import DAY
from towerline.errors import TowerlineError
from towerline.schema import Clock

_METHODS: dict[Clock, Method] = {"time": "time", "order": "last", "none": "random"}
_LONGEST_SPAN = 14 * DAY
_ENOUGH_EVENTS = 2_000
_LEAST_SESSION_SHARE = 0.2
_BY_TENTH = f"greatest(pair::BIGINT * 10 // {PRIME} - 7, {TRAIN})"


def method_for(clock: Clock, settings: SplitSettings) -> Method:
    method = settings.method or _METHODS[clock]
    if method == "time" and clock != "time":
        raise TowerlineError("split.method=time needs a 'timestamp' in the schema")
    if method == "last" and clock == "none":
        raise TowerlineError("split.method=last needs a 'timestamp' or an 'order' in the schema")
    if settings.days and method != "time":
        raise TowerlineError("split.days needs a split by time, and so a 'timestamp' in the schema")
    return method


def split_events(work: Workspace, clock: Clock, settings: SplitSettings) -> Split:
    """Make `sliced`: `events` with a column `slice`. Events that tie are held out together."""
    split = Split(method=method_for(clock, settings), days=settings.days)
    slices = str(TRAIN)
    if split.method == "time":
        split.validation_start, split.test_start = _starts(work, settings.days)
        split.sessions = _are_sessions(work, split.validation_start, split.test_start)
        slices = f"(t >= {split.validation_start})::TINYINT + (t >= {split.test_start})::TINYINT"
    elif split.method == "last":
        split.whole_baskets = True
        later = "dense_rank() OVER (PARTITION BY u ORDER BY t DESC) - 1"
        earlier = "dense_rank() OVER (PARTITION BY u ORDER BY t) - 1"
        slices = (
            f"if({earlier} + {later} >= {TEST}, greatest({TEST} - ({later}), {TRAIN}), {TRAIN})"
        )
    elif split.method == "random":
        slices = _BY_TENTH if work.count(f"events WHERE {_BY_TENTH} = {TRAIN}") else slices
    query = f"SELECT *, ({slices})::TINYINT AS slice FROM events"
    # Windows cost a sort each time that they are read.
    stored = f"CREATE TABLE sliced AS {query}; DROP TABLE events"
    work.rows(stored if split.method == "last" else f"CREATE VIEW sliced AS {query}")
    return split


def falls_in_test(split: Split) -> str:
    """SQL for whether a row `other`, which is no event, belongs with the test slice."""
    if split.method == "last":
        start = f"(SELECT min(t) FROM sliced WHERE slice = {TEST} AND sliced.u = other.u)"
        return f"other.t >= {start}"
    if split.method == "time":
        return f"other.t >= {split.test_start}"
    return f"{_BY_TENTH} = {TEST}" if split.method == "random" else "false"


def _are_sessions(work: Workspace, validation_start: int, test_start: int) -> bool:
    users, returning, continuing = work.row(
        "SELECT count(*), countif(first < $1), countif(first >= $1 AND last > first) FROM "
        "(SELECT min(t) AS first, max(t) AS last FROM events WHERE t < $2 GROUP BY u) "
        "WHERE last >= $1",
        validation_start,
        test_start,
    )
    return users > 0 and continuing > max(returning, _LEAST_SESSION_SHARE * users)


def _starts(work: Workspace, days: float | None) -> tuple[int, int]:
    events, last = ordinary_events(work), present(work)
    first, newest, total = work.row(f"SELECT min(t), max(t), count(*) FROM {events}")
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
    test_start = _start(work, events, end - span, max(newest, last) + 1, total)
    return _start(work, events, test_start - span, test_start, total), test_start


def _start(work: Workspace, events: str, start: int, end: int, total: int) -> int:
    """Where the slice before `end` starts: at `start`, unless it or training would starve."""

    def size(start: int) -> int:
        return work.count(f"{events} WHERE t >= ? AND t < ?", start, end)

    def time_of(newest: int) -> int:
        query = f"SELECT min(t) FROM (SELECT t FROM {events} WHERE t < ? ORDER BY t DESC LIMIT ?)"
        return work.row(query, end, newest)[0]

    fewest, most = max(min(_ENOUGH_EVENTS, total // 20), 1), max(total // 5, 1)
    if size(start) < fewest:
        start = time_of(fewest)
    elif size(start) > most:
        start = time_of(most)
        # Events of one time stay together: leave that time out if the slice can do without.
        start += size(start) > most and size(start + 1) >= fewest
    return start if 3 * work.count(f"{events} WHERE t < ?", start) >= total else end
