"""Parsing the timestamp or order column.

Values that Arrow parses directly (ISO dates, plain numbers) are staged in `time_number`, and the
rest in `time_text`. Units and formats are then detected on the whole column, not per file.
"""

from contextlib import suppress
from itertools import product

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from towerline.data.columns.values import as_text, flat
from towerline.data.etl.database import Database
from towerline.data.etl.tables import STAGED, TIME_SAMPLES
from towerline.data.sources import Source
from towerline.dates import DAY
from towerline.errors import TowerlineError
from towerline.schema import Schema

# 1900 to 2098: what lies outside is a placeholder, or a two-digit year read as four.
_EARLIEST, _LATEST = -2_208_988_800, 4_070_908_800
_SPREADSHEET_EPOCH_DAYS = 25_569

_UNAMBIGUOUS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%Y年%m月%d日", "%d.%m.%Y", "%d.%m.%y"),
    *("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d-%b-%Y", "%d-%b-%y", "%d/%b/%Y"),
    *("%a %d %b %Y", "%a %b %d %Y", "%A %B %d %Y", "%A %d %B %Y"),
]
_DAY_FIRST = ["%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y"]
_MONTH_FIRST = ["%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y"]
_CLOCKS = ["%H:%M:%S", "%H:%M", "%H:%M:%S.%n", "%I:%M:%S %p", "%I:%M %p", "%H%M%S"]
_TIMES = ["", *map("".join, product(" T", _CLOCKS, ["", "%z", " %z"]))]


def stage_times(column: pa.Array, stated_format: str | None) -> tuple[pa.Array, pa.Array]:
    """A chunk's `time_number` and `time_text` columns."""
    column = flat(column)
    no_text = pa.nulls(len(column), pa.string())
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _seconds(column), no_text
    text = pc.utf8_trim_whitespace(as_text(column))
    text = pc.if_else(pc.equal(text, ""), None, text)
    if not stated_format:
        for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.float64()):
            with suppress(pa.ArrowInvalid):
                text[:8].cast(kind)  # A cast that fails is slow, so let it fail on a few rows.
                read = text.cast(kind)
                return read if kind == pa.float64() else _seconds(read), no_text
        text = pc.replace_substring(text, ", ", " ")
        for zone in ("Z", "UTC", "GMT"):
            if pc.any(pc.ends_with(text, zone)).as_py():
                text = pc.replace_substring_regex(text, f" ?{zone}$", "")
    return pa.nulls(len(column), pa.float64()), text


def stage_order(column: pa.Array) -> pa.Array:
    column = flat(column)
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False).cast(pa.int64())
    return as_text(column)


def _seconds(column: pa.Array) -> pa.Array:
    micros = column.cast(pa.timestamp("us", getattr(column.type, "tz", None)), safe=False)
    seconds = pc.divide(micros.cast(pa.int64()).cast(pa.float64(), safe=False), 1e6)
    return pc.if_else(pc.less(seconds, _LATEST), seconds, float("inf"))


def timed_rows(db: Database, source: Source, schema: Schema) -> tuple[str, list[str]]:
    """SQL for STAGED with `row_id` and `event_time`, which is NULL if it cannot be parsed.

    Also returns the names of the query's columns that order events within a second.
    """
    rows = f"SELECT *, rowid::INT AS row_id, {{}} FROM {STAGED}"
    if schema.clock == "none":
        return rows.format("0::BIGINT AS event_time"), []
    if schema.clock == "order" and (position := _position(db, "time_text")):
        return rows.format(f"{position} AS event_time"), []
    seconds = _epoch_seconds(db, source, schema.timestamp or schema.order or "")
    columns = {"event_time": f"if(s BETWEEN {_EARLIEST} AND {_LATEST}, floor(s)::BIGINT, NULL)"}
    if _may_have_fractions(db, seconds):
        columns["fraction"] = "(s - floor(s))::FLOAT"
    if schema.timestamp and schema.order:
        columns["position"] = _position(db, "order_text") or _time_of_day(db, source, schema.order)
    selected = ", ".join(f"{sql} AS {name}" for name, sql in columns.items())
    return f"SELECT *, {selected} FROM ({rows.format(f'{seconds} AS s')})", [*columns][1:]


