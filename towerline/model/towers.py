"""The query tower and the candidate tower."""

from typing import Any

import numpy as np
import tensorflow as tf

from towerline.features.encoders import FeatureEncoder
from towerline.model.history import SequenceEncoder, SetEncoder
from towerline.model.kernels import read_rows, scale_rows, take_rows, unit_length
from towerline.model.layers import (
    EMBEDDING_SCALE,
    DenseBlock,
    FeatureLayer,
    Noise,
    Part,
    Table,
)
from towerline.model.plan import Architecture

# Training sometimes hides ids, so that the towers also work for new items and unknown users.
ITEM_ID_DROPOUT = 0.05
USER_ID_DROPOUT = 0.5
USER_FEATURE_DROPOUT = 0.25
# Having had an item says something other than wanting it. Half a step at a time keeps them alike.
HAD_SHARE = 0.5


class CandidateTower(Part):
    def __init__(
        self, shape: Architecture, items: int, features: FeatureEncoder, rng: np.random.Generator
    ) -> None:
        super().__init__(autocast=False)
        self.ids = Table(items, shape.dim, rng, 0) if shape.use_ids else None
        self.features = _feature_layer(features, shape.dim, rng, EMBEDDING_SCALE)
        inputs = sum(part is not None for part in (self.ids, self.features))
        self.block = DenseBlock(inputs, shape, shape.use_ids, rng)

    def embed(self, candidate: dict[str, Any], noise: Noise, dtype: tf.DType) -> list[tf.Tensor]:
        """The id's and the features' embeddings. Histories read the item through them too."""
        parts = []
        if self.ids:
            parts.append(noise.drop_rows(self.ids(candidate["item_id"]), ITEM_ID_DROPOUT))
        if self.features:
            parts.append(self.features(candidate["item_features"]))
        return [tf.cast(part, dtype) for part in parts]

    def call(self, parts: list[tf.Tensor], noise: Noise) -> tf.Tensor:
        refined = self.block([(part, None) for part in parts], noise)
        return unit_length(refined + tf.add_n(parts) if self.ids else refined)


class QueryTower(Part):
    def __init__(
        self,
        shape: Architecture,
        users_with_ids: np.ndarray,
        items: int,
        encoders: dict[str, FeatureEncoder],
        rng: np.random.Generator,
    ) -> None:
        super().__init__(autocast=False)
        self.history = _history_encoder(shape, rng) if shape.use_history else None
        self.had = Table(items, shape.dim, rng, 0) if shape.use_history and shape.use_ids else None
        # Beside a history, the other inputs start at zero and have to earn their say.
        scale = 0 if shape.use_history else EMBEDDING_SCALE
        self.ids = None
        if shape.use_user_ids:
            self.ids = Table(int(users_with_ids.sum()), shape.dim, rng, scale)
            rows = np.append(0, np.cumsum(users_with_ids) * users_with_ids)
            self.id_rows = self.parameter("id_rows", rows.astype(np.int64), trainable=False)
        self.features = _feature_layer(encoders["user"], shape.dim, rng, scale)
        self.context = _feature_layer(encoders["context"], shape.dim, rng, scale)
        inputs = sum(
            part is not None for part in (self.history, self.ids, self.features, self.context)
        )
        self.block = DenseBlock(inputs, shape, shape.use_user_ids or shape.use_history, rng)

    def call(
        self, query: dict[str, Any], item_ids: tf.Tensor, parts: list[tf.Tensor], noise: Noise
    ) -> tf.Tensor:
        """A vector for each position that has a target, or else for the last of each row.

        `parts` are the candidate tower's embeddings, starting with those of `item_ids`.
        """
        history, segment = query["history"], query["segment"]
        items = tf.add_n(parts)[: tf.size(item_ids)]
        if self.had:
            items += tf.cast(self.had(item_ids) * HAD_SHARE, items.dtype)
        every_position = "target" in history
        users = tf.reshape(segment, [-1]) if every_position else tf.range(tf.shape(segment)[0])
        shortcuts, inputs = [], []
        if self.history:
            # Scaled so that an item's entries are about as large as a layer's.
            is_item = tf.cast(tf.range(tf.shape(items)[0]) > 0, tf.float32)
            readable = scale_rows(items, is_item * items.shape[1] ** 0.5)
            read = take_rows(readable, tf.reshape(history["item"], [-1]))
            encoded = self.history(read, history, segment, noise)
            if not every_position:
                encoded = tf.reshape(encoded, [tf.size(users), -1, items.shape[1]])[:, -1]
            shortcuts.append(encoded)
            inputs.append((encoded, None))
        if self.ids:
            ids = self.ids(tf.cast(read_rows(self.id_rows, query["user_id"]), tf.int32))
            ids = noise.drop_rows(ids, USER_ID_DROPOUT if self.history else ITEM_ID_DROPOUT)
            ids = tf.cast(ids, items.dtype)
            shortcuts.append(take_rows(ids, users))
            inputs.append((ids, users))
        if self.features:
            features = self.features(query["user_features"])
            features = noise.drop_rows(features, USER_FEATURE_DROPOUT if self.history else 0)
            inputs.append((tf.cast(features, items.dtype), users))
        if self.context:
            context = tf.cast(self.context(query["context"]), items.dtype)
            inputs.append((context, None))
            shortcuts += [context] if shortcuts else []
        return unit_length(tf.add_n([self.block(inputs, noise), *shortcuts]))


def _history_encoder(shape: Architecture, rng: np.random.Generator) -> Part:
    if shape.ordered:
        return SequenceEncoder(shape.dim, shape.attention_layers, shape.dropout, rng)
    return SetEncoder(shape.dim, shape.dropout)


def _feature_layer(
    encoder: FeatureEncoder, dim: int, rng: np.random.Generator, scale: float
) -> FeatureLayer | None:
    if not encoder.columns:
        return None
    return FeatureLayer(len(encoder.token_names()), encoder.vector_width(), dim, rng, scale)
