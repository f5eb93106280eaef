"""One input (events, users or items) as a stream of Arrow tables, in any supported format."""

import csv
import lzma
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook

from towerline.config.inputs import Table, parse_input
from towerline.data import limits
from towerline.data.columns.cells import (
    CHUNK_ROWS,
    cell_text,
    flatten_structs,
    table_of_frame,
    table_of_rows,
    text_column,
)
from towerline.data.sources.delimited import ROW_TOO_LONG, DelimitedFile, MalformedRows
from towerline.data.sources.files import format_of, list_files, partition_values
from towerline.data.sources.header import HEAD_ROWS, Required, find_header, require_columns
from towerline.data.sources.json_files import json_records
from towerline.data.sources.key_values import key_value_columns
from towerline.data.sources.warehouses import Selection, Warehouse, open_warehouse
from towerline.errors import TowerlineError
from towerline.names import match_columns
from towerline.schema import FileLayout

type Input = Path | str | pd.DataFrame | Table | Mapping[str, Any]

_CHUNK_BYTES = 8 << 20
_READ_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    csv.Error,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
)


@dataclass
class Chunk:
    """A batch of rows. `files` has each row's position in `Source.files`."""

    table: pa.Table
    files: np.ndarray
    trim_cells: bool
    """Whether spaces around a cell are insignificant, as in CSV files and spreadsheets."""