def _may_have_fractions(db: Database, seconds: str) -> bool:
    # Parsing text is slow, so only values that look like fractions are parsed.
    pattern = r"[.,]\d+(\D[^.]*)?$|^\d{11}"
    rows = f"FROM {STAGED} WHERE time_number IS NOT NULL OR regexp_matches(time_text, '{pattern}')"
    found = f"FROM ({rows}) WHERE isfinite({seconds}) AND {seconds} % 1 != 0"
    return bool(db.count(f"(SELECT 1 {found} LIMIT 1)"))


def _position(db: Database, text: str) -> str | None:
    """SQL for an integer that orders rows as the column `text` does, if that holds numbers."""
    number = f"try_cast(replace({text}, ',', '.') AS DOUBLE)"
    filled, numbers, fractions = db.row(
        f"SELECT count(nullif({text}, '')), count({number}), countif({number} % 1 != 0) "
        f"FROM {STAGED}"
    )
    if 2 * numbers < filled:
        return None
    if not fractions:
        return f"try_cast(replace({text}, ',', '.') AS BIGINT)"
    return f"if(isfinite({number}), dense_rank() OVER (ORDER BY {number}), NULL)"


def _time_of_day(db: Database, source: Source, name: str) -> str:
    """SQL that orders rows by `order_text`, which holds times of day or ISO timestamps."""
    clocks = ["%I:%M:%S %p", "%I:%M %p"]
    seconds = (
        f"coalesce(epoch(try_strptime(order_text, {clocks})::TIME), "
        "epoch(try_cast(order_text AS TIMESTAMP)), epoch(try_cast(order_text AS TIME)))"
    )
    filled, read, example = db.row(
        f"SELECT count(*), count(s), min(order_text) FILTER (s IS NULL) "
        f"FROM (SELECT order_text, {seconds} AS s FROM {STAGED} WHERE order_text != '')"
    )
    if 2 * read < filled:
        raise TowerlineError(
            f"{source.name}: column '{name}' is the order, which needs numbers or times, and has "
            f"values such as {example[:40]!r}"
        )
    return seconds


def _epoch_seconds(db: Database, source: Source, name: str) -> str:
    if source.layout.date_format:
        try:
            db.execute("SELECT try_strptime('', ?)", source.layout.date_format)
        except duckdb.Error as error:
            cause = str(error).splitlines()[0]
            raise TowerlineError(f"{source.setting('date_format')}: {cause}") from None
        db.execute("SET VARIABLE pattern = ?", source.layout.date_format)
        return "coalesce(time_number, epoch(try_strptime(time_text, getvariable('pattern'))))"
    if not db.count(f"{STAGED} WHERE time_text IS NOT NULL"):
        return _from_number(db, "time_number")
    numeric = _from_number(db, "coalesce(time_number, try_cast(time_text AS DOUBLE))")
    return f"coalesce({_from_text(db, source, name)}, {numeric})"


def _from_number(db: Database, number: str) -> str:
    """SQL for epoch seconds from numeric dates, spreadsheet serial days or epochs in any unit."""
    low, high = db.row(
        f"SELECT min({number}), max({number}) FROM {STAGED} "
        f"WHERE isfinite({number}) AND {number} > 0"
    )
    for digits, pattern in ((8, "%Y%m%d"), (12, "%Y%m%d%H%M"), (14, "%Y%m%d%H%M%S")):
        if low and 1970 <= low / 10 ** (digits - 4) <= high / 10 ** (digits - 4) < 2099:
            return f"epoch(try_strptime(try_cast({number} AS BIGINT)::VARCHAR, '{pattern}'))"
    # As epoch seconds these would all be hours of 1 January 1970; as days they are 1982 to 2064.
    if low and 30_000 <= low <= high <= 60_000:
        return f"round(({number} - {_SPREADSHEET_EPOCH_DAYS}) * {DAY})"
    units = " ".join(f"WHEN {number} >= 1e{power + 8} THEN 1e{power}" for power in (9, 6, 3))
    return f"{number} / CASE {units} ELSE 1 END"


