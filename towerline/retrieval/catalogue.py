"""The items of a served model: their ids, their columns, and which of them lists may hold."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from towerline import ragged
from towerline.data.columns import COLUMN_TYPES, ID
from towerline.retrieval.ids import id_index
from towerline.schema import ITEM

_LARGE_TEXT = {pa.string(): pa.large_string(), pa.list_(pa.string()): pa.list_(pa.large_string())}


@dataclass(frozen=True)
class Catalogue:
    """Codes are the trained model's, followed by those of items that were added later."""

    columns: pa.Table
    """The id, and every feature column but vectors: what conditions can test."""
    listable: np.ndarray
    """bool[items]. The others are only learnt from."""
    added: pa.Table
    """All feature columns of the added items, which the towers know by those alone."""

    @cached_property
    def ids(self) -> pd.Index:
        return id_index(self.columns[ITEM])

    @cached_property
    def mask(self) -> np.ndarray | None:
        """`listable`, or None where every item is."""
        return None if self.listable.all() else self.listable

    def save(self, folder: Path) -> None:
        ragged.save_arrays(folder, {"in_catalogue": self.listable})
        pq.write_table(self.columns, folder / "columns.parquet")
        pq.write_table(self.added, folder / "added.parquet")

    @classmethod
    def load(cls, folder: Path, all_listable: bool) -> Self:
        columns = read_table(folder / "columns.parquet")
        if all_listable:
            listable = np.ones(len(columns), bool)
        else:
            [listable] = ragged.map_arrays(folder, ["in_catalogue"])
        return cls(columns, listable, read_table(folder / "added.parquet"))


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
