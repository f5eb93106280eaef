"""Delimited text files (CSV, TSV and others), read as string columns.

Arrow parses the bulk. Python's `csv` parses the header, rows with the wrong number of cells, and
the dialects that Arrow lacks.
"""

import csv
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from towerline.data import limits
from towerline.data.columns.cells import CHUNK_ROWS, table_of_rows
from towerline.data.sources.files import open_bytes, open_text
from towerline.data.sources.header import HEAD_ROWS, find_header
from towerline.errors import TowerlineError
from towerline.schema import FileLayout

SEPARATORS = (",", ";", "\t", "|", "::")
ROW_TOO_LONG = f"a row is past the limit of {limits.ROW_BYTES >> 20} MB, or a quote is left open"
_SMALL_BLOCK = 1 << 20
csv.field_size_limit(max(csv.field_size_limit(), 2 * limits.ROW_BYTES))


@dataclass
class MalformedRows:
    """Rows with more cells than the header has names."""

    count: int = 0
    examples: list[str] = field(default_factory=list)


class DelimitedFile:
    """One file, with its detected separator and header."""

    def __init__(self, file: Path, layout: FileLayout, wanted: Collection[str]) -> None:
        self.file, self.encoding = file, layout.encoding
        with open_text(file, layout.encoding) as text:
            lines = list(islice(text, HEAD_ROWS))
        if lines and lines[0].count("\0") > 1:  # UTF-16 without a BOM decodes as UTF-8.
            raise UnicodeError
        self.separator, number = _choose_separator(lines, layout, wanted)
        self.padded = False
        self.skipped, self.names = 0, layout.columns or []
        if not any(line.strip() for line in lines):
            self.names = []
        elif not layout.columns:
            self.names = next(_split(lines[number:], self.separator))
            self.skipped = number + 1 + sum(name.count("\n") for name in self.names)
            self.padded = f"{self.separator} " in lines[number]
        self.has_rows = self.skipped < len(lines)

    def tables(self, malformed: MalformedRows) -> Iterator[pa.Table]:
        # Arrow supports neither multi-byte separators nor a space before an opening quote.
        plain = len(self.separator.encode()) == 1 and not self.padded
        if self.has_rows:
            for table in self._with_arrow(malformed) if plain else self._with_python(malformed):
                self._reject_open_quotes(table)
                yield self._without_headers(table)

    def _without_headers(self, table: pa.Table) -> pa.Table:
        """Drop repeated header rows, as in concatenated files."""
        headers = pc.equal(table.columns[-1], self.names[-1])
        if not pc.any(headers).as_py():
            return table
        for column, name in zip(table.columns, self.names, strict=True):
            headers = pc.and_(headers, pc.equal(pc.utf8_ltrim(column, "\ufeff"), name))
        return table.filter(pc.invert(headers))

    def _with_python(self, malformed: MalformedRows) -> Iterator[pa.Table]:
        with open_text(self.file, self.encoding) as text:
            rows = _split(islice(text, self.skipped, None), self.separator)
            while chunk := list(islice(rows, CHUNK_ROWS)):
                yield self._fit_to_header(chunk, malformed)

    def _with_arrow(self, malformed: MalformedRows) -> Iterator[pa.Table]:
        irregular: list[str] = []
        uneven = last_number = 0

        def on_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
            nonlocal uneven, last_number
            if row.number > last_number:  # A retry reports the same rows again.
                irregular.append(row.text)
                uneven, last_number = uneven + 1, row.number
            return "skip"

        for batch in self._regular_rows(on_invalid_row):
            yield pa.table(batch.columns, names=self.names)
            if len(irregular) > CHUNK_ROWS:
                yield self._reparse(irregular, malformed)
        if irregular:
            if uneven == 1:
                self._reject_truncation(irregular[0])
            yield self._reparse(irregular, malformed)

    def _regular_rows(self, on_invalid_row: Callable[[Any], str]) -> Iterator[pa.RecordBatch]:
        """Rows with the header's number of cells. The others are passed to `on_invalid_row`.

        Arrow reads 32 blocks ahead, and a row must fit in a block. To save memory, large blocks
        are used only after small ones fail.
        """
        done = 0
        for size in (_SMALL_BLOCK, limits.ROW_BYTES):
            skip = done
            with suppress(pa.ArrowInvalid):
                for batch in self._blocks(size, on_invalid_row):
                    batch, skip = batch[min(skip, len(batch)) :], max(skip - len(batch), 0)
                    done += len(batch)
                    yield batch
                return
            # Arrow raises the same class for a bad encoding and for a row that exceeds a block.
            self._check_encoding()
        raise TowerlineError(ROW_TOO_LONG)

    def _check_encoding(self) -> None:
        """Raise UnicodeError unless the whole file decodes."""
        with open_text(self.file, self.encoding) as text:
            while text.read(_SMALL_BLOCK):
                pass

    def _blocks(self, size: int, on_invalid_row: Callable[[Any], str]) -> Iterator[pa.RecordBatch]:
        numbers = [str(n) for n in range(len(self.names))]
        reading = pyarrow.csv.ReadOptions(
            column_names=numbers,
            skip_rows=self.skipped,
            encoding=self.encoding,
            block_size=size,
            use_threads=False,
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.separator, newlines_in_values=True, invalid_row_handler=on_invalid_row
        )
        as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(numbers, pa.string()))
        # The reader owns the stream: closing it here could race with the read-ahead.
        yield from pyarrow.csv.open_csv(open_bytes(self.file), reading, parsing, as_text)

    def _reparse(self, lines: list[str], malformed: MalformedRows) -> pa.Table:
        rows = [next(_split([line], self.separator), []) for line in lines]
        lines.clear()
        return self._fit_to_header(rows, malformed)

    def _fit_to_header(self, rows: list[list[str]], malformed: MalformedRows) -> pa.Table:
        width, kept = len(self.names), []
        for row in rows:
            if not any(cell.strip() for cell in row[width:]):
                kept.append(row)
                continue
            malformed.count += 1
            if len(malformed.examples) < 3:
                malformed.examples.append(self.separator.join(row)[:120])
        return table_of_rows(kept, self.names)

    def _reject_truncation(self, line: str) -> None:
        """A file is truncated if its only incomplete row is the last and has no line ending."""
        if 1 < len(next(_split([line], self.separator), [])) < len(self.names):
            with open_text(self.file, self.encoding) as text:
                if deque(text, maxlen=1)[0] == line:
                    raise TowerlineError(f"the file is truncated: it ends in {line[-80:]!r}")

    def _reject_open_quotes(self, table: pa.Table) -> None:
        """Detect an unclosed quote by a cell that contains whole rows."""
        mark = re.escape(self.separator)
        # Prose has a space after each comma, and CSV rows do not.
        cell = rf"(?:[^\n {mark}][^\n{mark}]*)?"
        row = rf"{cell}(?:{mark}{cell}){{{min(max(len(self.names) - 1, 1), 1000)}}}"
        # One short line with commas could still be a list.
        ambiguous = self.separator == "," and len(self.names) < 5
        rows = rf"\n{row}\n(?:{row}\n|$)" if ambiguous else rf"\n{row}\n"
        for column in table.columns:
            if any(_holds_line_feed(chunk) for chunk in column.chunks):
                swallowed = pc.match_substring_regex(column, rows)
                for text in column.filter(swallowed)[:1].to_pylist():
                    raise TowerlineError(f"the quote before {text[:60]!r} is never closed")


def _choose_separator(
    lines: list[str], layout: FileLayout, wanted: Collection[str]
) -> tuple[str, int]:
    """The separator that gives the best header, and the header's line number.

    DuckDB's and Python's sniffers both fail on a title above a semicolon-separated table.
    """
    headers = {}
    for mark in [layout.separator] if layout.separator else SEPARATORS:
        headers[mark] = find_header([next(_split([line], mark), []) for line in lines], wanted)
        if headers[mark][1][0] == len(wanted) > 1:
            break
    best = max(headers, key=lambda mark: headers[mark][1])
    return best, headers[best][0]


def _holds_line_feed(column: pa.Array) -> bool:
    data = column.buffers()[2]
    return data is not None and bool((np.frombuffer(data, np.uint8) == ord("\n")).any())


def _split(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if len(separator) > 1:
        return (line.rstrip("\r\n").split(separator) for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
