"""Comparing the headers of the files that make up the events."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from towerline.data.sources import Source
from towerline.data.sources.header import parent_column
from towerline.data.sources.joins import reject_unjoined_tables
from towerline.errors import TowerlineError
from towerline.names import match_columns

_FILES, _SHOWN = 40, 8
Headers = Mapping[Path, list[str]]


def read_headers(source: Source) -> Headers:
    """The headers of evenly spaced files. Empty unless there are several files."""
    count, headers = len(source.files), {}
    for number in np.unique(np.linspace(0, count - 1, _FILES).round()) if count > 1 else ():
        if chunk := next(source.file_chunks(int(number), {}), None):
            headers[source.files[int(number)]] = chunk.table.column_names
    return headers


def file_without(headers: Headers, column: str) -> Path | None:
    return next((file for file in headers if not _has(headers[file], column)), None)


def _has(header: list[str], column: str) -> bool:
    return bool(match_columns(header, [column])) or parent_column(header, column) is not None


def require_one_table(source: Source, headers: Headers, user: str, item: str) -> None:
    """Refuse a folder in which some files are not events."""
    if not (other := file_without(headers, user) or file_without(headers, item)):
        return
    whole = [file for file, header in headers.items() if _has(header, user) and _has(header, item)]
    if not whole:
        reject_unjoined_tables(source, user, item, {user: "the user id", item: "the item id"})
    one = whole[0] if whole else next(file for file in headers if file != other)
    shown = " and ".join(f"{file.name} has {headers[file][:_SHOWN]}" for file in (one, other))
    raise TowerlineError(
        f"{source.name}: the files are different tables: {shown}. Give --events only the rows "
        "that have a user and an item, and tables of users or items as --users and --items"
    )
