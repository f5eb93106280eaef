"""The converted towers: embedding look-ups in NumPy, then all other layers in LiteRT.

The tables stay outside the LiteRT files, which hold at most 2 GB, and are memory-mapped.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel
from scipy import sparse

from towerline import ragged
from towerline.errors import TowerlineError
from towerline.features import FeatureRows, Queries
from towerline.features.query_batches import QueryBatch, query_batches
from towerline.formats import read_record, write_record
from towerline.runtime.litert import Inputs, LiteFunction
from towerline.schema import Clock
from towerline.threads import map_in_threads

FORMAT = 2
MANIFEST = "towers.json"
# Small enough for a call's activations to stay in the CPU's cache.
_POSITIONS_PER_CALL = 2048
_ITEMS_PER_CALL = 512


class TowersInfo(BaseModel, frozen=True):
    dim: int
    history_length: int
    """How many positions of a history the query tower reads."""
    clock: Clock
    temperature: float
    refreshed_on: str | None = None
    """After a refresh, the fingerprint of the log whose held-out events were trained on."""


@dataclass(frozen=True)
class Towers:
    """`tables` has the first two of these, and whichever of the others the towers read.

    item_rows               each item's row in the next two, or -1 if only its features are known
    item_vectors            [rows, dim]
    history                 [rows, dim], the items' input embeddings
    user_id, user_id_rows   the embeddings of user ids, and each user code's row, or 0
    NAME_tokens             [1 + tokens, dim], for `user_features`, `context`, `item_features`
    NAME_projection         [width, dim], for their pretrained vectors
    """

    info: TowersInfo
    tables: Mapping[str, np.ndarray]
    functions: Mapping[str, LiteFunction]
    """`query`, and `candidate` where items have features."""
    items: FeatureRows
    """The features of the items that the model was trained with."""

    @cached_property
    def item_vectors(self) -> np.ndarray:
        """[items, dim], of the items that the model was trained with."""
        stored, has_row = self.tables["item_vectors"], self._item_rows[:-1] >= 0
        if has_row.all():
            return stored.astype(np.float32, copy=False)
        vectors = np.empty((len(has_row), self.info.dim), np.float32)
        vectors[has_row] = stored
        vectors[~has_row] = self.encode_new_items(self.items.take(np.flatnonzero(~has_row)))
        return vectors

    @cached_property
    def _item_rows(self) -> np.ndarray:
        """With a last entry for any later item. In format 1, every item has a row."""
        return np.append(self.tables.get("item_rows", np.arange(len(self.items), dtype="i")), -1)

    def encode_users(
        self, queries: Queries, new_items: FeatureRows | None = None, *, one_by_one: bool = False
    ) -> np.ndarray:
        """[queries, dim]. `new_items` are the features of the codes past `item_vectors`.

        `one_by_one` is slower, and makes each vector's rounding independent of the batch.
        """
        info, vectors = self.info, np.empty((len(queries), self.info.dim), np.float32)

        def encode(batch: QueryBatch) -> None:
            inputs = self._query_inputs(queries, batch, new_items)
            size = 1 if one_by_one else max(_POSITIONS_PER_CALL // batch.items.shape[1], 1)
            vectors[batch.rows] = _in_calls(self.functions["query"], inputs, size)

        positions = 16 * _POSITIONS_PER_CALL
        batches = query_batches(queries.histories, info.history_length, info.clock, positions)
        if one_by_one:
            for batch in batches:
                encode(batch)
        else:
            map_in_threads(encode, list(batches))
        return finite(vectors, "user")

    def encode_new_items(self, features: FeatureRows) -> np.ndarray:
        """[items, dim], from the features alone."""
        if "candidate" not in self.functions:
            return np.zeros((len(features), self.info.dim), np.float32)
        inputs = {"item_features": self._embed("item_features", features)}
        return finite(_in_calls(self.functions["candidate"], inputs, _ITEMS_PER_CALL), "item")

    def _query_inputs(
        self, queries: Queries, batch: QueryBatch, new_items: FeatureRows | None
    ) -> Inputs:
        inputs = {"segment": batch.segment}
        if "history" in self.tables:
            inputs["history"] = self._history_embeddings(batch.items, new_items)
            inputs["item"], inputs["gap"] = batch.items + 1, batch.gaps
        if "user_id" in self.tables:
            rows = self.tables["user_id_rows"][queries.users[batch.rows] + 1]
            inputs["user_id"] = self.tables["user_id"][rows]
        for name, features in (
            ("user_features", queries.user_features),
            ("context", queries.context),
        ):
            if f"{name}_tokens" not in self.tables:
                continue
            if features is None:
                inputs[name] = np.zeros((len(batch.rows), self.info.dim), np.float32)
            else:
                whole = len(batch.rows) == len(features)
                inputs[name] = self._embed(name, features if whole else features.take(batch.rows))
        return inputs

    def _history_embeddings(self, items: np.ndarray, new_items: FeatureRows | None) -> np.ndarray:
        """Padding reads item 0, which the tower masks."""
        table, count = self.tables["history"], len(self.items)
        rows = self._item_rows.take(items, mode="clip")
        has_row = rows >= 0
        if has_row.all():
            return table.take(rows, axis=0)
        embeddings = np.zeros((*items.shape, self.info.dim), np.float32)
        embeddings[has_row] = table[rows[has_row]]
        is_new, is_untrained = items >= count, ~has_row & (items >= 0) & (items < count)
        if is_untrained.any():
            features = self.items.take(items[is_untrained])
            embeddings[is_untrained] = self._embed("item_features", features)
        if new_items is not None and "candidate" in self.functions and is_new.any():
            embeddings[is_new] = self._embed("item_features", new_items.take(items[is_new] - count))
        return embeddings

    def _embed(self, name: str, features: FeatureRows) -> np.ndarray:
        """An embedding bag of the tokens, plus the projected vectors."""
        tokens, projection = self.tables[f"{name}_tokens"], self.tables[f"{name}_projection"]
        entries = features.weights, features.tokens + 1, features.offsets
        pooled = sparse.csr_array(entries, shape=(len(features), len(tokens))) @ tokens
        if len(projection):
            # In float64, BLAS's order of summation, which follows the batch, is rounded away.
            pooled += features.vectors @ projection.astype(np.float64)
        return pooled

    def save(self, folder: Path) -> None:
        ragged.save_arrays(folder, self.tables)
        for name, function in self.functions.items():
            (folder / f"{name}.tflite").write_bytes(function.flatbuffer)
        names = {"tables": list(self.tables), "functions": list(self.functions)}
        write_record(folder / MANIFEST, FORMAT, self.info.model_dump() | names)

    @classmethod
    def load(cls, folder: Path, items: FeatureRows) -> Self:
        record = read_record(folder / MANIFEST, FORMAT)
        tables = zip(record["tables"], ragged.map_arrays(folder, record["tables"]), strict=True)
        functions = {
            name: LiteFunction((folder / f"{name}.tflite").read_bytes())
            for name in record["functions"]
        }
        return cls(TowersInfo(**record), dict(tables), functions, items)


def finite(vectors: np.ndarray, kind: str) -> np.ndarray:
    if not np.isfinite(vectors).all():
        raise TowerlineError(f"the model gives {kind} vectors that are not finite (NaN)")
    return vectors


def _in_calls(function: LiteFunction, inputs: Inputs, size: int) -> np.ndarray:
    """Runs `size` rows a call. The last call is padded, so that few shapes ever occur."""
    count = len(next(iter(inputs.values())))
    if missing := -count % size:
        rows = np.arange(count + missing) % count
        inputs = {name: array[rows] for name, array in inputs.items()}
    results = [
        function({name: array[start : start + size] for name, array in inputs.items()})
        for start in range(0, count, size)
    ]
    return np.concatenate(results)[:count]
