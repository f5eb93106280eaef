"""Changes to a served model that need no training and alter no score: items' columns, and lists."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa

from towerline.config.lists import Lists, check_lists
from towerline.errors import TowerlineError
from towerline.retrieval.catalogue import item_table
from towerline.retrieval.ids import id_index, requested_codes
from towerline.retrieval.served import ServedModel
from towerline.schema import ITEM, Schema


def read_changes(schema: Schema, known: pd.Index, items: Path | str | pd.DataFrame) -> pa.Table:
    """The ids of an item table, and whichever of the catalogue's columns it has."""
    from towerline.data import read_items

    table = item_table(read_items(schema, items), schema)
    source = "the table" if isinstance(items, pd.DataFrame) else Path(items).name
    if table.num_columns == 1:
        names = [name for name, kind in schema.item_columns.items() if kind != "vector"]
        raise TowerlineError(
            f"{source}: has none of the schema's item columns and attributes "
            f"({', '.join(names) or 'there are none'})"
        )
    ids = id_index(table[ITEM])
    if (unknown := (codes := requested_codes(known, ids)) < 0).all():
        raise TowerlineError(
            f"{source}: has no item of this model; its first id is {ids[0][:80]!r}. "
            "`towerline models add-items` adds new ones"
        )
    return table.set_column(0, ITEM, pa.array(ids.where(unknown, known[codes]), pa.large_string()))


def with_changes(served: ServedModel, tables: Iterable[pa.Table]) -> ServedModel:
    """Changes that were made under another schema apply where they fit this one."""
    own = {field.name: field.type for field in served.catalogue.columns.schema}
    fitting = [
        table.select([field.name for field in table.schema if own.get(field.name) == field.type])
        for table in tables
    ]
    return replace(served, catalogue=served.catalogue.updated(fitting)) if fitting else served


def with_lists(served: ServedModel, lists: Lists) -> ServedModel:
    check_lists(lists, served.catalogue.types)
    return replace(served, manifest=served.manifest.model_copy(update={"lists": lists}))


def with_rules_of(served: ServedModel, other: ServedModel) -> ServedModel:
    theirs, ours = other.catalogue, served.catalogue
    rows = theirs.ids.get_indexer(ours.ids)
    columns = theirs.columns.take(pa.array(rows, mask=rows < 0))
    columns = columns.set_column(0, ITEM, ours.columns[ITEM])
    catalogue = replace(ours, columns=columns, types=theirs.types)
    return with_lists(replace(served, catalogue=catalogue), other.manifest.lists)
