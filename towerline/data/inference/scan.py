"""A full scan of a few columns, to find rare values that the sample of first rows misses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from towerline.data.columns import CATEGORY
from towerline.data.columns.ids import NULL_MARKERS
from towerline.data.sources import Source
from towerline.data.sources.nested import explode_items
from towerline.names import match_columns

_ROWS, _VALUES = 100_000, 10_000


@dataclass(frozen=True)
class ColumnScan:
    rows: pd.DataFrame
    """A uniform sample of the whole input, as text."""
    distinct: dict[str, list[str]]
    """Each column's distinct values: the first 10,000 in sort order, so negative numbers stay."""

    def values(self, name: str) -> list[str]:
        return [value for value in self.distinct[name] if value not in NULL_MARKERS]


def scan_columns(source: Source, columns: Sequence[str], item_list: str | None) -> ColumnScan:
    """`item_list` is the column that lists each row's items, if one does."""
    random = np.random.default_rng(0)
    kept = pa.table(dict.fromkeys(columns, pa.array([], pa.string())))
    priorities = np.empty(0)
    distinct = {name: pa.array([], pa.string()) for name in columns}
    for chunk in source.chunks({}) if columns else ():
        if item_list:
            chunk = explode_items(chunk, item_list, columns, ())
        found = match_columns(chunk.table.column_names, columns)
        empty = pa.nulls(len(chunk.table), pa.string())
        table = pa.table(
            {
                name: CATEGORY.stage(chunk.table[found[name]], name) if name in found else empty
                for name in columns
            }
        )
        for name in columns:
            values = pc.unique(pa.chunked_array([distinct[name], *table[name].chunks])).drop_null()
            distinct[name] = values.sort()[:_VALUES]
        # Reservoir sampling: keep the rows with the lowest random priorities.
        priorities = np.concatenate([priorities, random.random(len(table))])
        lowest = (
            np.argpartition(priorities, _ROWS)[:_ROWS]
            if len(priorities) > _ROWS
            else np.arange(len(priorities))
        )
        kept, priorities = pa.concat_tables([kept, table]).take(lowest), priorities[lowest]
    return ColumnScan(
        kept.to_pandas(), {name: values.to_pylist() for name, values in distinct.items()}
    )
