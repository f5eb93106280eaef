"""Removing users' rows from files of bulk lists. Lists for items have no column of users."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from towerline.erasure.forgotten import ForgottenUsers
from towerline.errors import TowerlineError

SUFFIXES = (".parquet", ".jsonl", ".csv")
_COLUMN = "user_id"
_ROWS_PER_BLOCK = 500_000
_CSV_CELL = re.compile(rb'"(?:[^"]|"")*",|[^",]*,')
_JSON_MEMBER = re.compile(rb'\{"user_id":"(?:[^"\\]|\\.)*",')
# The writer puts an apostrophe before what a spreadsheet would run as a formula.
_GUARD = re.compile(r"^'(?=\s*[=+\-@]|[\t\r\n])")


def erase_from_lists(file: Path, forgotten: ForgottenUsers) -> bool:
    """Replace `file` if it has rows of forgotten users, and say whether it had."""
    draft = file.with_name(f".{file.name}.partial")
    try:
        changed = (_parquet if file.suffix.lower() == ".parquet" else _text)(file, draft, forgotten)
        if changed:
            draft.replace(file)
    except (pa.ArrowException, ValueError) as error:
        raise TowerlineError(f"is no file of lists ({error})") from None
    finally:
        draft.unlink(missing_ok=True)
    return changed


def _parquet(source: Path, target: Path, forgotten: ForgottenUsers) -> bool:
    with pq.ParquetFile(source) as file:
        if _COLUMN not in file.schema_arrow.names:
            return False
        users = file.iter_batches(_ROWS_PER_BLOCK, columns=[_COLUMN])
        if not any(forgotten.among(block[_COLUMN]).any() for block in users):
            return False
        with pq.ParquetWriter(target, file.schema_arrow) as writer:
            for block in file.iter_batches(_ROWS_PER_BLOCK):
                writer.write_batch(block.filter(~forgotten.among(block[_COLUMN])))
    return True


def _text(source: Path, target: Path, forgotten: ForgottenUsers) -> bool:
    """The other rows are copied byte for byte."""
    with source.open("rb") as file, target.open("wb") as output:
        if source.suffix.lower() == ".jsonl":
            return _copy(iter(file), output, _JSON_MEMBER, lambda r: _json_user(r) in forgotten)
        rows = _csv_rows(file)
        output.write(header := next(rows, b""))
        if _csv_user(header) != _COLUMN:
            return False

        def is_forgotten(row: bytes) -> bool:
            return (user := _csv_user(row)) in forgotten or _GUARD.sub("", user) in forgotten

        return _copy(rows, output, _CSV_CELL, is_forgotten)


def _copy(
    rows: Iterator[bytes],
    output: BinaryIO,
    user_part: re.Pattern[bytes],
    is_forgotten: Callable[[bytes], bool],
) -> bool:
    """A user's rows follow each other and start alike, so only the first is parsed."""
    start, dropping, changed = None, False, False
    for row in rows:
        if start is None or not row.startswith(start):
            start = match[0] if (match := user_part.match(row)) else None
            dropping = is_forgotten(row)
            changed |= dropping
        if not dropping:
            output.write(row)
    return changed


def _csv_rows(file: BinaryIO) -> Iterator[bytes]:
    """A quoted cell may span lines."""
    row = b""
    for line in file:
        row += line
        if not row.count(b'"') % 2:
            yield row
            row = b""
    if row:
        raise ValueError("a quote is never closed")


def _csv_user(row: bytes) -> str:
    cell = match[0][:-1].decode() if (match := _CSV_CELL.match(row)) else ""
    return cell[1:-1].replace('""', '"') if cell.startswith('"') else cell


def _json_user(row: bytes) -> object:
    values = json.loads(row) if row.strip() else None
    return values.get(_COLUMN) if isinstance(values, dict) else None