def _from_text(db: Database, source: Source, name: str) -> str:
    """SQL that parses `time_text` in the formats that occur in it. Creates TIME_SAMPLES."""
    db.execute(
        f"""
        CREATE TABLE {TIME_SAMPLES} AS SELECT unnest(
            [min(time_text), max(time_text)] || arg_min(time_text, hash(time_text), 6)
        ) AS time_text
        FROM (SELECT DISTINCT time_text FROM {STAGED}) WHERE length(time_text) < 50
        GROUP BY translate(time_text, '123456789', '000000000')
        ORDER BY count(*) DESC, min(time_text) LIMIT 8000
        """
    )
    patterns = _matching_formats(db, _UNAMBIGUOUS)
    # Try every format in both orders, because the sample may fit only one.
    slashed = _matching_formats(db, _DAY_FIRST + _MONTH_FIRST)
    day_first = sorted({f"%d{pattern[2]}%m{pattern[5:]}" for pattern in slashed})
    month_first = [f"%m{pattern[2]}%d{pattern[5:]}" for pattern in day_first]
    if slashed:
        is_day_first = _is_day_first(db, day_first, month_first, source, name)
        patterns += day_first if is_day_first else month_first
    return _parse_sql(patterns)


def _matching_formats(db: Database, dates: list[str]) -> list[str]:
    """The formats, each a date format plus a time format, that parse some of TIME_SAMPLES."""

    def search(group: list[str]) -> list[str]:
        if not db.count(f"{TIME_SAMPLES} WHERE try_strptime(time_text, ?) IS NOT NULL", group):
            return []
        half = len(group) // 2
        return search(group[:half]) + search(group[half:]) if half else group

    return search(["".join(pair) for pair in product(dates, _TIMES)])


def _is_day_first(
    db: Database, day_first: list[str], month_first: list[str], source: Source, name: str
) -> bool:
    only_day, only_month, either = db.row(
        f"""
        SELECT min(time_text) FILTER (day IS NOT NULL AND month IS NULL),
            min(time_text) FILTER (month IS NOT NULL AND day IS NULL),
            min(time_text) FILTER (day != month)
        FROM (SELECT time_text, {_parse_sql(day_first)} AS day, {_parse_sql(month_first)} AS month
            FROM (SELECT DISTINCT time_text FROM {STAGED}))
        """
    )
    if only_day and only_month:
        fault = f"puts the day first in '{only_day}' and the month first in '{only_month}'"
    elif either and not only_day and not only_month:
        fault = f"has dates such as '{either}', and none shows whether the day or month is first"
    else:
        return not only_month
    raise TowerlineError(
        f"{source.name}: column '{name}' {fault}; set {source.setting('date_format')} "
        f'to "{_short_years_first(day_first)[0]}" or "{_short_years_first(month_first)[0]}"'
    )


def _parse_sql(patterns: list[str]) -> str:
    # One call per format: given a list, strptime carries a row's time zone over to the next row.
    parsed = [f"epoch(try_strptime(time_text, '{p}'))" for p in _short_years_first(patterns)]
    return f"coalesce({', '.join([*parsed, 'NULL::DOUBLE'])})"


def _short_years_first(patterns: list[str]) -> list[str]:
    """The first pattern that fits wins, and %Y would take 24 for the year 24."""
    return sorted(patterns, key=lambda pattern: "%y" not in pattern)
