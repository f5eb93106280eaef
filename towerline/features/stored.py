"""The folder of a fitted FeatureExtractor. Opening it does not import scikit-learn."""

import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import pandas as pd
import pyarrow as pa

from towerline.config.model import FeatureSettings
from towerline.features.rows import FeatureRows
from towerline.formats import read_record, write_record
from towerline.schema import Schema

if TYPE_CHECKING:
    from towerline.features.table_encoder import TableEncoder

FORMAT = 1


class StoredFeatures:
    def __init__(self, folder: Path) -> None:
        record = read_record(folder / "features.json", FORMAT)
        self.schema = Schema(**record["schema"])
        self.settings = FeatureSettings(**record["settings"])
        self.users, self.items = (FeatureRows.load(folder / table) for table in ("user", "item"))
        self._folder, self._states = folder, record["encoders"]

    @cached_property
    def user_ids(self) -> pd.Index:
        return self._ids("user")

    @cached_property
    def item_ids(self) -> pd.Index:
        return self._ids("item")

    @cached_property
    def encoders(self) -> dict[str, TableEncoder]:
        from towerline.features.table_encoder import TableEncoder

        return {
            table: TableEncoder(columns, self.settings).restore(self._states[table])
            for table, columns in feature_columns(self.schema).items()
        }

    def encode(self, side: Literal["user", "item"], rows: pa.Table) -> FeatureRows:
        return self.encoders[side].transform(rows.to_pandas())

    def followed_by(self, side: Literal["user", "item"], added: pa.Table) -> FeatureRows:
        """The features of the fitted users or items, and then of those added since."""
        fitted = self.users if side == "user" else self.items
        return FeatureRows.concat([fitted, self.encode(side, added)]) if len(added) else fitted

    def _ids(self, table: str) -> pd.Index:
        return pd.Index(pd.read_parquet(self._folder / table / "ids.parquet")["id"]).rename(None)


def feature_columns(schema: Schema) -> dict[str, Mapping[str, str]]:
    return {"user": schema.user_features, "item": schema.item_features, "context": schema.context}


def save_features(
    folder: Path,
    schema: Schema,
    settings: FeatureSettings,
    encoders: Mapping[str, TableEncoder],
    tables: Mapping[str, tuple[pd.Index, FeatureRows]],
) -> None:
    """`tables` has the ids and the encoded features of `user` and of `item`."""
    for table, (ids, features) in tables.items():
        features.save(folder / table)
        pd.DataFrame({"id": ids}).to_parquet(folder / table / "ids.parquet", compression="zstd")
    record = {
        "schema": json.loads(schema.model_dump_json(exclude_defaults=True)),
        "settings": settings.model_dump(),
        "encoders": {table: encoder.state() for table, encoder in encoders.items()},
    }
    write_record(folder / "features.json", FORMAT, record)
