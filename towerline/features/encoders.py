"""A scikit-learn transformer for each column type. Each takes one column, from Arrow or pandas."""

from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from towerline.config.model import FeatureSettings
from towerline.data.columns import CATEGORIES, CATEGORY, NUMBER, TEXT, VECTOR, ColumnType
from towerline.data.columns.scalars import TRUTH_VALUES
from towerline.errors import TowerlineError

# Long text is cut before it is split, so that its length costs nothing.
CHARACTERS_PER_TOKEN = 32
_DEFAULTS = FeatureSettings()


class ColumnEncoder(TransformerMixin, BaseEstimator):
    """`state` gives what was fitted as JSON values, and `restore` takes that back."""

    def __init__(self, settings: FeatureSettings | None = None) -> None:
        self.settings = settings

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.one_d_array, tags.input_tags.two_d_array = True, False
        tags.input_tags.allow_nan = True
        return tags

    @property
    def _limits(self) -> FeatureSettings:
        return self.settings or _DEFAULTS


class CategoryEncoder(ColumnEncoder):
    """A one-hot vector. Missing, unknown and rare values give a row of zeros."""

    def fit(self, X: Any, y: None = None) -> Self:
        counts = pc.value_counts(self._tokenize(X)[1])
        common = (
            pa.table({"token": counts.field("values"), "count": counts.field("counts")})
            .filter((pc.field("count") >= self._limits.min_count) & (pc.field("token") != ""))
            .sort_by([("count", "descending"), ("token", "ascending")])
        )
        return self.restore(common["token"][: self._limits.max_vocabulary].to_pylist())

    def transform(self, X: Any) -> sparse.csr_matrix:
        check_is_fitted(self)
        rows, tokens = self._tokenize(X)
        distinct = tokens.dictionary_encode()
        codes = np.array([self.vocabulary_.get(t, -1) for t in distinct.dictionary.tolist()], int)
        codes = codes[distinct.indices.to_numpy()]
        known = codes >= 0
        bags = sparse.csr_matrix(
            (np.ones(known.sum(), np.float32), (rows[known], codes[known])),
            shape=(len(X), len(self.vocabulary_)),
        )
        sizes = np.diff(bags.indptr)
        bags.data = np.repeat(np.maximum(sizes, 1) ** -0.5, sizes).astype(np.float32)
        return bags

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array(self.state(), object)

    def state(self) -> list[str]:
        return list(self.vocabulary_)

    def restore(self, state: list[str]) -> Self:
        # A model of format 1 may hold `True`, which files and requests now give as `true`.
        for word in set(TRUTH_VALUES).difference(state):
            if spelled := next((token for token in state if token.lower() == word), None):
                state = [word if token == spelled else token for token in state]
        self.vocabulary_ = {token: code for code, token in enumerate(state)}
        return self

    def _tokenize(self, column: Any) -> tuple[np.ndarray, pa.Array]:
        """Each token's row, and the tokens."""
        values = _as_arrow(column, pa.large_string())
        return np.flatnonzero(values.is_valid()), values.drop_null()


class MultiCategoryEncoder(CategoryEncoder):
    """A list of categories, as a multi-hot vector of unit length."""

    def _tokenize(self, column: Any) -> tuple[np.ndarray, pa.Array]:
        lists = pc.list_slice(self._lists(column), 0, self._limits.max_tokens)
        rows, tokens = pc.list_parent_indices(lists), pc.list_flatten(lists)
        return rows.filter(tokens.is_valid()).to_numpy(), tokens.drop_null()

    def _lists(self, column: Any) -> pa.Array:
        return _as_arrow(column, pa.list_(pa.large_string()))


class TextEncoder(MultiCategoryEncoder):
    """A binary bag of lower-cased words, of unit length."""

    def _lists(self, column: Any) -> pa.Array:
        text = _as_arrow(column, pa.large_string())
        start = pc.utf8_slice_codeunits(text, 0, self._limits.max_tokens * CHARACTERS_PER_TOKEN)
        # Chinese and Japanese have no spaces, so each of their characters is a token.
        spaced = pc.replace_substring_regex(pc.utf8_lower(start), r"\p{Han}", r" \0 ")
        words = pc.replace_substring_regex(spaced, r"[^\p{L}\p{M}\p{N}]+", " ")
        return pc.utf8_split_whitespace(pc.utf8_trim_whitespace(words))


