"""The layers that both towers are made of."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
import tf_keras as keras

from towerline.model.hyperparameters import Architecture
from towerline.model.ops import gelu, keep_rows, read_rows, rms_norm, scale_rows, take_rows

EMBEDDING_SCALE = 0.05
MASK_POOL = 2048


class Noise:
    """Stateless dropout: a function of a seed, and off without one.

    Drawing a random number per element takes a large share of a CPU step, so each use takes its
    masks from a fixed pool, at a random place.
    """

    def __init__(self, seed: tf.Tensor | None = None) -> None:
        self._seed = seed  # [2]; None outside training
        self._draws = 0
        self._pools: dict[tuple[int, float], tf.Tensor] = {}

    @property
    def is_on(self) -> bool:
        return self._seed is not None

    def dropout(self, values: tf.Tensor, rate: float) -> tf.Tensor:
        if self._seed is None or not rate:
            return values
        key = values.shape[1], rate
        if key not in self._pools:
            kept = np.random.default_rng(0).random((MASK_POOL, key[0])) >= rate
            self._pools[key] = tf.constant((kept / (1 - rate)).astype(np.float32))
        rows = tf.cast(self._uniform(values) * MASK_POOL, tf.int32)
        return values * tf.cast(tf.gather(self._pools[key], rows), values.dtype)

    def drop_rows(self, values: tf.Tensor, rate: float) -> tf.Tensor:
        """Blank whole rows, as they will be for an unknown user or a new item."""
        if self._seed is None or not rate:
            return values
        return keep_rows(values, self._uniform(values) >= rate)

    def _uniform(self, values: tf.Tensor) -> tf.Tensor:
        self._draws += 1
        return tf.random.stateless_uniform(
            tf.shape(values)[:1], self._seed + tf.constant([0, self._draws])
        )


class Layer(keras.layers.Layer):
    """A layer whose weights exist from the start, so that it can be loaded without a trace."""

    @property
    def has_keras_layers(self) -> bool:
        """Whether a subclass has added stock layers, which make their weights in a first call."""
        return not all(isinstance(layer, Layer) for layer in self.submodules)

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


class Dense(Layer):
    """A matrix with Xavier initialisation, computing in the precision of its input."""

    def __init__(self, inputs: int, units: int, rng: np.random.Generator, gain: float = 1) -> None:
        super().__init__(autocast=False)
        limit = gain * np.sqrt(6 / (inputs + units))
        self.kernel = self.parameter("kernel", rng.uniform(-limit, limit, (inputs, units)))

    def call(self, values: tf.Tensor, scale: float = 1, centred: bool = False) -> tf.Tensor:
        # Scaling and centring (LayerNorm's mean) are cheaper on the kernel than on the result.
        kernel = self.kernel * scale
        if centred:
            kernel -= tf.reduce_mean(kernel, axis=1, keepdims=True)
        return values @ tf.cast(kernel, values.dtype)


class DenseBlock(Layer):
    """Dense, LayerNorm, GELU and Dropout for each hidden size, then a projection.

    The first layer reads its inputs concatenated. It has a kernel for each, so that an input with
    a row per user is multiplied once, not at each of the user's positions.
    As a residual branch the projection starts at zero, so training starts from the embeddings.
    """

    def __init__(
        self, inputs: int, shape: Architecture, residual: bool, rng: np.random.Generator
    ) -> None:
        super().__init__(autocast=False)
        widths = [*shape.hidden_dims, shape.dim]
        self.sizes, self._dropout = (inputs * shape.dim, *widths), shape.dropout
        gains = [1] * len(shape.hidden_dims) + [0 if residual else 1]
        self.first = [Dense(shape.dim, widths[0], rng, gains[0]) for _ in range(inputs)]
        self.later = [Dense(widths[n - 1], widths[n], rng, gains[n]) for n in range(1, len(widths))]
        self.biases = [self.parameter("bias", rng.normal(0, 0.01, width)) for width in widths[:-1]]

    def call(self, inputs: Sequence[tuple[tf.Tensor, tf.Tensor | None]], noise: Noise) -> tf.Tensor:
        """Each input comes with the rows of it that are wanted, or None for all in order."""
        terms = []
        for dense, (values, rows) in zip(self.first, inputs, strict=True):
            term = dense(values, centred=bool(self.later))
            terms.append(term if rows is None else take_rows(term, rows))
        values = tf.add_n(terms)
        for dense, bias in zip(self.later, self.biases, strict=True):
            values = tf.nn.bias_add(values, tf.cast(bias - tf.reduce_mean(bias), values.dtype))
            values = noise.dropout(gelu(rms_norm(values)), self._dropout)
            values = dense(values, values.shape[1] ** -0.5, centred=dense is not self.later[-1])
        return values


class Table(Layer):
    """Embeddings that are read and updated by row. Row 0 stands for "none" and reads as zeros."""

    def __init__(self, rows: int, dim: int, rng: np.random.Generator, scale: float) -> None:
        super().__init__(autocast=False)
        start = rng.standard_normal((rows + 1, dim), np.float32) * np.float32(scale)
        self.rows = self.parameter("rows", start)

    def call(self, rows: tf.Tensor) -> tf.Tensor:
        return keep_rows(read_rows(self.rows, rows), rows > 0)


class FeatureLayer(Layer):
    """A dense layer over a table's features: its sparse tokens and its pretrained vectors."""

    def __init__(
        self, tokens: int, width: int, dim: int, rng: np.random.Generator, scale: float
    ) -> None:
        super().__init__(autocast=False)
        self.tokens = Table(tokens, dim, rng, scale)
        self.vectors = self.parameter("vectors", rng.normal(0, scale, (width, dim)))

    def call(self, bags: dict[str, tf.Tensor]) -> tf.Tensor:
        weighted = scale_rows(read_rows(self.tokens.rows, bags["token"]), bags["weight"])
        pooled = tf.math.unsorted_segment_sum(weighted, bags["row"], tf.shape(bags["vector"])[0])
        return pooled + bags["vector"] @ self.vectors if self.vectors.shape[0] else pooled
