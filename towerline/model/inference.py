"""Runs the trained towers over any number of queries or items, in bounded memory."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from towerline.features import FeatureRows, Histories, Queries
from towerline.features.batches import Batch, bags, query_batch
from towerline.model.layers import Noise

if TYPE_CHECKING:
    from towerline.model.recommender import Recommender

POSITIONS_PER_CALL = 8192
# A set has no latest events, and its mean is cheap, so much more of it is read.
SET_LENGTH = 1024


class Inference:
    def __init__(self, recommender: "Recommender") -> None:
        self._recommender, self._extractor = recommender, recommender.extractor
        shape = recommender.plan.architecture
        self._dim = shape.dim
        self._length = shape.history_length if shape.ordered else SET_LENGTH

    def users(self, queries: Queries, item_features: FeatureRows) -> np.ndarray:
        vectors = np.zeros((len(queries), self._dim), np.float32)
        # Histories of like length go together, so little of each call is padding.
        lengths = np.minimum(queries.histories.lengths + 1, self._length)
        order = np.argsort(-lengths, kind="stable")
        while len(order):
            rows, order = np.split(order, [POSITIONS_PER_CALL // lengths[order[0]]])
            vectors[rows] = self._query_function(self._batch(queries, rows, item_features))
        return vectors

    def items(self, features: FeatureRows, with_ids: bool) -> np.ndarray:
        vectors = np.zeros((len(features), self._dim), np.float32)
        for start in range(0, len(features), POSITIONS_PER_CALL):
            codes = np.arange(start, min(start + POSITIONS_PER_CALL, len(features)), dtype=np.int32)
            batch = {"item_id": (codes + 1) * with_ids, "item_features": bags(features.take(codes))}
            vectors[codes] = self._item_function(batch)
        return vectors

    def export_query_tower(self, folder: Path) -> None:
        """A SavedModel that takes ids as text; docs/serving.md has its signature."""
        from towerline.model.export import ExportedQueryTower

        tower = ExportedQueryTower(self._recommender, self._length)
        tf.saved_model.save(tower, str(folder), {"serving_default": tower.serve})

    def _batch(self, queries: Queries, rows: np.ndarray, item_features: FeatureRows) -> Batch:
        if queries.context is None:
            width = self._extractor.encoders_["context"].vector_width()
            context = FeatureRows.blank(len(rows), width)
        else:
            context = queries.context.take(rows)
        clock = self._extractor.schema.clock
        batch = query_batch(queries, rows, context, item_features, self._length, clock)
        ids = batch["candidate"]["item_id"]
        ids[ids > len(self._extractor.item_ids_)] = 0  # items added after training have no id row
        return batch

    @cached_property
    def _example(self) -> Batch:
        nobody = np.array([-1])
        features = self._extractor.user_features_.take(nobody)
        queries = Queries(nobody, features, Histories.from_lists([[]]))
        return self._batch(queries, np.array([0]), self._extractor.item_features_)

    @cached_property
    def _query_function(self) -> Any:
        return _traced(self._recommender.call, self._example)

    @cached_property
    def _item_function(self) -> Any:
        tower, noise = self._recommender.candidate_tower, Noise()
        return _traced(
            lambda batch: tower(tower.embed(batch, noise, tf.float32), noise),
            self._example["candidate"],
        )


def _traced(function: Any, example: Batch) -> Any:
    """Trace once for all sizes. The flat signature skips most of TensorFlow's cost per call."""
    leaves = tf.nest.flatten(example)
    concrete = tf.function(
        lambda *flat: function(tf.nest.pack_sequence_as(example, flat)), autograph=False
    ).get_concrete_function(*(tf.TensorSpec([None] * leaf.ndim, leaf.dtype) for leaf in leaves))
    return lambda batch: concrete(*map(tf.constant, tf.nest.flatten(batch))).numpy()
