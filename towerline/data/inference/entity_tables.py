"""Inferring the id column and the features of a user or item table."""

from dataclasses import replace

import pandas as pd
import pyarrow as pa

from towerline.data.columns import CATEGORIES, CATEGORY
from towerline.data.inference.features import ColumnChoice, feature, left_out
from towerline.data.sources import Source
from towerline.data.sources.key_values import KEY, SINCE, VALUE, key_value_columns
from towerline.errors import TowerlineError
from towerline.names import match_columns

# From this many rows per id on, a table is in long format and does not just have duplicates.
_ROWS_PER_ID = 1.5
_MOST_PROPERTIES, _LEAST_COVERAGE = 20, 0.05


def from_table(
    table: pd.DataFrame, source: Source, side: str, ids: pd.Series
) -> tuple[str, list[ColumnChoice]]:
    """The table's id column, and a choice for each of its other columns."""
    key = _key_of(table, source, ids)
    others = [name for name in table.columns if name not in (key, ids.name)]
    if properties := _properties(table, key, side):
        return key, [choice for choice in properties if choice.column not in table.columns]
    is_long = table[key].count() >= _ROWS_PER_ID * table[key].nunique()
    return key, [
        left_out(name, f"the table gives each {side} several; gather them in one row, as a|b")
        if is_long and _values_per_id(table, key, name) >= _ROWS_PER_ID
        else feature(table.drop_duplicates([key, name])[name], side, f"in the {side} table")
        for name in others
    ]


def _values_per_id(table: pd.DataFrame, key: str, name: str) -> float:
    return table.dropna(subset=name).groupby(key)[name].nunique().mean()


def _properties(table: pd.DataFrame, key: str, side: str) -> list[ColumnChoice]:
    """A choice for each property of a key/value table."""
    columns = key_value_columns(pa.Table.from_pandas(table, preserve_index=False))
    if not columns:
        return []
    rows = (
        pa.table(columns)
        .to_pandas()
        .assign(entity=table[key].to_numpy())
        .dropna(subset=[KEY, VALUE])
    )
    pairs, ids = rows.drop_duplicates(["entity", KEY]), rows["entity"].nunique()
    if len(pairs) < _ROWS_PER_ID * ids or 2 * pairs[KEY].nunique() > len(pairs):
        return []
    counts = pairs[KEY].value_counts().sort_index().sort_values(ascending=False, kind="stable")
    common = counts.index[counts >= _LEAST_COVERAGE * ids][:_MOST_PROPERTIES]
    choices = []
    for name in common:
        own = rows[rows[KEY] == name]
        # Values with the same id and time form a list. Later values replace earlier ones.
        moment = ["entity", SINCE] if SINCE in columns else ["entity"]
        values = own.drop_duplicates([*moment, VALUE])
        choice = feature(values[VALUE].rename(name), side, f"a property in the {side} table")
        if choice.column_type is CATEGORY and values.duplicated(moment).mean() > 0.1:
            choice = replace(choice, column_type=CATEGORIES)
        choices.append(choice)
    if rare := len(counts) - len(common):
        choices.append(left_out(f"{rare:,} more properties", f"fewer {side}s have them"))
    return choices


def _key_of(table: pd.DataFrame, source: Source, ids: pd.Series) -> str:
    columns = list(table.columns)
    for position in match_columns(columns, [source.layout.id_column or str(ids.name)]).values():
        return columns[position]
    known = set(ids.dropna().str.removesuffix(".0"))
    shared = {name: len(known.intersection(table[name].dropna())) for name in columns}
    best = [name for name in columns if shared[name] > max(shared.values()) / 2]
    if len(best) != 1:
        raise TowerlineError(
            f"{source.name}: cannot tell which column holds the ids of '{ids.name}'; the "
            f"candidates are {', '.join(map(repr, best or columns))}. Name it with "
            f"--layout {source.role}.id_column=NAME"
        )
    return best[0]