class NumberEncoder(ColumnEncoder):
    """Linear interpolation between the two quantiles around a number, so outliers are bounded.

    Values past the fitted range are clipped. Missing and infinite values give a row of zeros.
    """

    def fit(self, X: Any, y: None = None) -> Self:
        values = _as_floats(X)
        values = values[np.isfinite(values)]
        shares = np.linspace(0, 1, self._limits.quantiles)
        knots = np.quantile(values, shares, method="nearest") if len(values) else values
        return self.restore(np.unique(knots).tolist())

    def transform(self, X: Any) -> sparse.csr_matrix:
        check_is_fitted(self)
        values = _as_floats(X)
        shape = (len(values), len(self.knots_))
        if not self.knots_:
            return sparse.csr_matrix(shape, dtype=np.float32)
        rows = np.flatnonzero(np.isfinite(values))
        place = np.interp(values[rows], self.knots_, np.arange(len(self.knots_)))
        below, above = np.floor(place), np.ceil(place)
        weights = np.concatenate([1 - (place - below), place - below]).astype(np.float32)
        knots = np.concatenate([below, above]).astype(np.int32)
        return sparse.csr_matrix((weights, (np.tile(rows, 2), knots)), shape=shape)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array([f"quantile {place}" for place in range(len(self.knots_))], object)

    def state(self) -> list[float]:
        return self.knots_

    def restore(self, state: list[float]) -> Self:
        self.knots_ = state
        return self


class VectorEncoder(ColumnEncoder):
    """A pretrained embedding, centred and scaled to a typical length of 1. Missing is all zeros."""

    def fit(self, X: Any, y: None = None) -> Self:
        present = _as_vectors(X).drop_null()
        if not len(present):
            return self.restore({"mean": [], "scale": 1.0})
        vectors = _as_matrix(present, len(present[0]))
        scale = float(np.sqrt(vectors.var(axis=0, dtype=np.float64).sum()))
        return self.restore({"mean": vectors.mean(axis=0).tolist(), "scale": scale or 1.0})

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        column, width = _as_vectors(X), len(self.mean_)
        encoded = np.zeros((len(column), width), np.float32)
        if width:
            rows = np.flatnonzero(column.is_valid())
            encoded[rows] = (_as_matrix(column.drop_null(), width) - self.mean_) / self.scale_
        return encoded

    def state(self) -> dict[str, Any]:
        return {"mean": self.mean_.tolist(), "scale": self.scale_}

    def restore(self, state: dict[str, Any]) -> Self:
        self.mean_, self.scale_ = np.array(state["mean"], np.float32), state["scale"]
        return self


ENCODERS: dict[ColumnType, Any] = {
    CATEGORY: CategoryEncoder,
    CATEGORIES: MultiCategoryEncoder,
    TEXT: TextEncoder,
    NUMBER: NumberEncoder,
    VECTOR: VectorEncoder,
}


def _as_arrow(column: Any, arrow_type: pa.DataType) -> pa.Array:
    if not isinstance(column, pa.Array):
        # pandas holds text in Arrow already; a column with no value at all has some other type.
        is_other_series = hasattr(column, "to_numpy") and column.dtype != "str"
        cells = column.to_numpy(object) if is_other_series else column
        converted = pa.array(cells, arrow_type, from_pandas=True)
        column = converted if isinstance(converted, pa.Array) else converted.combine_chunks()
    return column.cast(arrow_type)


def _as_floats(column: Any) -> np.ndarray:
    if not isinstance(column, pa.Array):
        column = pa.array(column, from_pandas=True)
    return column.cast(pa.float64()).to_numpy(zero_copy_only=False)


def _as_vectors(column: Any) -> pa.Array:
    return _as_arrow(column, pa.large_list(pa.float32()))


def _as_matrix(vectors: pa.Array, width: int) -> np.ndarray:
    if wrong := set(pc.list_value_length(vectors).unique().tolist()) - {width}:
        raise TowerlineError(f"has vectors of {width} numbers, and one of {wrong.pop()}")
    entries = vectors.flatten().to_numpy(zero_copy_only=False)
    return np.nan_to_num(entries, posinf=0, neginf=0).reshape(len(vectors), width)
