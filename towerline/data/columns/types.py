"""One object for each column type of a schema."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from towerline.data.columns import values
from towerline.data.columns.cells import CHUNK_ROWS, table_of_frame, text_column
from towerline.names import match_columns
from towerline.numerals import decimal_mark, read_numbers


@dataclass(frozen=True, eq=False)
class ColumnType:
    """A column type's parser and Arrow type, shared by ingest, the encoders and the filters."""

    name: Any
    """The type's name in a schema file."""
    arrow_type: pa.DataType
    parser: Callable[[pa.Array, str], pa.Array]

    def stage(self, cells: pa.Array, column: str) -> pa.Array:
        """Parse one chunk. Numbers stay text, as the decimal mark is detected per column."""
        return self.parser(values.flat(cells), column)

    def finish(self, staged: pa.Array, column: str) -> pa.Array:
        """Convert a whole staged column to `arrow_type`."""
        if self is not NUMBER:
            return staged
        return read_numbers(staged, decimal_mark(staged, column, "the schema's decimal"))

    def read_cell(self, value: Any, column: str) -> pa.Array:
        """One value of a request, as a column of one row."""
        return self.finish(self.stage(text_column([value]), column), column)

    def cast(self, parsed: pa.Array) -> pa.Array:
        """A parsed column as an entity table stores it. Missing categories are an empty list."""
        if parsed.type != values.LARGE_TYPES.get(self.arrow_type):
            parsed = parsed.cast(self.arrow_type)
        return parsed.fill_null(pa.scalar([], parsed.type)) if self is CATEGORIES else parsed

    @property
    def is_list(self) -> bool:
        return pa.types.is_list(self.arrow_type)


ID = ColumnType("id", pa.string(), values.id_text)
CATEGORY = ColumnType("category", pa.string(), values.read_labels)
CATEGORIES = ColumnType("categories", pa.list_(pa.string()), values.read_label_lists)
NUMBER = ColumnType("number", pa.float64(), values.read_text)
TEXT = ColumnType("text", pa.string(), values.read_text)
VECTOR = ColumnType("vector", pa.list_(pa.float32()), values.read_vectors)
COLUMN_TYPES = {each.name: each for each in (ID, CATEGORY, CATEGORIES, NUMBER, TEXT, VECTOR)}


def columns_of(columns: Mapping[str, str], *types: ColumnType) -> list[str]:
    """The names in a section of a schema that have one of these types."""
    return [name for name, kind in columns.items() if COLUMN_TYPES[kind] in types]


def column_types(columns: Mapping[str, str]) -> dict[str, ColumnType]:
    """A section of a schema, with each type name replaced by its object."""
    return {name: COLUMN_TYPES[kind] for name, kind in columns.items()}


def typed_table(frame: pd.DataFrame, columns: Mapping[str, str]) -> pd.DataFrame:
    """The named columns of `frame`, typed as ingest types them. Absent ones are empty."""
    found = match_columns([*map(str, frame.columns)], columns)
    starts = range(0, max(len(frame), 1), CHUNK_ROWS)
    tables = [table_of_frame(frame.iloc[start : start + CHUNK_ROWS]) for start in starts]
    typed = {}
    for name, kind in column_types(columns).items():
        parts = (
            (table[found[name]] for table in tables) if name in found else [pa.nulls(len(frame))]
        )
        staged = pa.chunked_array([kind.stage(part, name) for part in parts])
        typed[name] = kind.finish(staged, name)
    return pa.table(typed).to_pandas() if typed else pd.DataFrame(index=range(len(frame)))
