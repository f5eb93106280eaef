"""The items of a served model: their ids, their columns, and which of them lists may hold."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from towerline import ragged
from towerline.data.columns import COLUMN_TYPES, ID
from towerline.index.item_sets import ItemSets
from towerline.retrieval.ids import codes_of, id_index
from towerline.schema import ITEM, NEW, Schema

_LARGE_TEXT = {pa.string(): pa.large_string(), pa.list_(pa.string()): pa.list_(pa.large_string())}


@dataclass(frozen=True)
class Catalogue:
    """Codes are the trained model's, followed by those of items that were added later."""

    columns: pa.Table
    """The id, the attributes, and every feature column but vectors."""
    listable: np.ndarray
    """bool[items]. The others are only learnt from."""
    added: pa.Table
    """All feature columns of the added items, which the towers know by those alone."""
    types: Mapping[str, str]
    """The schema's `rule_columns`."""
    new: np.ndarray
    """bool[items]: those that nobody has had, returned or disliked."""

    @cached_property
    def ids(self) -> pd.Index:
        return id_index(self.columns[ITEM])

    @cached_property
    def mask(self) -> np.ndarray | None:
        """`listable`, or None where every item is."""
        return None if self.listable.all() else self.listable

    def among(self, codes: np.ndarray) -> np.ndarray:
        """bool[items]. The code -1 is passed over."""
        mask = np.zeros(len(self.ids) + 1, bool)
        mask[codes] = True
        return mask[:-1]

    def column(self, name: str) -> pa.Array:
        """One of `types`, but no vector."""
        return self._arrays[ITEM if self.types[name] == "id" else name]

    def cells(self, names: Iterable[str], items: np.ndarray) -> dict[str, pa.Array]:
        return {name: self.column(name).take(items) for name in names}

    @cached_property
    def _arrays(self) -> dict[str, pa.Array]:
        own = {name: self.columns[name].combine_chunks() for name in self.columns.column_names}
        return {NEW: pa.array(self.new.astype(float))} | own

    def updated(self, changes: Iterable[pa.Table]) -> Self:
        """Each table has ids, and new cells for their columns. Unknown ids are passed over."""
        columns = self.columns
        for table in changes:
            codes, rows = codes_of(self.ids, id_index(table[ITEM])), np.arange(len(columns) + 1)
            rows[codes] = len(columns) + np.arange(len(table))
            for name in table.drop_columns(ITEM).column_names:
                both = pa.chunked_array([*columns[name].chunks, *table[name].chunks])
                place = columns.column_names.index(name)
                columns = columns.set_column(place, name, both.take(rows[:-1]))
        return replace(self, columns=columns)

    def save(self, folder: Path) -> None:
        ragged.save_arrays(folder, {"in_catalogue": self.listable})
        pq.write_table(self.columns, folder / "columns.parquet", compression="zstd")
        pq.write_table(self.added, folder / "added.parquet")

    @classmethod
    def load(
        cls, folder: Path, all_listable: bool, types: Mapping[str, str], new: np.ndarray
    ) -> Self:
        columns = read_table(folder / "columns.parquet")
        if all_listable:
            listable = np.ones(len(columns), bool)
        else:
            [listable] = ragged.map_arrays(folder, ["in_catalogue"])
        return cls(columns, listable, read_table(folder / "added.parquet"), types, new)


def new_items(unsold: np.ndarray, dislikes: ItemSets) -> np.ndarray:
    return unsold & (np.bincount(dislikes.items, minlength=len(unsold)) == 0)


def item_table(items: pd.DataFrame, schema: Schema) -> pa.Table:
    """The ids, and those of a typed frame's columns that a catalogue keeps."""
    kept = {name: kind for name, kind in schema.item_columns.items() if kind != "vector"}
    return as_table(items, ITEM, {name: kind for name, kind in kept.items() if name in items})


def as_table(frame: pd.DataFrame, key: str, columns: Mapping[str, str]) -> pa.Table:
    """A typed frame in Arrow, with the same types even where a column is empty."""
    types = {key: ID.arrow_type} | {name: COLUMN_TYPES[t].arrow_type for name, t in columns.items()}
    return pa.table(
        {
            name: pa.array(frame[name], _LARGE_TEXT.get(kind, kind), from_pandas=True)
            for name, kind in types.items()
        }
    )


def read_table(file: Path) -> pa.Table:
    """`pq.read_table` would import Arrow's dataset layer, which takes longer than the reading."""
    with pq.ParquetFile(file) as opened:
        return opened.read()
