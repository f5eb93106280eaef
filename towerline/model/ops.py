"""Row-wise operations with custom gradients.

Outside XLA every operation is a pass over memory, and TensorFlow's own gradients of these take two
to three times as many.
"""

from typing import Any

import tensorflow as tf

GELU_SLOPE = 1.702


def rms_norm(values: tf.Tensor) -> tf.Tensor:
    return _normalise(values, values.shape[1] ** 0.5)


def unit_length(values: tf.Tensor, times: float = 1) -> tf.Tensor:
    return _normalise(tf.cast(values, tf.float32), times)


def _normalise(values: tf.Tensor, length: float) -> tf.Tensor:
    @tf.custom_gradient
    def normalised(values: tf.Tensor) -> tuple[tf.Tensor, Any]:
        inverse = tf.math.rsqrt(_row_sums(tf.square(values)) + 1e-6)
        result = values * (inverse * length)

        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            along = _row_sums(upstream * result) * length**-2
            return (upstream - result * along) * (inverse * length)

        return result, gradient

    return normalised(values)


def _row_sums(values: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(values, axis=1, keepdims=True)


@tf.custom_gradient
def gelu(values: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """GELU in its sigmoid approximation."""
    gate = tf.sigmoid(GELU_SLOPE * values)
    result = values * gate
    return result, lambda upstream: upstream * (gate + GELU_SLOPE * (result - result * gate))


def scale_rows(values: tf.Tensor, factors: tf.Tensor) -> tf.Tensor:
    return values * tf.stop_gradient(tf.expand_dims(tf.cast(factors, values.dtype), 1))


def keep_rows(values: tf.Tensor, kept: tf.Tensor) -> tf.Tensor:
    return scale_rows(values, kept)


def take_rows(values: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """`tf.gather` with a dense gradient, for tensors that are not tables."""

    @tf.custom_gradient
    def taken(values: tf.Tensor) -> tuple[tf.Tensor, Any]:
        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            # In 16 bits, a GPU's atomic additions to one row take longer than the rest of the step.
            exact = tf.cast(upstream, tf.float32)
            summed = tf.math.unsorted_segment_sum(exact, rows, tf.shape(values)[0])
            return tf.cast(summed, values.dtype)

        return tf.gather(values, rows), gradient

    return taken(values)


def read_rows(table: tf.Variable, rows: tf.Tensor) -> tf.Tensor:
    """Rows of a variable. Of a mirrored one, `tf.gather` would copy the whole table first."""
    if not isinstance(table, tf.distribute.DistributedValues):
        return table.sparse_read(rows)
    return tf.raw_ops.ResourceGather(resource=table.handle, indices=rows, dtype=table.dtype)