class Source:
    """A file, folder, glob, DataFrame or warehouse table; `role` is its key under `files`.

    With `wanted`, a warehouse leaves out every column that is neither wanted nor required.
    """

    def __init__(
        self, data: Input, role: str, layout: FileLayout, wanted: Collection[str] | None = None
    ) -> None:
        data = parse_input(data, role)
        self.data, self.role, self.layout = data, role, layout
        self.selection = Selection(wanted)
        self.warehouse = open_warehouse(data) if isinstance(data, Table) else None
        self.name = f"the {role} DataFrame" if isinstance(data, pd.DataFrame) else str(data)
        self.files = list_files(data) if isinstance(data, Path | str) else []
        self.malformed = MalformedRows()

    def setting(self, name: str) -> str:
        """How the user sets this layout option, for error messages."""
        return f"files.{self.role}.{name} in the schema"

    def reject_malformed(self) -> None:
        if self.malformed.count:
            raise TowerlineError(
                f"{self.name}: {self.malformed.count:,} rows have more cells than the header, such "
                f"as {self.malformed.examples[0]!r}; a cell that holds the separator needs quotes"
            )

    def chunks(self, required: Required) -> Iterator[Chunk]:
        """All rows. Every file with a header must have the `required` columns."""
        self.malformed = MalformedRows()
        if isinstance(self.data, pd.DataFrame):
            yield from self._frame_chunks(self.data, required)
        elif self.warehouse:
            yield from _coalesced(self._warehouse_chunks(self.warehouse, required))
        else:
            files = (self.file_chunks(number, required) for number in range(len(self.files)))
            yield from _coalesced(chain.from_iterable(files))

    def file_chunks(self, number: int, required: Required) -> Iterator[Chunk]:
        file = self.files[number]
        partitions = partition_values(file)
        given = match_columns(list(partitions), required)
        needed = {name: role for name, role in required.items() if name not in given}
        try:
            kind = format_of(file)
            for table in getattr(self, f"_read_{kind}")(file, needed):
                present = match_columns(table.column_names, partitions)
                for name in sorted(partitions.keys() - present.keys()):
                    value = pa.scalar(partitions[name], pa.string())
                    table = table.append_column(name, pa.repeat(value, len(table)))
                files = np.full(len(table), number, np.int32)
                yield Chunk(table, files, kind in ("delimited", "workbook"))
        except (TowerlineError, CalamineError, pa.ArrowException, *_READ_ERRORS) as error:
            raise TowerlineError(f"{file}: {self._explain(error)}") from None

    def _explain(self, error: Exception) -> str:
        if isinstance(error, UnicodeError):
            return (
                f"the text is not {self.layout.encoding.upper()}. Set {self.setting('encoding')}: "
                'Excel on Windows saves "cp1252", and "utf-16" for Unicode text'
            )
        if isinstance(error, csv.Error):  # Outside strict mode, these are its only causes.
            return ROW_TOO_LONG
        if isinstance(error, TowerlineError | PermissionError):
            return str(error)
        return f"the file is truncated or damaged ({' '.join(str(error).split())[:200]})"

    def _frame_chunks(self, frame: pd.DataFrame, required: Required) -> Iterator[Chunk]:
        levels = [name for name in frame.index.names if name and name not in frame.columns]
        try:
            require_columns([*map(str, [*levels, *frame.columns])], required)
        except TowerlineError as error:
            raise TowerlineError(f"{self.name}: {error}") from None
        for start in range(0, len(frame), CHUNK_ROWS):
            rows = frame.iloc[start : start + CHUNK_ROWS]
            table = table_of_frame(rows.reset_index(levels) if levels else rows)
            yield Chunk(table, np.zeros(len(rows), np.int32), False)

    def _warehouse_chunks(self, warehouse: Warehouse, required: Required) -> Iterator[Chunk]:
        selection = self.selection
        if selection.wanted is not None and self.role != "events":
            # Features may be keys of a key/value table. A row of the column names tells which
            # columns hold the keys and values.
            header = pa.table([[name] for name in warehouse.names], warehouse.names)
            more = [column[0].as_py() for column in key_value_columns(header).values()]
            selection = replace(selection, wanted=[*selection.wanted, *more])
        for table in warehouse.read(required, selection):
            yield Chunk(table, np.zeros(len(table), np.int32), False)

    def _read_delimited(self, file: Path, required: Required) -> Iterator[pa.Table]:
        delimited = DelimitedFile(file, self.layout, required)
        if delimited.names:
            hint = (
                f"If the file has no header or an unusual separator, set files.{self.role}.columns "
                f"and {self.setting('separator')}"
            )
            require_columns(delimited.names, required, hint)
            yield from delimited.tables(self.malformed)

    def _read_parquet(self, file: Path, required: Required) -> Iterator[pa.Table]:
        with file.open("rb") as stream, pq.ParquetFile(stream, pre_buffer=False) as parquet:
            require_columns(
                flatten_structs(parquet.schema_arrow.empty_table()).column_names, required
            )
            limits.check(parquet.metadata.num_rows, limits.ROWS, "rows")
            for batch in parquet.iter_batches(CHUNK_ROWS):
                yield flatten_structs(pa.table(batch))

    def _read_json(self, file: Path, required: Required) -> Iterator[pa.Table]:
        # A record may omit any key, so required columns are checked on the whole file.
        seen: dict[str, None] = {}
        records = json_records(file, self.layout, required, self.setting("sheet"))
        while chunk := list(islice(records, CHUNK_ROWS)):
            names = dict.fromkeys(chain.from_iterable(chunk))
            seen |= names
            yield pa.table({key: text_column(row.get(key) for row in chunk) for key in names})
        if seen:
            require_columns(list(seen), required)

    def _read_workbook(self, file: Path, required: Required) -> Iterator[pa.Table]:
        with file.open("rb") as stream:
            workbook = CalamineWorkbook.from_filelike(stream)
        if self.layout.sheet not in (None, *workbook.sheet_names):
            raise TowerlineError(f"no sheet '{self.layout.sheet}' among {workbook.sheet_names}")
        sheets = {}
        for title in [self.layout.sheet] if self.layout.sheet else workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(title, load_merged_cells=False)
            if sheet.height:
                sheets[title] = [
                    [cell_text(cell) or "" for cell in row] for row in sheet.iter_rows()
                ]
        headers = {title: find_header(rows[:HEAD_ROWS], required) for title, rows in sheets.items()}
        if not headers:
            return
        title = max(headers, key=lambda title: (headers[title][1][0], len(sheets[title])))
        rows, number = sheets[title], -1 if self.layout.columns else headers[title][0]
        names = self.layout.columns or rows[number]
        require_columns(names, required)
        alike = [other for other in sheets if sheets[other][headers[other][0]] == names]
        if len(alike) > 1:
            raise TowerlineError(
                f"the sheets {alike} have the same columns; set {self.setting('sheet')}"
            )
        for start in range(number + 1, len(rows), CHUNK_ROWS):
            yield table_of_rows(rows[start : start + CHUNK_ROWS], names)


def _coalesced(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Merge small chunks, because each chunk costs a few queries."""
    held: list[Chunk] = []
    size = 0
    for chunk in chunks:
        if held and not _compatible(held[0], chunk):
            yield _concatenated(held)
            held, size = [], 0
        held.append(chunk)
        if (size := size + chunk.table.nbytes) >= _CHUNK_BYTES:
            yield _concatenated(held)
            held, size = [], 0
    if held:
        yield _concatenated(held)


def _compatible(one: Chunk, other: Chunk) -> bool:
    return one.trim_cells == other.trim_cells and one.table.schema == other.table.schema


def _concatenated(chunks: list[Chunk]) -> Chunk:
    table = pa.concat_tables(chunk.table for chunk in chunks)
    return Chunk(table, np.concatenate([chunk.files for chunk in chunks]), chunks[0].trim_cells)
