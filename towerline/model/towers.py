"""The query tower and the candidate tower.

`embed` reads the embedding tables, and `call` holds all other layers. Only `call` is converted to
LiteRT, so that is the method for a subclass to change.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from towerline.features.table_encoder import TableEncoder
from towerline.model.history import SequenceEncoder, SetEncoder
from towerline.model.hyperparameters import Architecture
from towerline.model.layers import EMBEDDING_SCALE, DenseBlock, FeatureLayer, Layer, Noise, Table
from towerline.model.ops import read_rows, scale_rows, take_rows, unit_length

# Input dropout, so that the towers also work for new items and unknown users.
ITEM_ID_DROPOUT = 0.05
USER_ID_DROPOUT = 0.5
USER_FEATURE_DROPOUT = 0.25
# An item's input embedding is its output embedding plus a learned offset. Scaling the offset halves
# its learning rate, which keeps the two nearly tied.
INPUT_OFFSET_SCALE = 0.5


class CandidateTower(Layer):
    def __init__(
        self, shape: Architecture, items: int, features: TableEncoder, rng: np.random.Generator
    ) -> None:
        super().__init__(autocast=False)
        self.dim = shape.dim
        self.ids = Table(items, shape.dim, rng, 0) if shape.use_ids else None
        self.features = _feature_layer(features, shape.dim, rng, EMBEDDING_SCALE)
        inputs = sum(part is not None for part in (self.ids, self.features))
        self.block = DenseBlock(inputs, shape, shape.use_ids, rng)

    def embed(self, candidate: dict[str, Any], noise: Noise, dtype: tf.DType) -> list[tf.Tensor]:
        """[items, dim] for the id and for the features. The query tower shares them."""
        embeddings = []
        if self.ids:
            embeddings.append(noise.drop_rows(self.ids(candidate["item_id"]), ITEM_ID_DROPOUT))
        if self.features:
            embeddings.append(self.features(candidate["item_features"]))
        return [tf.cast(each, dtype) for each in embeddings]

    def call(self, embeddings: list[tf.Tensor], noise: Noise) -> tf.Tensor:
        """[items, dim], of unit length."""
        refined = self.block([(each, None) for each in embeddings], noise)
        return unit_length(refined + tf.add_n(embeddings) if self.ids else refined)

    def build_keras_layers(self) -> None:
        if self.has_keras_layers:
            self([tf.zeros([1, self.dim])] * len(self.block.first), Noise())


class QueryTower(Layer):
    def __init__(
        self,
        shape: Architecture,
        users_with_ids: np.ndarray,
        items: int,
        encoders: dict[str, TableEncoder],
        rng: np.random.Generator,
    ) -> None:
        super().__init__(autocast=False)
        self.dim = shape.dim
        self.history = _history_encoder(shape, rng) if shape.use_history else None
        has_offsets = shape.use_history and shape.use_ids
        self.input_offsets = Table(items, shape.dim, rng, 0) if has_offsets else None
        # Beside a history, the other inputs are zero-initialised, so that they add no noise.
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

    def embed_items(self, item_ids: tf.Tensor, embeddings: list[tf.Tensor]) -> tf.Tensor:
        """[items, dim]. The candidate tower's `embeddings` start with those of `item_ids`."""
        items = tf.add_n(embeddings)[: tf.size(item_ids)]
        if self.input_offsets:
            items += tf.cast(self.input_offsets(item_ids) * INPUT_OFFSET_SCALE, items.dtype)
        return items

    def embed(
        self, query: dict[str, Any], item_ids: tf.Tensor, embeddings: list[tf.Tensor]
    ) -> dict[str, tf.Tensor]:
        """The inputs of `call`: those of `input_specs` and, in training, `target`."""
        history, dtype = query["history"], embeddings[0].dtype
        inputs = {key: value for key, value in history.items() if key != "masked"}
        inputs["segment"] = query["segment"]
        if self.history:
            items, places = self.embed_items(item_ids, embeddings), history["item"]
            read = take_rows(items, tf.reshape(places, [-1]))
            inputs["history"] = tf.reshape(read, [*tf.unstack(tf.shape(places)), self.dim])
        if self.ids:
            rows = tf.cast(read_rows(self.id_rows, query["user_id"]), tf.int32)
            inputs["user_id"] = tf.cast(self.ids(rows), dtype)
        if self.features:
            inputs["user_features"] = tf.cast(self.features(query["user_features"]), dtype)
        if self.context:
            inputs["context"] = tf.cast(self.context(query["context"]), dtype)
        return inputs

    def input_specs(self) -> dict[str, tf.TensorSpec]:
        """What `call` takes in serving, with a row for each query."""
        codes = tf.TensorSpec([None, None], tf.int32)  # [queries, length]
        specs = {"segment": codes}
        if self.history:
            specs |= {"item": codes, "gap": codes, "history": tf.TensorSpec([None, None, self.dim])}
        layers = {"user_id": self.ids, "user_features": self.features, "context": self.context}
        return specs | {name: tf.TensorSpec([None, self.dim]) for name in layers if layers[name]}

    def call(self, inputs: dict[str, tf.Tensor], noise: Noise) -> tf.Tensor:
        """[queries, dim], of unit length: in training for each position, else for each row."""
        segment, every_position = inputs["segment"], "target" in inputs
        users = tf.reshape(segment, [-1]) if every_position else None
        residuals, block_inputs = [], []
        if self.history:
            # Padding is masked, and embeddings are scaled by sqrt(dim), as in a transformer.
            scales = tf.cast(tf.reshape(inputs["item"], [-1]) > 0, tf.float32) * self.dim**0.5
            items = scale_rows(tf.reshape(inputs["history"], [-1, self.dim]), scales)
            encoded = self.history(items, inputs, segment, noise)
            if not every_position:
                encoded = tf.reshape(encoded, [tf.shape(segment)[0], -1, self.dim])[:, -1]
            residuals.append(encoded)
            block_inputs.append((encoded, None))
        if self.ids:
            rate = USER_ID_DROPOUT if self.history else ITEM_ID_DROPOUT
            ids = noise.drop_rows(inputs["user_id"], rate)
            residuals.append(ids if users is None else take_rows(ids, users))
            block_inputs.append((ids, users))
        if self.features:
            rate = USER_FEATURE_DROPOUT if self.history else 0
            block_inputs.append((noise.drop_rows(inputs["user_features"], rate), users))
        if self.context:
            block_inputs.append((inputs["context"], None))
            residuals += [inputs["context"]] if residuals else []
        return unit_length(tf.add_n([self.block(block_inputs, noise), *residuals]))

    def build_keras_layers(self) -> None:
        if self.has_keras_layers:
            specs = self.input_specs().items()
            self({n: tf.zeros([size or 1 for size in s.shape], s.dtype) for n, s in specs}, Noise())


def _history_encoder(shape: Architecture, rng: np.random.Generator) -> Layer:
    if shape.ordered:
        return SequenceEncoder(shape.dim, shape.attention_layers, shape.dropout, rng)
    return SetEncoder(shape.dim, shape.dropout)


def _feature_layer(
    encoder: TableEncoder, dim: int, rng: np.random.Generator, scale: float
) -> FeatureLayer | None:
    if not encoder.columns:
        return None
    return FeatureLayer(len(encoder.token_names()), encoder.vector_width(), dim, rng, scale)
