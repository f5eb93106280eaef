"""Reading the timestamp or order column.

Each chunk leaves what Arrow can read at once (ISO dates, plain numbers) in `number` and the rest
in `written`. How to read those is decided on the whole column, so no file is judged alone.
"""

from contextlib import suppress
from itertools import product

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from towerline.data.columns.values import as_text, flat
from towerline.data.etl.database import Workspace
from towerline.data.sources import Source
from towerline.dates import DAY
from towerline.errors import TowerlineError
from towerline.schema import Schema

# 1900 to 2098: what lies outside is a placeholder, or a two-digit year read as four.
_EARLIEST, _LATEST = -2_208_988_800, 4_070_908_800
_SPREADSHEET_EPOCH_DAYS = 25_569

_CERTAIN = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%Y年%m月%d日", "%d.%m.%Y", "%d.%m.%y"),
    *("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d-%b-%Y", "%d-%b-%y", "%d/%b/%Y"),
    *("%a %d %b %Y", "%a %b %d %Y", "%A %B %d %Y", "%A %d %B %Y"),
]
_DAY_FIRST = ["%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y"]
_MONTH_FIRST = ["%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y"]
_CLOCKS = ["%H:%M:%S", "%H:%M", "%H:%M:%S.%n", "%I:%M:%S %p", "%I:%M %p", "%H%M%S"]
_TIMES = ["", *map("".join, product(" T", _CLOCKS, ["", "%z", " %z"]))]


def staged_times(column: pa.Array, stated_format: str | None) -> tuple[pa.Array, pa.Array]:
    """A chunk's `number` and `written` columns."""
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


def staged_order(column: pa.Array) -> pa.Array:
    column = flat(column)
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False).cast(pa.int64())
    return as_text(column)


def _seconds(column: pa.Array) -> pa.Array:
    micros = column.cast(pa.timestamp("us", getattr(column.type, "tz", None)), safe=False)
    seconds = pc.divide(micros.cast(pa.int64()).cast(pa.float64(), safe=False), 1e6)
    return pc.if_else(pc.less(seconds, _LATEST), seconds, float("inf"))


def timed_rows(work: Workspace, source: Source, schema: Schema) -> tuple[str, list[str]]:
    """A query for the rows of `staged` with their time `t`, which is NULL where unreadable.

    With it come the names of its columns that order the rows of one second.
    """
    rows = "SELECT *, rowid::INT AS origin, {} FROM staged"
    if schema.clock == "none":
        return rows.format("0::BIGINT AS t"), []
    if schema.clock == "order" and (position := _position(work, "written")):
        return rows.format(f"{position} AS t"), []
    seconds = _epoch_seconds(work, source, schema.timestamp or schema.order or "")
    columns = {"t": f"if(s BETWEEN {_EARLIEST} AND {_LATEST}, floor(s)::BIGINT, NULL)"}
    if _may_have_fractions(work, seconds):
        columns["fraction"] = "(s - floor(s))::FLOAT"
    if schema.timestamp and schema.order:
        columns["position"] = _position(work, "step") or _time_of_day(work, source, schema.order)
    selected = ", ".join(f"{sql} AS {name}" for name, sql in columns.items())
    return f"SELECT *, {selected} FROM ({rows.format(f'{seconds} AS s')})", [*columns][1:]


def _may_have_fractions(work: Workspace, seconds: str) -> bool:
    # Reading text as times is slow, so only what has the digits of a fraction is read.
    suspects = r"number IS NOT NULL OR regexp_matches(written, '[.,]\d+(\D[^.]*)?$|^\d{11}')"
    found = f"FROM (FROM staged WHERE {suspects}) WHERE isfinite({seconds}) AND {seconds} % 1 != 0"
    return bool(work.count(f"(SELECT 1 {found} LIMIT 1)"))


def _position(work: Workspace, text: str) -> str | None:
    """SQL for an integer that orders rows as the column `text` does, if that holds numbers."""
    number = f"try_cast(replace({text}, ',', '.') AS DOUBLE)"
    filled, numbers, fractions = work.row(
        f"SELECT count(nullif({text}, '')), count({number}), countif({number} % 1 != 0) FROM staged"
    )
    if 2 * numbers < filled:
        return None
    if not fractions:
        return f"try_cast(replace({text}, ',', '.') AS BIGINT)"
    return f"if(isfinite({number}), dense_rank() OVER (ORDER BY {number}), NULL)"


def _time_of_day(work: Workspace, source: Source, name: str) -> str:
    """SQL that orders rows by a `step` which holds times of day, or ISO dates with times."""
    clocks = ["%I:%M:%S %p", "%I:%M %p"]
    seconds = (
        f"coalesce(epoch(try_strptime(step, {clocks})::TIME), epoch(try_cast(step AS TIMESTAMP)), "
        "epoch(try_cast(step AS TIME)))"
    )
    filled, read, example = work.row(
        f"SELECT count(*), count(s), min(step) FILTER (s IS NULL) "
        f"FROM (SELECT step, {seconds} AS s FROM staged WHERE step != '')"
    )
    if 2 * read < filled:
        raise TowerlineError(
            f"{source.name}: column '{name}' is the order, which needs numbers or times, and has "
            f"values such as {example[:40]!r}"
        )
    return seconds


