"""The parts that both towers are made of."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras as keras

EMBEDDING_SCALE = 0.05


class Noise:
    """Dropout that is a function of a seed, and costs one integer product per element.

    A random generator per element takes a large share of a CPU step. Here each row and each
    column draws one integer, and the wrapped product of the two decides their element.
    """

    def __init__(self, seed: tf.Tensor | None = None) -> None:
        self._seed = seed  # [2]; None outside training
        self._draws = 0

    def dropout(self, values: tf.Tensor, rate: float) -> tf.Tensor:
        if self._seed is None or not rate:
            return values
        return tf.where(self._keep(tf.shape(values), rate), values / (1 - rate), 0)

    def drop_rows(self, values: tf.Tensor, rate: float) -> tf.Tensor:
        """Blank whole rows, as they will be for an id that is unknown."""
        if self._seed is None or not rate:
            return values
        return tf.where(self._keep([tf.shape(values)[0], 1], rate), values, 0)

    def _keep(self, shape: Any, rate: float) -> tf.Tensor:
        self._draws += 1
        drawn = tf.random.stateless_uniform(
            [shape[0] + shape[1]], self._seed + [0, self._draws], None, None, tf.int32
        )
        products = drawn[: shape[0], None] * (drawn[shape[0] :] | 1)
        return products >= int(rate * 2**32) - 2**31


class Part(keras.layers.Layer):
    """A layer whose weights exist from the start, so that it can be loaded without a trace."""

    def parameter(self, name: str, start: np.ndarray, trainable: bool = True) -> tf.Variable:
        dtype = tf.float32 if trainable else start.dtype
        return self.add_weight(
            name,
            start.shape,
            dtype,
            lambda shape, dtype: tf.constant(start, dtype),
            trainable=trainable,
            experimental_autocast=False,
        )


class Dense(Part):
    """A dense layer with Xavier initialisation, computing in the precision of its input."""

    def __init__(self, inputs: int, units: int, rng: np.random.Generator, gain: float = 1) -> None:
        super().__init__(autocast=False)
        limit = gain * np.sqrt(6 / (inputs + units))
        self.kernel = self.parameter("kernel", rng.uniform(-limit, limit, (inputs, units)))
        self.bias = self.parameter("bias", np.zeros(units))

    def call(self, values: tf.Tensor) -> tf.Tensor:
        return values @ tf.cast(self.kernel, values.dtype) + tf.cast(self.bias, values.dtype)


class DenseBlock(Part):
    """Dense, LayerNorm, GELU and Dropout for each hidden size, then a projection.

    As a residual branch the projection starts at zero, so training starts from the embeddings.
    """

    def __init__(
        self, sizes: Sequence[int], dropout: float, residual: bool, rng: np.random.Generator
    ) -> None:
        super().__init__(autocast=False)
        self.sizes, self._dropout = tuple(sizes), dropout
        self.hidden = [Dense(*pair, rng) for pair in zip(sizes[:-2], sizes[1:-1], strict=True)]
        self.projection = Dense(sizes[-2], sizes[-1], rng, gain=0 if residual else 1)

    def call(self, values: tf.Tensor, noise: Noise) -> tf.Tensor:
        for dense in self.hidden:
            values = dense(values)
            values = rms_norm(values - tf.reduce_mean(values, -1, keepdims=True))
            values = noise.dropout(tf.nn.gelu(values, approximate=True), self._dropout)
        return self.projection(values) * self.sizes[-2] ** -0.5


class Table(Part):
    """Embeddings that are read and updated by row. Row 0 stands for "none" and reads as zeros."""

    def __init__(self, rows: int, dim: int, rng: np.random.Generator, scale: float) -> None:
        super().__init__(autocast=False)
        start = rng.standard_normal((rows + 1, dim), np.float32) * np.float32(scale)
        self.rows = self.parameter("rows", start)

    def call(self, rows: tf.Tensor) -> tf.Tensor:
        # Under a distribution strategy, `tf.gather` would copy the whole table first.
        return tf.where(rows[:, None] > 0, self.rows.sparse_read(rows), 0)


class FeatureLayer(Part):
    """A dense layer over a table's features: its sparse tokens and its pretrained vectors."""

    def __init__(
        self, tokens: int, width: int, dim: int, rng: np.random.Generator, scale: float
    ) -> None:
        super().__init__(autocast=False)
        self.tokens = Table(tokens, dim, rng, scale)
        self.vectors = self.parameter("vectors", rng.normal(0, scale, (width, dim)))

    def call(self, bags: dict[str, tf.Tensor]) -> tf.Tensor:
        weighted = self.tokens(bags["token"]) * bags["weight"][:, None]
        pooled = tf.math.unsorted_segment_sum(weighted, bags["row"], tf.shape(bags["vector"])[0])
        return pooled + bags["vector"] @ self.vectors if self.vectors.shape[0] else pooled


def rms_norm(values: tf.Tensor) -> tf.Tensor:
    return values * tf.math.rsqrt(tf.reduce_mean(tf.square(values), -1, keepdims=True) + 1e-6)


def unit_length(values: tf.Tensor) -> tf.Tensor:
    values = tf.cast(values, tf.float32)
    return values * tf.math.rsqrt(tf.reduce_sum(tf.square(values), -1, keepdims=True) + 1e-6)
