"""Detecting a column with lists of items, and exploding it as ingest does."""

import numpy as np
import pandas as pd
import pyarrow as pa

from towerline.data.columns.ids import NULL_MARKERS
from towerline.data.inference.ids import item_candidates
from towerline.data.sources import Chunk
from towerline.data.sources.header import parent_column
from towerline.data.sources.nested import explode_items
from towerline.names import match_columns

_TRIAL_ROWS, _MOST_EVENTS = 1_000, 200_000


def item_list(rows: pd.DataFrame, stated: str | None, items: pd.DataFrame) -> str | None:
    """The column of lists that holds the item, as its entries or as a field of them."""
    columns = list(rows.columns)
    lists = [name for name in columns if rows[name].astype("str").str.match(r"\[.*\]$").any()]
    if stated:
        position = match_columns(columns, [stated]).get(stated, parent_column(columns, stated))
        return next((name for name in lists if columns.index(name) == position), None)
    trial = rows.iloc[:: len(rows) // _TRIAL_ROWS + 1]
    for name in lists:
        events = _exploded(trial, name)
        found, _ = item_candidates(events, list(events.columns), items, None)
        if found and all(column == name or column not in columns for column in found):
            return name
    return None


def as_events(rows: pd.DataFrame, name: str) -> pd.DataFrame:
    """Explode the lists in `name`, subsampling rows to keep the result small."""
    trial = rows.iloc[:: len(rows) // _TRIAL_ROWS + 1]
    expected = len(_exploded(trial, name)) * len(rows) // len(trial)
    return _exploded(rows.iloc[:: expected // _MOST_EVENTS + 1], name)


def _exploded(rows: pd.DataFrame, name: str) -> pd.DataFrame:
    table = pa.table({n: pa.array(rows[n], pa.string(), from_pandas=True) for n in rows.columns})
    chunk = Chunk(table, np.zeros(len(table), np.int32), False)
    events = explode_items(chunk, name, table.column_names, ()).table.to_pandas()
    events = events.loc[:, ~events.columns.duplicated()]
    return events.mask(events.isin(["", *NULL_MARKERS]))
