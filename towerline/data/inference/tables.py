"""The id and the features of a user or item table."""

import pandas as pd

from towerline.data.header import match_columns
from towerline.data.inference.columns import Choice, feature
from towerline.data.source import Source
from towerline.errors import TowerlineError


def from_table(
    table: pd.DataFrame, source: Source, side: str, ids: pd.Series
) -> tuple[str, list[Choice]]:
    """The table's id column, and a choice for each of its other columns."""
    key = _key_of(table, source, ids)
    others = [name for name in table.columns if name not in (key, ids.name)]
    return key, [feature(table[name], side, f"in the {side} table") for name in others]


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
