"""The newest known value of items' columns, kept beside the versions so that it outlives each.

Every cell has the time at which it was read. It replaces a version's own if it is newer than the
start of that version's run.
"""

import io
import secrets
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from towerline.errors import TowerlineError
from towerline.registry.documents import CorruptionError
from towerline.schema import ITEM
from towerline.storage.base import Storage

FORMAT = 1
_CELLS, _STAMP = "items/updates.parquet", "items/stamp"
_VALUE, _TIME = "value:", "time:"
_NEVER = -1


class ItemUpdates:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def stamp(self) -> bytes | None:
        """Changes with each update, and is cheap to poll."""
        stored = self._storage.read(_STAMP)
        return stored and stored.content

    def record(self, items: pa.Table, read_at: datetime) -> None:
        """Store a table of ids and columns. Cells that were read later stay as they are."""
        while True:
            cells, tag = self._read()
            merged = _merged(cells, items, _microseconds(read_at))
            pq.write_table(
                merged.replace_schema_metadata({"format": str(FORMAT)}), to := io.BytesIO()
            )
            if self._storage.compare_and_swap(_CELLS, to.getvalue(), tag):
                break
        self._storage.write(_STAMP, secrets.token_hex().encode())

    def since(self, moment: datetime) -> list[pa.Table]:
        """For each column, the ids and values of the cells that are newer."""
        cells, _ = self._read()
        tables = [
            pa.table({ITEM: cells[ITEM], name: cells[_VALUE + name]}).filter(
                pc.greater(cells[_TIME + name], _microseconds(moment))
            )
            for name in _names(cells)
        ]
        return [table for table in tables if len(table)]

    def _read(self) -> tuple[pa.Table, str | None]:
        if (stored := self._storage.read(_CELLS)) is None:
            return pa.table({ITEM: pa.array([], pa.large_string())}), None
        try:
            cells = pq.ParquetFile(pa.BufferReader(stored.content)).read()
            written = int((cells.schema.metadata or {})[b"format"])
        except (pa.ArrowException, OSError, KeyError) as error:
            raise CorruptionError(
                f"{self._storage.uri(_CELLS)}: is damaged; delete it, and run `towerline models "
                "update-items` with all items"
            ) from error
        if written > FORMAT:
            raise TowerlineError(
                f"{self._storage.uri(_CELLS)}: has format {written}, and this Towerline reads up "
                f"to {FORMAT}; upgrade Towerline"
            )
        return cells, stored.tag


def _merged(cells: pa.Table, items: pa.Table, time: int) -> pa.Table:
    ids = pc.unique(pa.chunked_array([*cells[ITEM].chunks, *items[ITEM].chunks], pa.large_string()))
    old_rows, new_rows = (pc.index_in(ids, table[ITEM]) for table in (cells, items))
    merged: dict[str, Any] = {ITEM: ids}
    for name in _names(cells):
        merged[_VALUE + name] = cells[_VALUE + name].take(old_rows)
        merged[_TIME + name] = cells[_TIME + name].take(old_rows).fill_null(_NEVER)
    for name in items.drop_columns(ITEM).column_names:
        new = items[name].take(new_rows)
        old, times = merged.get(_VALUE + name), merged.get(_TIME + name, _NEVER)
        if old is None or old.type != new.type:  # The schema has given it another type.
            old, times = new, _NEVER
        newer = np.asarray(new_rows.is_valid()) & (np.asarray(times) <= time)
        both = pa.chunked_array([*old.chunks, *new.chunks], new.type)
        merged[_VALUE + name] = both.take(np.arange(len(ids)) + newer * len(ids))
        merged[_TIME + name] = np.where(newer, time, times)
    return pa.table(merged)


def _names(cells: pa.Table) -> list[str]:
    return [name.removeprefix(_VALUE) for name in cells.column_names if name.startswith(_VALUE)]


def _microseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1e6)
