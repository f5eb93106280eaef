"""Encoders that turn the items read so far into a vector at each position of a packed row.

Values are flat, [rows * length, dim]. `segment`, [rows, length], tells users apart.
"""

import numpy as np
import tensorflow as tf

from towerline.features.batches import GAP_BUCKETS
from towerline.model.layers import Dense, Noise, Part, rms_norm
from towerline.model.loss import MASKED

DISTANCE_BUCKETS = 32


class AttentionLayer(Part):
    """One head of causal attention with a learned bias by distance, then a feed-forward layer."""

    def __init__(self, dim: int, dropout: float, rng: np.random.Generator) -> None:
        super().__init__(autocast=False)
        self._dim, self._dropout = dim, dropout
        self.attend = Dense(dim, 3 * dim, rng)
        self.mix = Dense(dim, dim, rng, gain=0.5)
        self.widen = Dense(dim, 2 * dim, rng)
        self.narrow = Dense(2 * dim, dim, rng, gain=0.5)
        self.distance_bias = self.parameter("distance_bias", np.zeros(DISTANCE_BUCKETS))

    def call(
        self, values: tf.Tensor, visible: tf.Tensor, buckets: tf.Tensor, noise: Noise
    ) -> tf.Tensor:
        rows = [*tf.unstack(tf.shape(visible)[:2]), 3 * self._dim]
        query, key, value = tf.split(tf.reshape(self.attend(rms_norm(values)), rows), 3, axis=-1)
        bias = tf.reduce_sum(buckets * self.distance_bias, axis=-1) * 4
        scores = tf.cast(tf.matmul(query, key, transpose_b=True), tf.float32) * self._dim**-0.5
        attention = tf.nn.softmax(tf.where(visible, scores + bias, MASKED))
        read = tf.reshape(tf.cast(attention, values.dtype) @ value, [-1, self._dim])
        values += noise.dropout(self.mix(read), self._dropout)
        widened = tf.nn.relu(self.widen(rms_norm(values)))
        return values + noise.dropout(self.narrow(widened), self._dropout)


class SequenceEncoder(Part):
    """For histories with an order: each position sees its user's earlier positions."""

    def __init__(self, dim: int, layers: int, dropout: float, rng: np.random.Generator) -> None:
        super().__init__(autocast=False)
        self._dim, self._dropout = dim, dropout
        self.gaps = self.parameter("gaps", rng.normal(0, 0.01, (GAP_BUCKETS, dim)))
        self.attention = [AttentionLayer(dim, dropout, rng) for _ in range(layers)]
        self.gain = self.parameter("gain", np.ones(dim))

    def call(
        self, items: tf.Tensor, history: dict[str, tf.Tensor], segment: tf.Tensor, noise: Noise
    ) -> tf.Tensor:
        places = tf.range(tf.shape(segment)[1])
        distance = places[:, None] - places
        visible = (segment[:, :, None] == segment[:, None, :]) & (distance >= 0)
        buckets = tf.one_hot(_distance_bucket(distance), DISTANCE_BUCKETS)
        gaps = tf.one_hot(tf.reshape(history["gap"], [-1]), GAP_BUCKETS) @ self.gaps
        values = noise.dropout(items * self._dim**0.5 + tf.cast(gaps, items.dtype), self._dropout)
        for layer in self.attention:
            values = layer(values, visible, buckets, noise)
        return rms_norm(values) * tf.cast(self.gain * self._dim**-0.5, values.dtype)


class SetEncoder(Part):
    """For histories with no order: each position sees the mean of its user's other items."""

    def __init__(self, dim: int, dropout: float) -> None:
        super().__init__(autocast=False)
        self._dim, self._dropout = dim, dropout

    def call(
        self, items: tf.Tensor, history: dict[str, tf.Tensor], segment: tf.Tensor, noise: Noise
    ) -> tf.Tensor:
        read = history["item"][:, None, :]
        values = noise.dropout(items, self._dropout) * self._dim**0.5
        values = tf.reshape(values, [*tf.unstack(tf.shape(segment)), self._dim])
        visible = read > 0
        if "target" in history:
            visible &= segment[:, :, None] == segment[:, None, :]
            visible &= read != history["target"][:, :, None]
        shares = tf.cast(visible, items.dtype)
        pooled = shares @ values / tf.maximum(tf.reduce_sum(shares, -1, keepdims=True), 1)
        return tf.reshape(pooled, [-1, self._dim])


def _distance_bucket(distance: tf.Tensor) -> tf.Tensor:
    """Distances up to 8 each have a bucket; then there are three to each doubling."""
    doublings = tf.math.log(tf.maximum(tf.cast(distance, tf.float32), 8) / 8 + 1e-3) / np.log(2)
    return tf.minimum(tf.minimum(distance, 8) + tf.cast(3 * doublings, tf.int32), 31)
