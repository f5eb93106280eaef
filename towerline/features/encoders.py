"""One scikit-learn transformer per column type, and the one that runs them over a table."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin

from towerline.config.model import FeatureSettings
from towerline.data.columns.scalars import TRUTH_VALUES
from towerline.errors import TowerlineError
from towerline.features.rows import FeatureRows

# Long text is cut before it is split, so that its length costs nothing.
CHARACTERS_PER_TOKEN = 32


class TokenEncoder(TransformerMixin, BaseEstimator):
    """A category, a list of them or a text, as a bag of unit length.

    Missing values, and tokens too rare to learn anything from, add nothing to the bag.
    """

    def __init__(self, kind: str, settings: FeatureSettings) -> None:
        self.kind = kind
        self.settings = settings

    def fit(self, column: pd.Series, y: None = None) -> Self:
        counts = pc.value_counts(self._split(column)[1])
        common = (
            pa.table({"token": counts.field("values"), "count": counts.field("counts")})
            .filter((pc.field("count") >= self.settings.min_count) & (pc.field("token") != ""))
            .sort_by([("count", "descending"), ("token", "ascending")])
        )
        return self.restore(common["token"][: self.settings.max_vocabulary].to_pylist())

    def transform(self, column: pd.Series) -> sparse.csr_matrix:
        rows, tokens = self._split(column)
        distinct = tokens.dictionary_encode()
        codes = self.names_.get_indexer(distinct.dictionary.to_pandas())[distinct.indices]
        known = codes >= 0
        bags = sparse.csr_matrix(
            (np.ones(known.sum(), np.float32), (rows[known], codes[known])),
            shape=(len(column), len(self.names_)),
        )
        sizes = np.diff(bags.indptr)
        bags.data = np.repeat(np.maximum(sizes, 1) ** -0.5, sizes).astype(np.float32)
        return bags

    def _split(self, column: pd.Series) -> tuple[np.ndarray, pa.Array]:
        """Every token of the column, and the row that each came from."""
        limit = self.settings.max_tokens
        kind = pa.list_(pa.large_string()) if self.kind == "categories" else pa.large_string()
        # pandas holds text in Arrow already; a column with no value at all has some other type.
        cells = column if column.dtype == "str" else column.to_numpy(object)
        values = pa.table([pa.array(cells, kind, from_pandas=True)], ["cell"])[
            "cell"
        ].combine_chunks()
        if self.kind == "category":
            return np.flatnonzero(values.is_valid()), values.drop_null()
        if self.kind == "text":
            start = pc.utf8_slice_codeunits(values, 0, limit * CHARACTERS_PER_TOKEN)
            # Chinese and Japanese have no spaces, so each of their characters is a token.
            spaced = pc.replace_substring_regex(pc.utf8_lower(start), r"\p{Han}", r" \0 ")
            words = pc.replace_substring_regex(spaced, r"[^\p{L}\p{M}\p{N}]+", " ")
            values = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(words))
        values = pc.list_slice(values, 0, limit)
        rows, tokens = pc.list_parent_indices(values), pc.list_flatten(values)
        return rows.filter(tokens.is_valid()).to_numpy(), tokens.drop_null()

    def state(self) -> list[str]:
        return self.names_.tolist()

    def restore(self, state: list[str]) -> Self:
        # A model of format 1 may hold `True`, which files and requests now give as `true`.
        for word in set(TRUTH_VALUES).difference(state):
            if spelled := next((token for token in state if token.lower() == word), None):
                state = [word if token == spelled else token for token in state]
        self.names_ = pd.Index(state, dtype=str)
        return self


class NumberEncoder(TransformerMixin, BaseEstimator):
    """A number, as a blend of the two quantiles around it: no outlier can swamp a tower.

    Values past the fitted range count as its ends. Missing and infinite values add nothing.
    """

    def __init__(self, settings: FeatureSettings) -> None:
        self.settings = settings

    def fit(self, column: pd.Series, y: None = None) -> Self:
        values = column.to_numpy(np.float64, na_value=np.nan)
        values = values[np.isfinite(values)]
        shares = np.linspace(0, 1, self.settings.quantiles)
        knots = np.quantile(values, shares, method="nearest") if len(values) else values
        return self.restore(np.unique(knots).tolist())

    def transform(self, column: pd.Series) -> sparse.csr_matrix:
        values = column.to_numpy(np.float64, na_value=np.nan)
        shape = (len(values), len(self.knots_))
        if not self.knots_:
            return sparse.csr_matrix(shape, dtype=np.float32)
        rows = np.flatnonzero(np.isfinite(values))
        place = np.interp(values[rows], self.knots_, np.arange(len(self.knots_)))
        below, above = np.floor(place), np.ceil(place)
        weights = np.concatenate([1 - (place - below), place - below]).astype(np.float32)
        knots = np.concatenate([below, above]).astype(np.int32)
        return sparse.csr_matrix((weights, (np.tile(rows, 2), knots)), shape=shape)

    def state(self) -> list[float]:
        return self.knots_

    def restore(self, state: list[float]) -> Self:
        self.knots_ = state
        self.names_ = pd.Index([f"quantile {place}" for place in range(len(state))], dtype=str)
        return self


class VectorEncoder(TransformerMixin, BaseEstimator):
    """A pretrained embedding, centred and scaled to a typical length of 1. Missing is all zeros."""

    def fit(self, column: pd.Series, y: None = None) -> Self:
        present = column.dropna()
        if present.empty:
            return self.restore({"mean": [], "scale": 1.0})
        vectors = _stack(present, len(present.iloc[0]))
        scale = float(np.sqrt(vectors.var(axis=0, dtype=np.float64).sum()))
        return self.restore({"mean": vectors.mean(axis=0).tolist(), "scale": scale or 1.0})

    def transform(self, column: pd.Series) -> np.ndarray:
        encoded = np.zeros((len(column), len(self.mean_)), np.float32)
        present = column.notna().to_numpy()
        if encoded.size and present.any():
            encoded[present] = (_stack(column[present], len(self.mean_)) - self.mean_) / self.scale_
        return encoded

    def state(self) -> dict[str, Any]:
        return {"mean": self.mean_.tolist(), "scale": self.scale_}

    def restore(self, state: dict[str, Any]) -> Self:
        self.mean_, self.scale_ = np.array(state["mean"], np.float32), state["scale"]
        return self


def _stack(column: pd.Series, width: int) -> np.ndarray:
    if wrong := {len(vector) for vector in column} - {width}:
        raise TowerlineError(
            f"column '{column.name}' has vectors of {width} numbers, and one of {wrong.pop()}"
        )
    return np.nan_to_num(np.array(column.tolist(), np.float32), posinf=0, neginf=0)


class FeatureEncoder(TransformerMixin, BaseEstimator):
    """All feature columns of one table, as `FeatureRows` over one shared range of tokens."""

    def __init__(self, columns: Mapping[str, str], settings: FeatureSettings) -> None:
        self.columns = columns
        self.settings = settings

    def fit(self, table: pd.DataFrame, y: None = None) -> Self:
        self.encoders_ = {name: self._encoder(name).fit(table[name]) for name in self.columns}
        return self

    def transform(self, table: pd.DataFrame) -> FeatureRows:
        if not self.columns:
            return FeatureRows.blank(len(table), 0)
        parts = [encoder.transform(table[name]) for name, encoder in self.encoders_.items()]
        no_bags = sparse.csr_matrix((len(table), 0), dtype=np.float32)
        no_vectors = np.zeros((len(table), 0), np.float32)
        bags = sparse.hstack([no_bags, *filter(sparse.issparse, parts)], format="csr")
        vectors = np.hstack([no_vectors, *(part for part in parts if not sparse.issparse(part))])
        offsets, tokens = bags.indptr.astype(np.int64), bags.indices.astype(np.int32)
        return FeatureRows(offsets, tokens, bags.data, vectors)

    def token_names(self) -> pd.Index:
        """What each token code stands for, so that a warm start can follow it."""
        names = [
            f"{column!r}:" + encoder.names_
            for column, encoder in self.encoders_.items()
            if not isinstance(encoder, VectorEncoder)
        ]
        return pd.Index([], dtype=str).append(names)

    def vector_width(self) -> int:
        encoders = self.encoders_.values()
        return sum(len(each.mean_) for each in encoders if isinstance(each, VectorEncoder))

    def state(self) -> dict[str, Any]:
        return {name: encoder.state() for name, encoder in self.encoders_.items()}

    def restore(self, state: dict[str, Any]) -> Self:
        self.encoders_ = {name: self._encoder(name).restore(state[name]) for name in self.columns}
        return self

    def _encoder(self, column: str) -> Any:
        kind = self.columns[column]
        if kind == "number":
            return NumberEncoder(self.settings)
        return VectorEncoder() if kind == "vector" else TokenEncoder(kind, self.settings)
