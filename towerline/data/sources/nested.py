"""Exploding rows that have a list of items into one event per item.

The list holds ids, or records whose fields become columns such as `items.sku`.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from towerline.data.columns.cells import text_column
from towerline.data.columns.values import as_text, flat, is_list, parse_literal
from towerline.data.sources.header import parent_column
from towerline.data.sources.source import Chunk
from towerline.names import match_columns

# A list column is parallel to the items if their lengths agree in this share of rows.
_PARALLEL_SHARE = 0.9


def explode_items(
    chunk: Chunk, item: str, scalar_columns: Collection[str], list_columns: Collection[str]
) -> Chunk:
    """Explode the chunk's item lists. A row with an empty list is kept, with a null item.

    `scalar_columns` have one value per event, and are exploded too if they hold parallel lists.
    `list_columns` have a list per event, and are copied.
    """
    table, names = chunk.table, chunk.table.column_names
    position = match_columns(names, [item]).get(item, parent_column(names, item))
    if position is None or (items := _as_lists(table[position])) is None:
        return chunk
    lengths = _lengths(items)
    counts = np.maximum(lengths, 1)
    rows = np.repeat(np.arange(len(table)), counts)
    places = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
    parallel, whole = (
        match_columns(names, wanted).values() for wanted in (scalar_columns, list_columns)
    )

    def explode(lists: pa.Array) -> pa.Array:
        own = _lengths(lists)
        absent = ((own != lengths) | (own == 0))[rows]
        entries = pa.array((np.cumsum(own) - own)[rows] + places, mask=absent)
        return pc.list_flatten(lists).take(entries)

    columns = []
    for number, (name, column) in enumerate(zip(names, table.columns, strict=True)):
        if number == position:
            columns += _fields(name, explode(items))
        elif number in whole or not _may_hold_lists(column):
            columns.append((name, column.take(rows)))
        elif number in parallel:  # Unused list columns are dropped, to avoid copying them.
            lists = _as_lists(column)
            fits = lists is not None and np.mean(_lengths(lists) == lengths) >= _PARALLEL_SHARE
            columns.append((name, explode(lists) if fits else column.take(rows)))
    events = pa.table([column for _, column in columns], names=[name for name, _ in columns])
    return replace(chunk, table=events, files=chunk.files[rows])


def _may_hold_lists(column: pa.Array) -> bool:
    column = flat(column)
    if "string" in str(column.type) and not pa.types.is_nested(column.type):
        return bool(pc.any(pc.starts_with(as_text(column), "[")).as_py())
    return is_list(column)


def _as_lists(column: pa.Array) -> pa.Array | None:
    """The column as lists, with scalars as one-entry lists. None if it has no lists."""
    if not _may_hold_lists(column):
        return None
    if is_list(column):
        return flat(column)
    cells = [_entries(text) for text in column.to_pylist()]
    entries = [_record(entry) for cell in cells for entry in cell]
    if keys := dict.fromkeys(key for entry in entries if type(entry) is dict for key in entry):
        records = [entry if type(entry) is dict else {} for entry in entries]
        fields = [text_column(record.get(key) for record in records) for key in keys]
        values = pa.StructArray.from_arrays(fields, list(keys))
    else:
        values = text_column(entries)
    return pa.LargeListArray.from_arrays(np.cumsum([0, *map(len, cells)]), values)


def _entries(text: str | None) -> list[Any]:
    """A truncated list gives no entries, so that its row is counted as having no item."""
    if text and text.startswith("[") and isinstance(entries := parse_literal(text), list):
        return [] if ... in entries else entries
    return [text] if text and not text.startswith(("[{", "['", '["')) else []


def _record(entry: Any) -> Any:
    """A record as a dict with dotted keys. Any other entry is as it was."""
    if (
        isinstance(entry, str)
        and entry.startswith("{")
        and type(read := parse_literal(entry)) is dict
    ):
        entry = read
    if type(entry) is not dict:
        return entry
    record: dict[str, Any] = {}
    for key, value in entry.items():
        if type(value) is dict:
            record |= {f"{key}.{inner}": cell for inner, cell in _record(value).items()}
        else:
            record[str(key)] = value
    return record


def _fields(name: str, column: pa.Array) -> list[tuple[str, pa.Array]]:
    if not pa.types.is_struct(column.type):
        return [(name, column)]
    fields = zip(column.type.names, column.flatten(), strict=True)
    return [pair for key, values in fields for pair in _fields(f"{name}.{key}", values)]


def _lengths(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)
