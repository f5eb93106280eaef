"""The scikit-learn transformer that turns an event log into codes, features and histories."""

import json
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OrdinalEncoder
from sklearn.utils.validation import check_is_fitted

from towerline.config.model import FeatureSettings
from towerline.data import ITEM, USER, EventLog
from towerline.errors import TowerlineError
from towerline.features.dataset import TfDatasetGenerator
from towerline.features.encoders import FeatureEncoder
from towerline.features.histories import Histories
from towerline.features.rows import FeatureRows
from towerline.formats import read_record, write_record
from towerline.schema import Schema

FORMAT = 1
# Contexts come one to an event, so their vocabularies are fitted on an even sample.
CONTEXT_SAMPLE = 500_000
DEFAULTS = FeatureSettings()


class TableStep(TransformerMixin, BaseEstimator):
    """Runs `transformer` on one of several named tables, and adds its result as `output`."""

    def __init__(self, table: str, output: str, transformer: Any) -> None:
        self.table = table
        self.output = output
        self.transformer = transformer

    def fit(self, tables: dict[str, Any], y: None = None) -> Self:
        self.transformer.fit(tables[self.table])
        return self

    def transform(self, tables: dict[str, Any]) -> dict[str, Any]:
        return {**tables, self.output: self.transformer.transform(tables[self.table])}

    def __sklearn_is_fitted__(self) -> bool:
        return any(name.endswith("_") for name in vars(self.transformer))


class FeatureExtractor(TfDatasetGenerator, TransformerMixin, BaseEstimator):
    """Learns vocabularies and statistics from an `EventLog`, as its schema describes it.

    A code is a position in `user_ids_` or `item_ids_`; -1 stands for an unknown id.
    """

    def __init__(self, schema: Schema, settings: FeatureSettings = DEFAULTS) -> None:
        self.schema = schema
        self.settings = settings

    def fit(self, log: EventLog, y: None = None) -> Self:
        if not isinstance(log, EventLog):
            raise TowerlineError(
                f"FeatureExtractor.fit takes a log, not a {type(log).__name__}: call "
                "towerline.ingest(schema, events) first"
            )
        self.encoders_ = self._new_encoders()
        tables = {"user": log.users(), "item": log.items(), "context": self._some_contexts(log)}
        self.user_ids_, self.item_ids_ = _index(log.user_ids), _index(log.item_ids)
        self.__dict__.pop("_ppl", None)
        for table, encoder in self.encoders_.items():
            encoder.fit(tables[table])
        self.user_features_ = self.encode_user_features(tables["user"])
        self.item_features_ = self.encode_item_features(tables["item"])
        return self

    def transform(self, log: EventLog, slices: Sequence[int] | None = None) -> Histories:
        """Row r holds the events of user code r. Events with an unknown id are left out."""
        check_is_fitted(self)
        return Histories.from_log(log, self.user_ids_, self.item_ids_, slices)

    def transform_contexts(self, log: EventLog, slices: Sequence[int] | None = None) -> FeatureRows:
        """The context of each event that `transform` keeps, in the same order."""
        known_user = self.user_codes(log.user_ids) >= 0
        known_item = self.item_codes(log.item_ids) >= 0
        columns = list(self.schema.context)

        def parts() -> Iterable[FeatureRows]:
            for batch in log.batches([USER, ITEM, *columns], slices):
                known = known_user[batch[USER].indices] & known_item[batch[ITEM].indices]
                yield self.encode_context(batch.select(columns).filter(known).to_pandas())

        return FeatureRows.spooled(parts(), self.encoders_["context"].vector_width())

    def user_codes(self, ids: Iterable[str]) -> np.ndarray:
        return _codes(self.user_ids_, ids)

    def item_codes(self, ids: Iterable[str]) -> np.ndarray:
        return _codes(self.item_ids_, ids)

    def encode_user_features(self, table: pd.DataFrame) -> FeatureRows:
        return self.encoders_["user"].transform(table)

    def encode_item_features(self, table: pd.DataFrame) -> FeatureRows:
        return self.encoders_["item"].transform(table)

    def encode_context(self, table: pd.DataFrame) -> FeatureRows:
        return self.encoders_["context"].transform(table)

    def save(self, folder: Path | str) -> None:
        check_is_fitted(self)
        folder = Path(folder)
        for table in ("user", "item"):
            getattr(self, f"{table}_features_").save(folder / table)
            pd.DataFrame({"id": getattr(self, f"{table}_ids_")}).to_parquet(
                folder / table / "ids.parquet"
            )
        record = {
            "schema": json.loads(self.schema.model_dump_json(exclude_defaults=True)),
            "settings": self.settings.model_dump(),
            "encoders": {table: encoder.state() for table, encoder in self.encoders_.items()},
        }
        write_record(folder / "features.json", FORMAT, record)

    @classmethod
    def load(cls, folder: Path | str) -> Self:
        folder = Path(folder)
        record = read_record(folder / "features.json", FORMAT)
        self = cls(Schema(**record["schema"]), FeatureSettings(**record["settings"]))
        self.encoders_ = self._new_encoders()
        for table, encoder in self.encoders_.items():
            encoder.restore(record["encoders"][table])
        for table in ("user", "item"):
            ids = pd.read_parquet(folder / table / "ids.parquet")["id"]
            setattr(self, f"{table}_ids_", _index(ids))
            setattr(self, f"{table}_features_", FeatureRows.load(folder / table))
        return self

    @cached_property
    def _ppl(self) -> Pipeline:
        """The fitted steps, put together on demand: OrdinalEncoder takes seconds a million ids."""
        steps = [_id_step("user", USER, self.user_ids_), _id_step("item", ITEM, self.item_ids_)]
        steps += [
            TableStep(table, f"{table}_features", encoder)
            for table, encoder in self.encoders_.items()
        ]
        return Pipeline([(step.output, step) for step in steps])

    def _new_encoders(self) -> dict[str, FeatureEncoder]:
        return {
            "user": FeatureEncoder(self.schema.user_features, self.settings),
            "item": FeatureEncoder(self.schema.item_features, self.settings),
            "context": FeatureEncoder(self.schema.context, self.settings),
        }

    def _some_contexts(self, log: EventLog) -> pd.DataFrame:
        if not self.schema.context:
            return pd.DataFrame()
        stride = -(-log.count() // CONTEXT_SAMPLE)
        # The stride runs across batches, so that the sample does not depend on where they end.
        parts, passed = [], 0
        for batch in log.batches(list(self.schema.context)):
            parts.append(batch.take(np.arange(-passed % stride, len(batch), stride)).to_pandas())
            passed += len(batch)
        return pd.concat(parts, ignore_index=True)


def _id_step(table: str, column: str, ids: pd.Index) -> TableStep:
    encoder = OrdinalEncoder(
        categories=[ids.to_numpy(object)],
        dtype=np.int32,
        handle_unknown="use_encoded_value",
        unknown_value=-1,
    )
    step = TableStep(table, f"{table}_id", ColumnTransformer([("id", encoder, [column])]))
    return step.fit({table: ids[:1].to_frame(name=column)})


def _index(ids: Iterable[str]) -> pd.Index:
    return pd.Index(ids, dtype=str).rename(None)


def _codes(known: pd.Index, ids: Iterable[str]) -> np.ndarray:
    return known.get_indexer(pd.Index(ids, dtype=str)).astype(np.int32)
