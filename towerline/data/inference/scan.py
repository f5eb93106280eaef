"""A look at every row of a few columns, for what the first rows of a file do not show."""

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
class Survey:
    rows: pd.DataFrame
    """Rows drawn evenly from the whole input, as text."""
    written: dict[str, list[str]]
    """Each column's distinct values, however rare. Past a limit, those that sort first, which
    negative numbers do."""

    def values(self, name: str) -> list[str]:
        return [value for value in self.written[name] if value not in NULL_MARKERS]


def survey(source: Source, columns: Sequence[str], item_list: str | None) -> Survey:
    """`item_list` is the column that lists each row's items, if one does."""
    random = np.random.default_rng(0)
    kept = pa.table(dict.fromkeys(columns, pa.array([], pa.string())))
    lots = np.empty(0)
    written = {name: pa.array([], pa.string()) for name in columns}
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
            values = pc.unique(pa.chunked_array([written[name], *table[name].chunks])).drop_null()
            written[name] = values.sort()[:_VALUES]
        # Each row draws a lot, and the lowest lots stay.
        lots = np.concatenate([lots, random.random(len(table))])
        lowest = np.argpartition(lots, _ROWS)[:_ROWS] if len(lots) > _ROWS else np.arange(len(lots))
        kept, lots = pa.concat_tables([kept, table]).take(lowest), lots[lowest]
    return Survey(kept.to_pandas(), {name: values.to_pylist() for name, values in written.items()})
