"""Comparing the headers of the files that make up the events."""

from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from towerline.data.header import match_columns
from towerline.data.inference import names
from towerline.data.source import Source
from towerline.errors import TowerlineError

_FILES, _SHOWN = 40, 8
Headers = Mapping[Path, list[str]]


def read_headers(source: Source) -> Headers:
    """The columns of files spread over a folder. Nothing where there are not several files."""
    count, headers = len(source.files), {}
    for number in np.unique(np.linspace(0, count - 1, _FILES).round()) if count > 1 else ():
        if chunk := next(source.file_chunks(int(number), {}), None):
            headers[source.files[int(number)]] = chunk.table.column_names
    return headers


def file_without(headers: Headers, column: str) -> Path | None:
    return next((file for file in headers if not match_columns(headers[file], [column])), None)


def require_one_table(source: Source, headers: Headers, ids: Collection[str]) -> None:
    """Refuse a folder in which some files are not events, as they lack one of the `ids`."""
    whole = [file for file in headers if len(match_columns(headers[file], ids)) == len(ids)]
    if not (others := [file for file in headers if file not in whole]):
        return
    if whole:
        pair = whole[0], others[0]
        fix = "Give --events only the events, and tables of users or items as --users and --items"
    else:
        one, other = (file_without(headers, name) or others[0] for name in ids)
        pair = one, other
        shared = list(match_columns(headers[one], headers[other]))
        shared.sort(key=lambda name: not names.mentions(name, names.OCCASION))
        on = f" on '{shared[0]}'" if shared else ""
        fix = f"An event needs its user and its item in one row: join the files{on} first"
    shown = " and ".join(f"{file.name} has {headers[file][:_SHOWN]}" for file in pair)
    raise TowerlineError(f"{source.name}: the files are different tables: {shown}. {fix}")
