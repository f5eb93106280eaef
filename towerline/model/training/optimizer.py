"""The optimiser, with sparse updates: its cost follows the batch, not the size of the tables."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from towerline.model.ops import read_rows

BETA_1, BETA_2, EPSILON = 0.9, 0.98, 1e-8
WEIGHT_DECAY = 0.01


class Optimizer:
    """Muon for the kernels of dense layers, RMSprop for tables, and AdamW for everything else.

    Rows of a table that no gradient reached stay as they are. Rows have no momentum: a rare item
    would get the rest of its update only at its next event, many steps later.
    """

    def __init__(self, variables: Sequence[tf.Variable], scalar_rate: float = 1) -> None:
        self._scalar_rate = scalar_rate
        self._slots = [[variable, *_moments_for(variable)] for variable in variables]
        most_rows = max(variable.shape[0] for variable in variables if variable.shape.rank)
        self._look_up_of_row = tf.Variable(tf.zeros(most_rows, tf.int64), trainable=False)

    @property
    def moments(self) -> list[tf.Variable]:
        return [moment for slots in self._slots for moment in slots[1:]]

    def apply(self, gradients: Sequence[Any], rate: tf.Tensor, step: tf.Tensor) -> None:
        """Apply update number `step`, counted from 1."""
        # The moments' bias corrections are folded into the rate.
        move = rate * tf.sqrt(1 - BETA_2**step)
        decay = 1 - rate * WEIGHT_DECAY
        for slots, gradient in zip(self._slots, gradients, strict=True):
            if is_table(slots[0]):
                if not isinstance(gradient, tf.IndexedSlices):  # No layer reads it.
                    continue
                small = slots[0].shape[0] <= (gradient.indices.shape[0] or 0)
                (_update_small_table if small else self._update_rows)(slots, gradient, move, decay)
                continue
            gradient = tf.convert_to_tensor(gradient)  # Keras's own Embedding gives slices.
            if is_kernel(slots[0]):
                _assign(slots, _muon(gradient, slots[0], slots[1], rate, decay))
            else:
                size = move / (1 - BETA_1**step) * (1 if gradient.shape.rank else self._scalar_rate)
                _assign(
                    slots, _adam(gradient, slots, size, decay if gradient.shape.rank == 2 else 1)
                )

    def _update_rows(self, slots: list[Any], gradient: Any, *factors: tf.Tensor) -> None:
        # `tf.unique` has no static shape. Instead one look-up of each row wins a scatter and
        # collects the row's gradient, and all its look-ups then write the same new value.
        rows, count = gradient.indices, tf.size(gradient.indices, tf.int64)
        self._look_up_of_row.scatter_update(tf.IndexedSlices(tf.range(count), rows))
        winner = read_rows(self._look_up_of_row, rows)
        summed = tf.gather(tf.math.unsorted_segment_sum(gradient.values, winner, count), winner)
        values = _rms_prop(summed, [read_rows(slot, rows) for slot in slots], *factors)
        for slot, value in zip(slots, values, strict=True):
            slot.scatter_update(tf.IndexedSlices(value, rows))


def is_kernel(variable: tf.Variable) -> bool:
    return "kernel" in variable.name and variable.shape.rank == 2


def is_table(variable: tf.Variable) -> bool:
    return variable.name.rpartition("/")[2].startswith("rows:")


def _moments_for(variable: tf.Variable) -> list[tf.Variable]:
    count = 1 if is_kernel(variable) or is_table(variable) else 2
    return [tf.Variable(tf.zeros(variable.shape), trainable=False) for _ in range(count)]


def _update_small_table(slots: list[Any], gradient: Any, *factors: tf.Tensor) -> None:
    """With more look-ups than rows, one pass over the table is the cheaper way."""
    rows, count = gradient.indices, slots[0].shape[0]
    summed = tf.math.unsorted_segment_sum(gradient.values, rows, count)
    used = tf.math.unsorted_segment_sum(tf.ones_like(rows), rows, count)[:, None] > 0
    values = _rms_prop(summed, slots, *factors)
    _assign(slots, [tf.where(used, *pair) for pair in zip(values, slots, strict=True)])


def _assign(slots: list[tf.Variable], values: list[tf.Tensor]) -> None:
    for slot, value in zip(slots, values, strict=True):
        slot.assign(value)


def _rms_prop(gradient: Any, slots: list[Any], move: Any, decay: Any) -> list[Any]:
    value, square = slots
    square = BETA_2 * square + (1 - BETA_2) * tf.square(gradient)
    return [decay * value - move * gradient * tf.math.rsqrt(square + EPSILON**2), square]


def _adam(gradient: Any, slots: list[Any], move: Any, decay: Any) -> list[Any]:
    value, mean, square = slots
    mean = BETA_1 * mean + (1 - BETA_1) * gradient
    square = BETA_2 * square + (1 - BETA_2) * tf.square(gradient)
    return [decay * value - move * mean / (tf.sqrt(square) + EPSILON), mean, square]


def _muon(gradient: Any, value: Any, mean: Any, rate: Any, decay: Any) -> list[Any]:
    """Nesterov momentum, orthogonalised (Jordan et al., 2024)."""
    mean = BETA_1 * mean + (1 - BETA_1) * gradient
    ahead = BETA_1 * mean + (1 - BETA_1) * gradient
    # At this size a step is as large as a typical one of Adam's, so one rate serves both.
    return [decay * value - rate * 0.2 * max(value.shape) ** 0.5 * _orthogonalised(ahead), mean]


@tf.function(autograph=False)  # traced once for all kernels of one shape
def _orthogonalised(matrix: tf.Tensor) -> tf.Tensor:
    tall = matrix.shape[0] > matrix.shape[1]
    update = matrix / (tf.norm(matrix) + 1e-12)
    for _ in range(5):  # a Newton-Schulz iteration, on the smaller of the two Gram matrices
        gram = tf.matmul(update, update, transpose_a=tall, transpose_b=not tall)
        blend = (2.0315 * gram) @ gram - 4.775 * gram
        update = 3.4445 * update + (update @ blend if tall else blend @ update)
    return update
