"""The steps of a FeatureExtractor's scikit-learn Pipeline, which runs on a dict of tables."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import OrdinalEncoder
from sklearn.utils.validation import check_is_fitted


class IdEncoder(OrdinalEncoder):
    """An OrdinalEncoder for one column of ids: in order of appearance, with -1 for unknown ones.

    It looks them up in a hash index, since its parent takes seconds for a million strings.
    """

    def __init__(self) -> None:
        super().__init__(dtype=np.int32, handle_unknown="use_encoded_value", unknown_value=-1)

    def fit(self, X: pd.DataFrame, y: None = None) -> Self:
        ids = pd.Index(X.iloc[:, 0], dtype=str).rename(None)
        self.categories_, self.n_features_in_ = [ids if ids.is_unique else ids.unique()], 1
        return self

    def transform(self, X: pd.DataFrame) -> np.ndarray:
        check_is_fitted(self)
        codes = self.categories_[0].get_indexer(pd.Index(X.iloc[:, 0], dtype=str))
        return codes.astype(self.dtype)[:, None]

    def inverse_transform(self, X: np.ndarray) -> np.ndarray:
        return np.append(self.categories_[0].to_numpy(object), [None])[X]


def id_transformer(column: str) -> ColumnTransformer:
    return ColumnTransformer([("id", IdEncoder(), [column])])


class TableStep(TransformerMixin, BaseEstimator):
    """Runs `transformer` on the table named `table`, if given, and adds the result as `output`."""

    def __init__(self, table: str, output: str, transformer: Any) -> None:
        self.table = table
        self.output = output
        self.transformer = transformer

    def fit(self, X: dict[str, Any], y: None = None) -> Self:
        self.transformer.fit(X[self.table])
        return self

    def transform(self, X: dict[str, Any]) -> dict[str, Any]:
        if self.table not in X:
            return X
        return {**X, self.output: self.transformer.transform(X[self.table])}

    def fit_transform(self, X: dict[str, Any], y: None = None, **params: Any) -> dict[str, Any]:
        return {**X, self.output: self.transformer.fit_transform(X[self.table])}

    def __sklearn_is_fitted__(self) -> bool:
        return any(name.endswith("_") for name in vars(self.transformer))
