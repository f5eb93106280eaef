"""Detecting event files that still need a join, such as orders and order lines."""

from contextlib import suppress
from itertools import permutations
from pathlib import Path

from towerline.data.sources.files import format_of
from towerline.data.sources.header import Required
from towerline.data.sources.source import Source
from towerline.errors import TowerlineError
from towerline.names import match_columns

_MOST_FILES = 12
_READERS = {
    "delimited": "duckdb.read_csv({!r}, all_varchar=True)",
    "parquet": "duckdb.read_parquet({!r})",
    "json": "duckdb.read_json({!r})",
}


def reject_unjoined_tables(source: Source, user: str, item: str, required: Required) -> None:
    """Fail if one file has the items, another has the users, and they share a column."""
    count = len(source.files)
    headers = {}
    for number in range(0, count, -(-count // _MOST_FILES)) if count > 1 else ():
        with suppress(TowerlineError, StopIteration):
            headers[source.files[number]] = next(source.file_chunks(number, {})).table.column_names
    has = {file: match_columns(names, required) for file, names in headers.items()}
    found = []
    for lines, orders in permutations(headers, 2):
        links = [name for name in headers[lines] if name and name in headers[orders]]
        if (
            links
            and {item, user} & {*has[lines]} == {item}
            and {item, user} & {*has[orders]} == {user}
        ):
            found.append((len(has[lines] | has[orders]), lines, orders, links))
    if not found:
        return
    _, lines, orders, links = max(found)
    link = max(links, key=lambda name: ("order" in name.lower(), "id" in name.lower()))
    raise TowerlineError(
        f"{source.name}: {lines.name} has the items and {orders.name} has the users, but each row "
        f"of the events needs both. Join the two on '{link}', and give the result as the events"
        + _in_python(lines, orders, link)
    ) from None


def _in_python(lines: Path, orders: Path, link: str) -> str:
    if not {format_of(lines), format_of(orders)} <= _READERS.keys():
        return ""
    left, right = (_READERS[format_of(file)].format(str(file)) for file in (lines, orders))
    quoted = '"{}"'.format(link.replace('"', '""'))
    return (
        f". In Python: import duckdb; {left}.join({right}, {quoted!r}).to_parquet('events.parquet')"
    )