def _epoch_seconds(work: Workspace, source: Source, name: str) -> str:
    if source.layout.date_format:
        try:
            work.rows("SELECT try_strptime('', ?)", source.layout.date_format)
        except duckdb.Error as error:
            cause = str(error).splitlines()[0]
            raise TowerlineError(f"{source.setting('date_format')}: {cause}") from None
        work.rows("SET VARIABLE pattern = ?", source.layout.date_format)
        return "coalesce(number, epoch(try_strptime(written, getvariable('pattern'))))"
    if not work.count("staged WHERE written IS NOT NULL"):
        return _from_number(work, "number")
    numeric = _from_number(work, "coalesce(number, try_cast(written AS DOUBLE))")
    return f"coalesce({_from_text(work, source, name)}, {numeric})"


def _from_number(work: Workspace, number: str) -> str:
    low, high = work.row(
        f"SELECT min({number}), max({number}) FROM staged WHERE isfinite({number}) AND {number} > 0"
    )
    for digits, pattern in ((8, "%Y%m%d"), (12, "%Y%m%d%H%M"), (14, "%Y%m%d%H%M%S")):
        if low and 1970 <= low / 10 ** (digits - 4) <= high / 10 ** (digits - 4) < 2099:
            return f"epoch(try_strptime(try_cast({number} AS BIGINT)::VARCHAR, '{pattern}'))"
    # As epoch seconds these would all be hours of 1 January 1970; as days they are 1982 to 2064.
    if low and 30_000 <= low <= high <= 60_000:
        return f"round(({number} - {_SPREADSHEET_EPOCH_DAYS}) * {DAY})"
    units = " ".join(f"WHEN {number} >= 1e{power + 8} THEN 1e{power}" for power in (9, 6, 3))
    return f"{number} / CASE {units} ELSE 1 END"


def _from_text(work: Workspace, source: Source, name: str) -> str:
    """SQL that reads `written` in the spellings that occur in it."""
    work.rows(
        "CREATE TABLE shapes AS SELECT unnest([min(written), max(written)] || "
        "arg_min(written, hash(written), 6)) AS written FROM (SELECT DISTINCT written FROM staged) "
        "WHERE length(written) < 50 GROUP BY translate(written, '123456789', '000000000') "
        "ORDER BY count(*) DESC, min(written) LIMIT 8000"
    )
    patterns = _occurring(work, _CERTAIN)
    # Both readings get the same spellings, in case the sample fits only one of them.
    slashed = _occurring(work, _DAY_FIRST + _MONTH_FIRST)
    day_first = sorted({f"%d{pattern[2]}%m{pattern[5:]}" for pattern in slashed})
    month_first = [f"%m{pattern[2]}%d{pattern[5:]}" for pattern in day_first]
    if slashed:
        is_day_first = _is_day_first(work, day_first, month_first, source, name)
        patterns += day_first if is_day_first else month_first
    return _read_as(patterns)


def _occurring(work: Workspace, dates: list[str]) -> list[str]:
    """The patterns, made of these dates and any time of day, that read some sampled value."""

    def search(group: list[str]) -> list[str]:
        if not work.count("shapes WHERE try_strptime(written, ?) IS NOT NULL", group):
            return []
        half = len(group) // 2
        return search(group[:half]) + search(group[half:]) if half else group

    return search(["".join(pair) for pair in product(dates, _TIMES)])


def _is_day_first(
    work: Workspace, day_first: list[str], month_first: list[str], source: Source, name: str
) -> bool:
    only_day, only_month, either = work.row(
        f"""
        SELECT min(written) FILTER (day IS NOT NULL AND month IS NULL),
            min(written) FILTER (month IS NOT NULL AND day IS NULL),
            min(written) FILTER (day != month)
        FROM (SELECT written, {_read_as(day_first)} AS day, {_read_as(month_first)} AS month
            FROM (SELECT DISTINCT written FROM staged))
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


def _read_as(patterns: list[str]) -> str:
    # A call for each: given a list, strptime carries one row's time zone over to the next.
    readings = [f"epoch(try_strptime(written, '{p}'))" for p in _short_years_first(patterns)]
    return f"coalesce({', '.join([*readings, 'NULL::DOUBLE'])})"


def _short_years_first(patterns: list[str]) -> list[str]:
    """The first pattern that fits wins, and %Y would take 24 for the year 24."""
    return sorted(patterns, key=lambda pattern: "%y" not in pattern)
