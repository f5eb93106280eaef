"""The scikit-learn transformer that turns an event log into codes, features and histories."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from towerline.config.model import FeatureSettings
from towerline.data import ITEM, USER, EventLog
from towerline.errors import TowerlineError
from towerline.features.batching.dataset import TfDatasetGenerator
from towerline.features.histories import Histories
from towerline.features.pipeline_steps import TableStep, id_transformer
from towerline.features.rows import FeatureRows
from towerline.features.stored import StoredFeatures, feature_columns, save_features
from towerline.features.table_encoder import TableEncoder
from towerline.schema import Schema

ID_COLUMNS = {"user": USER, "item": ITEM}
# Contexts come one to an event, so their vocabularies are fitted on an even sample.
CONTEXT_SAMPLE = 500_000
DEFAULTS = FeatureSettings()


class FeatureExtractor(TfDatasetGenerator, TransformerMixin, BaseEstimator):
    """Learns vocabularies and statistics from an `EventLog`, as its schema describes it.

    All encoding is done by the steps of the Pipeline in `_ppl`. A code is a position in
    `user_ids_` or `item_ids_`; -1 stands for an unknown id.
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
        columns = feature_columns(self.schema).items()
        self._ppl = _pipeline({table: TableEncoder(of, self.settings) for table, of in columns})
        tables = {"user": log.users(), "item": log.items(), "context": self._some_contexts(log)}
        encoded = self._ppl.fit_transform(tables)
        self.user_features_ = encoded["user_features"]
        self.item_features_ = encoded["item_features"]
        return self

    def transform(self, log: EventLog, slices: Sequence[int] | None = None) -> Histories:
        """Row r holds the events of user code r. Events with an unknown id are left out."""
        check_is_fitted(self)
        users, items = self.user_codes(log.user_ids), self.item_codes(log.item_ids)
        return Histories.from_codes(log, users, items, len(self.user_ids_), slices)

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
        return self._encode("user_id", _id_table("user", ids)).ravel()

    def item_codes(self, ids: Iterable[str]) -> np.ndarray:
        return self._encode("item_id", _id_table("item", ids)).ravel()

    def encode_user_features(self, table: pd.DataFrame) -> FeatureRows:
        return self._encode("user_features", table)

    def encode_item_features(self, table: pd.DataFrame) -> FeatureRows:
        return self._encode("item_features", table)

    def encode_context(self, table: pd.DataFrame) -> FeatureRows:
        return self._encode("context_features", table)

    @property
    def user_ids_(self) -> pd.Index:
        return self._ppl["user_id"].transformer.named_transformers_["id"].categories_[0]

    @property
    def item_ids_(self) -> pd.Index:
        return self._ppl["item_id"].transformer.named_transformers_["id"].categories_[0]

    @property
    def encoders_(self) -> dict[str, TableEncoder]:
        tables = feature_columns(self.schema)
        return {table: self._ppl[f"{table}_features"].transformer for table in tables}

    def save(self, folder: Path | str) -> None:
        check_is_fitted(self)
        tables = {
            "user": (self.user_ids_, self.user_features_),
            "item": (self.item_ids_, self.item_features_),
        }
        save_features(Path(folder), self.schema, self.settings, self.encoders_, tables)

    @classmethod
    def load(cls, folder: Path | str) -> Self:
        stored = StoredFeatures(Path(folder))
        self = cls(stored.schema, stored.settings)
        self._ppl = _pipeline(stored.encoders)
        for table, ids in {"user": stored.user_ids, "item": stored.item_ids}.items():
            self._ppl[f"{table}_id"].transformer.fit(_id_table(table, ids))
        self.user_features_, self.item_features_ = stored.users, stored.items
        return self

    def _encode(self, step: str, table: pd.DataFrame) -> Any:
        check_is_fitted(self)
        return self._ppl[step].transformer.transform(table)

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


def _pipeline(encoders: Mapping[str, TableEncoder]) -> Pipeline:
    steps = [TableStep(t, f"{t}_id", id_transformer(column)) for t, column in ID_COLUMNS.items()]
    steps += [TableStep(table, f"{table}_features", each) for table, each in encoders.items()]
    return Pipeline([(step.output, step) for step in steps])


def _id_table(table: str, ids: Iterable[str]) -> pd.DataFrame:
    return pd.DataFrame({ID_COLUMNS[table]: pd.Index(ids, dtype=str)})
