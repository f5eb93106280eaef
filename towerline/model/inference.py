"""Runs the towers in TensorFlow, over any number of queries or items, in bounded memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from towerline.features import FeatureRows, Queries
from towerline.features.batching.batches import Batch, bags, distinct_codes
from towerline.features.extractor import FeatureExtractor
from towerline.features.query_batches import QueryBatch, query_batches
from towerline.model.hyperparameters import Architecture

POSITIONS_PER_CALL = 8192


class Inference:
    def __init__(
        self,
        extractor: FeatureExtractor,
        shape: Architecture,
        query_function: Callable[[Batch], Any],
        item_function: Callable[[Batch], Any],
    ) -> None:
        self._extractor, self._shape = extractor, shape
        self._query_function, self._item_function = _Traced(query_function), _Traced(item_function)

    def users(self, queries: Queries) -> np.ndarray:
        vectors = np.zeros((len(queries), self._shape.dim), np.float32)
        length, clock = self._shape.query_length, self._extractor.schema.clock
        for batch in query_batches(queries.histories, length, clock, POSITIONS_PER_CALL):
            vectors[batch.rows] = self._query_function(self._nested(queries, batch))
        return vectors

    def items(self, new_items: FeatureRows | None) -> tuple[np.ndarray, np.ndarray]:
        """Both results of the item function, for the fitted items or for new ones."""
        features = self._extractor.item_features_ if new_items is None else new_items
        results = np.zeros((2, len(features), self._shape.dim), np.float32)
        for start in range(0, len(features), POSITIONS_PER_CALL):
            codes = np.arange(start, min(start + POSITIONS_PER_CALL, len(features)), dtype=np.int32)
            ids = (codes + 1) * (new_items is None)
            batch = {"item_id": ids, "item_features": bags(features.take(codes))}
            results[:, codes] = self._item_function(batch)
        return results[0], results[1]

    def _nested(self, queries: Queries, batch: QueryBatch) -> Batch:
        """In the shape of a training batch."""
        extractor, rows = self._extractor, batch.rows
        if queries.context is None:
            context = FeatureRows.blank(len(rows), extractor.encoders_["context"].vector_width())
        else:
            context = queries.context.take(rows)
        items, places = distinct_codes(batch.items)
        return {
            "query": {
                "user_id": queries.users[rows].astype(np.int32) + 1,
                "user_features": bags(queries.user_features.take(rows)),
                "context": bags(context),
                "history": {"item": places, "gap": batch.gaps},
                "segment": batch.segment,
            },
            "candidate": {
                "item_id": items + 1,
                "item_features": bags(extractor.item_features_.take(items)),
            },
        }


class _Traced:
    """Traced once for all sizes. The flat signature skips most of TensorFlow's cost per call."""

    def __init__(self, function: Callable[[Batch], Any]) -> None:
        self._function = function
        self._concrete: Any = None

    def __call__(self, batch: Batch) -> Any:
        leaves = tf.nest.flatten(batch)
        if self._concrete is None:
            specs = [tf.TensorSpec([None] * leaf.ndim, leaf.dtype) for leaf in leaves]
            self._concrete = tf.function(
                lambda *flat: self._function(tf.nest.pack_sequence_as(batch, flat)), autograph=False
            ).get_concrete_function(*specs)
        return tf.nest.map_structure(np.asarray, self._concrete(*map(tf.constant, leaves)))
