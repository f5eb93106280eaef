"""Detecting the timestamp and order columns."""

import pandas as pd

from towerline.data.inference import names
from towerline.data.inference.dependencies import constant_per
from towerline.data.inference.ids import Candidates
from towerline.data.inference.sample import holds_dates, numbers_in
from towerline.data.inference.suggestions import numbers_of
from towerline.dates import DAY

_STAMP = names.keywords("timestamp ts datetime date")
_OF_THE_EVENT = names.EVENT | names.PURCHASE | names.keywords("purchase placed added review")
_COUNTERS = names.keywords("number no nr num index idx")
_PERIODS = {"day": 31, "week": 53}
# Smaller numbers are neither epoch seconds nor dates such as 20240325.
_LEAST_EPOCH = 1e7
_SPREADSHEET_DAYS = (30_000, 60_000)
# Epoch seconds from 2005 to 2036.
_LIKELY_EPOCHS = (1.1e9, 2.1e9)
_YEAR_LAST = ("%a %b %d %H:%M:%S %z %Y", "%a %b %d %H:%M:%S %Y")
_TIME_OF_DAY = r"(?i)([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?( [AP]M)?"


def time_candidates(rows: pd.DataFrame, free: list[str], ids: dict[str, str]) -> Candidates:
    times = [name for name in free if holds_times(rows[name])] or [
        name
        for name in free
        if _holds_epochs(rows[name])
        and not any(constant_per(rows, id_, name) for id_ in ids.values())
    ]
    reason = "it holds the events' times"
    if len(times) == 1 and names.is_only(times[0], names.TIME, names.EVENT):
        return times, reason
    times = [name for name in times if not names.mentions(name, names.NOT_EVENT_TIME)]
    if "item" in ids:
        times = [name for name in times if not constant_per(rows, ids["item"], name)]
    if len(times) < 2:
        return times, reason
    if "user" in ids:
        times = [name for name in times if not constant_per(rows, ids["user"], name)] or times
    fullest = max(rows[name].count() for name in times)
    times = [name for name in times if rows[name].count() >= 0.9 * fullest]
    # Prefer a full timestamp to a much coarser column, such as a partition date.
    times.sort(key=lambda name: -rows[name].nunique())
    times = [name for name in times if 5 * rows[name].nunique() > rows[times[0]].nunique()]
    for qualifiers in (names.EVENT, _OF_THE_EVENT):
        if named := [name for name in times if names.is_only(name, names.TIME, qualifiers)]:
            times = named
            break
    # Columns with the same ordering, such as a date and its epoch, are interchangeable.
    ranks = rows[times].iloc[:: len(rows) // 1_000 + 1].apply(_sort_keys).dropna().rank()
    if len(times) == 1 or (ranks.corr().iloc[0] > 0.99).all():
        return times[:1], reason
    return times, reason


def _sort_keys(column: pd.Series) -> pd.Series:
    """The column as numbers or datetimes, which sort chronologically."""
    if len(numbers_in(column)):
        return numbers_of(column)
    dayfirst = bool(column.str.match(r"(1[3-9]|[23]\d)[-/.]").any())
    return pd.to_datetime(column, "coerce", dayfirst=dayfirst, format="mixed", utc=True)


def _holds_epochs(column: pd.Series) -> bool:
    """Whether the values look like recent epoch times that span at least a day."""
    numbers = numbers_in(column)
    if numbers.empty or names.mentions(str(column.name), names.IDENTIFIER | names.TRANSACTION):
        return False
    spans = ((numbers / per_second).quantile([0.01, 0.99]) for per_second in (1, 1e3, 1e6, 1e9))
    return any(_LIKELY_EPOCHS[0] < first < last - DAY < _LIKELY_EPOCHS[1] for first, last in spans)


def holds_times(column: pd.Series) -> bool:
    name = str(column.name)
    if holds_dates(column) or unusual_date_format(column):
        return True
    if not names.mentions(name, names.TIME) or not column.count():
        return False
    is_stamp = names.is_only(name, _STAMP, names.EVENT)
    if len(numbers := numbers_in(column)):
        in_days = _SPREADSHEET_DAYS[0] <= numbers.min() <= numbers.max() <= _SPREADSHEET_DAYS[1]
        return numbers.median() > _LEAST_EPOCH or (is_stamp and in_days)
    return is_stamp and not _holds_times_of_day(column)


def unusual_date_format(column: pd.Series) -> str | None:
    """A strptime pattern for dates whose year comes last, as `Fri Sep 08 10:44:24 -0700 2017`."""
    values = column.dropna()[:50]
    for pattern in _YEAR_LAST:
        if len(values) and pd.to_datetime(values, "coerce", format=pattern, utc=True).notna().all():
            return pattern
    return None


def order_candidates(rows: pd.DataFrame, free: list[str], user: str | None) -> Candidates:
    """Candidates for the order column of a log without timestamps."""
    numeric = {name: numbers for name in free if len(numbers := numbers_in(rows[name]))}
    clocks = [name for name in numeric if names.is_only(name, _STAMP, names.EVENT)]
    periods = [
        name
        for name, numbers in numeric.items()
        for period, longest in _PERIODS.items()
        # Up to 31, a day may be that of the month or the week.
        if names.is_only(name, frozenset({period}), _COUNTERS) and numbers.max() > longest
    ]
    visits = [
        name
        for name in numeric
        if user
        and names.is_only(name, names.PURCHASE | names.SESSION, _COUNTERS)
        and _counts_up(rows, user, name)
    ]
    periods.sort(key=lambda name: -rows[name].nunique())
    if found := clocks or periods[:1]:
        return found, "it counts time from an unknown start"
    if visits:
        return visits, "it counts each user's orders or visits, and there is no timestamp"
    return _steps(list(numeric)), "its name, and there is no timestamp"


def _counts_up(rows: pd.DataFrame, user: str, name: str) -> bool:
    """Whether users share the column's values, as they do with 1, 2, 3 but not with order ids."""
    held = rows[[user, name]].dropna().drop_duplicates()
    return held[name].duplicated().mean() > 0.5 and held[user].duplicated().any()


def _steps(columns: list[str]) -> list[str]:
    qualifiers = names.EVENT | names.SESSION | _COUNTERS | {"in", "hit"}
    steps = [name for name in columns if names.is_only(name, names.STEP, qualifiers)]
    # An order number is an id, unless it counts each user's orders.
    return [n for n in steps if not names.is_only(n, names.PURCHASE) or len(names.words(n)) == 1]


def tie_breaker(rows: pd.DataFrame, free: list[str], user: str, timestamp: str) -> Candidates:
    """A step or time-of-day column that orders a user's events with equal timestamps."""
    tied = rows[rows.duplicated([user, timestamp], keep=False) & rows[user].notna()]
    ties = tied.duplicated([user, timestamp]).sum()
    steps = [name for name in _steps(free) if len(numbers_in(rows[name]))]
    clocks = [name for name in free if _holds_times_of_day(rows[name])]
    if rows[timestamp].astype("str").str.contains(r"\d:\d\d").any():
        clocks = []
    left = {name: tied.duplicated([user, timestamp, name]).sum() for name in steps + clocks}
    # A receipt's lines share one time of day, so such a column need not break most ties.
    found = [name for name in left if left[name] < (ties if name in clocks else ties / 2)]
    return sorted(found, key=left.__getitem__)[:1], f"it orders events with the same {timestamp}"


def _holds_times_of_day(column: pd.Series) -> bool:
    values = column.dropna()[:1_000].astype("str")
    is_length = names.mentions(str(column.name), names.OUTCOME | {"length", "spent", "runtime"})
    return not is_length and values.str.fullmatch(_TIME_OF_DAY).mean() > 0.9
