"""History encoders, which give a vector at each position of a packed row.

Values are flat, [rows * length, dim]. `segment`, [rows, length], tells users apart.
"""

import numpy as np
import tensorflow as tf

from towerline.features.query_batches import GAP_BUCKETS
from towerline.model.layers import Dense, Layer, Noise
from towerline.model.loss import MASKED
from towerline.model.ops import rms_norm, take_rows, unit_length

DISTANCE_BUCKETS = 32
# A learning-rate multiplier for the relative position bias, whose logits need larger updates.
BIAS_SCALE = 4
# Attention captures short-term interest. Sum pooling of the history adds the long-term one.
POOLED_WEIGHT = 0.75


class AttentionLayer(Layer):
    """One head of causal attention with a learned relative position bias.

    With one head, the query and key matrices only ever act as their product, and so do the value
    and output matrices. Each pair is therefore a single matrix.
    """

    def __init__(self, dim: int, rng: np.random.Generator) -> None:
        super().__init__(autocast=False)
        self.match = Dense(dim, dim, rng, gain=0.5)
        self.mix = Dense(dim, dim, rng, gain=0.5)
        nearer_first = -0.05 * np.arange(DISTANCE_BUCKETS)
        self.distance_bias = self.parameter("distance_bias", nearer_first)

    def call(self, values: tf.Tensor, mask: tf.Tensor, buckets: tf.Tensor) -> tf.Tensor:
        dim = values.shape[1]
        rows = [*tf.unstack(tf.shape(mask)[:2]), dim]
        normed = rms_norm(values)
        queries, keys = tf.reshape(self.match(normed, dim**-0.5), rows), tf.reshape(normed, rows)
        scores = tf.cast(tf.matmul(queries, keys, transpose_b=True), tf.float32) + mask
        bias = take_rows(self.distance_bias * BIAS_SCALE, buckets)
        scores = tf.nn.bias_add(tf.reshape(scores, [rows[0], -1]), bias)
        attention = tf.cast(tf.nn.softmax(tf.reshape(scores, tf.shape(mask))), values.dtype)
        return self.mix(tf.reshape(attention @ keys, [-1, dim]))


class FeedForward(Layer):
    def __init__(self, dim: int, rng: np.random.Generator) -> None:
        super().__init__(autocast=False)
        self.widen = Dense(dim, 2 * dim, rng)
        self.narrow = Dense(2 * dim, dim, rng, gain=0.5)

    def call(self, values: tf.Tensor) -> tf.Tensor:
        return self.narrow(tf.nn.relu(self.widen(rms_norm(values))))


class SequenceEncoder(Layer):
    """For histories with an order: each position sees its user's earlier positions."""

    def __init__(self, dim: int, layers: int, dropout: float, rng: np.random.Generator) -> None:
        super().__init__(autocast=False)
        self._dim, self._dropout = dim, dropout
        self.gaps = self.parameter("gaps", rng.normal(0, 0.01, (GAP_BUCKETS, dim)))
        self.attention = [AttentionLayer(dim, rng) for _ in range(layers)]
        # The tower's dense block follows the last attention layer, and does this job there.
        self.feed_forward = [FeedForward(dim, rng) for _ in range(layers - 1)]

    def call(
        self, items: tf.Tensor, history: dict[str, tf.Tensor], segment: tf.Tensor, noise: Noise
    ) -> tf.Tensor:
        places = tf.range(tf.shape(segment)[1])
        distance = tf.expand_dims(places, 1) - places
        visible = _same_user(segment) & (distance >= 0)
        mask = tf.cast(~visible, tf.float32) * MASKED
        buckets = tf.reshape(_distance_bucket(tf.abs(distance)), [-1])
        gaps = take_rows(tf.cast(self.gaps, items.dtype), tf.reshape(history["gap"], [-1]))
        values = noise.dropout(items + gaps, self._dropout)
        for number, attention in enumerate(self.attention):
            values += noise.dropout(attention(values, mask, buckets), self._dropout)
            if number < len(self.feed_forward):
                values += noise.dropout(self.feed_forward[number](values), self._dropout)
        read = tf.reshape(items, [*tf.unstack(tf.shape(segment)), self._dim])
        pooled = tf.reshape(tf.cast(visible, items.dtype) @ read, [-1, self._dim])
        return tf.cast(unit_length(values) + unit_length(pooled, POOLED_WEIGHT), items.dtype)


class SetEncoder(Layer):
    """For histories with no order: each position sees the mean of its user's other items."""

    def __init__(self, dim: int, dropout: float) -> None:
        super().__init__(autocast=False)
        self._dim, self._dropout = dim, dropout

    def call(
        self, items: tf.Tensor, history: dict[str, tf.Tensor], segment: tf.Tensor, noise: Noise
    ) -> tf.Tensor:
        read = tf.expand_dims(history["item"], 1)
        values = noise.dropout(items, self._dropout)
        values = tf.reshape(values, [*tf.unstack(tf.shape(segment)), self._dim])
        visible = read > 0
        if "target" in history:
            visible &= _same_user(segment)
            visible &= read != history["target"][:, :, None]
        shares = tf.cast(visible, items.dtype)
        pooled = shares @ values / tf.maximum(tf.reduce_sum(shares, -1, keepdims=True), 1)
        return tf.reshape(pooled, [-1, self._dim])


def _same_user(segment: tf.Tensor) -> tf.Tensor:
    # LiteRT cannot convert `segment[:, :, None]`.
    return tf.expand_dims(segment, 2) == tf.expand_dims(segment, 1)


def _distance_bucket(distance: tf.Tensor) -> tf.Tensor:
    """Distances up to 8 each have a bucket; then there are three to each doubling."""
    doublings = tf.math.log(tf.maximum(tf.cast(distance, tf.float32), 8) / 8 + 1e-3) / np.log(2)
    return tf.minimum(tf.minimum(distance, 8) + tf.cast(3 * doublings, tf.int32), 31)
