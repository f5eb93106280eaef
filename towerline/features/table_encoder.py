"""The encoder of all feature columns of the users, the items or the contexts."""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from towerline.config.model import FeatureSettings
from towerline.data.columns import COLUMN_TYPES, VECTOR, columns_of
from towerline.data.columns.cells import cell_text
from towerline.errors import TowerlineError
from towerline.features.encoders import ENCODERS
from towerline.features.rows import FeatureRows

_CACHED_CELLS, _LONGEST_CACHED_CELL = 4_096, 200


class TableEncoder(TransformerMixin, BaseEstimator):
    """Gives `FeatureRows`, in which the columns' tokens share one range of codes."""

    def __init__(
        self, columns: Mapping[str, str] | None = None, settings: FeatureSettings | None = None
    ) -> None:
        self.columns = columns
        self.settings = settings

    def fit(self, X: pd.DataFrame, y: None = None) -> Self:
        self.encoders_ = {name: new.fit(X[name]) for name, new in self._new_encoders().items()}
        return self

    def transform(self, X: pd.DataFrame) -> FeatureRows:
        check_is_fitted(self)
        parts = [_encode(name, encoder, X[name]) for name, encoder in self.encoders_.items()]
        return _side_by_side(parts, len(X))

    def token_names(self) -> pd.Index:
        """What each token code stands for, so that a warm start can follow it."""
        vectors = columns_of(self.columns or {}, VECTOR)
        names = [
            f"{column!r}:{token}"
            for column, encoder in self.encoders_.items()
            if column not in vectors
            for token in encoder.get_feature_names_out()
        ]
        return pd.Index(names, dtype=str)

    def vector_width(self) -> int:
        vectors = columns_of(self.columns or {}, VECTOR)
        return sum(len(self.encoders_[name].mean_) for name in vectors)

    def state(self) -> dict[str, Any]:
        return {name: encoder.state() for name, encoder in self.encoders_.items()}

    def restore(self, state: dict[str, Any]) -> Self:
        self.encoders_ = {n: new.restore(state[n]) for n, new in self._new_encoders().items()}
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False  # It takes columns by name.
        return tags

    def _new_encoders(self) -> dict[str, Any]:
        columns = (self.columns or {}).items()
        return {name: ENCODERS[COLUMN_TYPES[kind]](self.settings) for name, kind in columns}


class RowEncoder:
    """Encodes a request's values as a fitted `TableEncoder` would encode their row."""

    def __init__(self, table: TableEncoder) -> None:
        self._columns = list(table.encoders_)
        self._encode_cell = partial(_encode_cell, table)
        # Requests repeat a few values, and encoding one takes longer than the tower does.
        self._cached = lru_cache(_CACHED_CELLS)(self._encode_cell)

    def encode(self, values: Mapping[str, Any]) -> FeatureRows:
        tokens, weights, vectors = [np.zeros(0, np.int32)], [np.zeros(0, "f")], [np.zeros(0, "f")]
        first_code = 0
        for name in self._columns:
            text = cell_text(values[name]) if name in values else None
            is_short = len(text or "") <= _LONGEST_CACHED_CELL
            part = (self._cached if is_short else self._encode_cell)(name, text)
            if isinstance(part, np.ndarray):
                vectors.append(part[0])
            else:
                tokens.append(part.indices + first_code)
                weights.append(part.data)
                first_code += part.shape[1]
        codes = np.concatenate(tokens)
        offsets = np.array([0, len(codes)])
        return FeatureRows(offsets, codes, np.concatenate(weights), np.concatenate(vectors)[None])


def _encode_cell(table: TableEncoder, name: str, text: str | None) -> Any:
    column = COLUMN_TYPES[(table.columns or {})[name]].read_cell(text, name)
    return _encode(name, table.encoders_[name], column)


def _encode(name: str, encoder: Any, column: Any) -> Any:
    try:
        return encoder.transform(column)
    except TowerlineError as error:
        raise TowerlineError(f"column '{name}' {error}") from None


def _side_by_side(parts: list[Any], rows: int) -> FeatureRows:
    no_bags = sparse.csr_matrix((rows, 0), dtype=np.float32)
    no_vectors = np.zeros((rows, 0), np.float32)
    bags = sparse.hstack([no_bags, *filter(sparse.issparse, parts)], format="csr")
    vectors = np.hstack([no_vectors, *(part for part in parts if not sparse.issparse(part))])
    offsets, tokens = bags.indptr.astype(np.int64), bags.indices.astype(np.int32)
    return FeatureRows(offsets, tokens, bags.data, vectors)
