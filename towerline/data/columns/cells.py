"""Converting Python values from spreadsheets, JSON and DataFrames to Arrow."""

import json
from collections.abc import Iterable, Sequence
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

CHUNK_ROWS = 100_000


def cell_text(value: Any) -> str | None:
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple | set | np.ndarray):
        entries = sorted(value, key=str) if isinstance(value, set) else list(value)
        return json.dumps([cell_text(entry) for entry in entries])
    if pd.isna(value):
        return None
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        # Spreadsheets keep 15 digits. The exponent form marks a longer number as rounded.
        return str(int(value)) if abs(value) < 1e15 else f"{value:.15e}"
    return value.isoformat() if isinstance(value, date) else str(value)


def text_column(values: Iterable[Any]) -> pa.Array:
    return pa.array([cell_text(value) for value in values], pa.string())


def table_of_rows(rows: Sequence[Sequence[str]], names: Sequence[str]) -> pa.Table:
    """Rows of text as a table. Cells missing at the end of a row are empty."""
    columns = [[row[n] if n < len(row) else "" for row in rows] for n in range(len(names))]
    return pa.table([pa.array(column, pa.string()) for column in columns], names=list(names))


def table_of_frame(frame: pd.DataFrame) -> pa.Table:
    """A frame's columns with their types; those of mixed types become text."""
    columns = []
    for _, column in frame.items():
        try:
            columns.append(pa.array(column, from_pandas=True))
        except pa.ArrowException, OverflowError, TypeError:
            columns.append(text_column(column))
    return pa.table(columns, names=[str(name) for name in frame.columns])


def flatten_structs(table: pa.Table) -> pa.Table:
    """Flatten struct columns: the fields of `user` become columns such as `user.id`."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table
