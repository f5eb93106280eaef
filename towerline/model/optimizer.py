"""AdamW whose cost follows the rows that a batch used, not the size of the tables."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

BETA_1, BETA_2, EPSILON = 0.9, 0.98, 1e-8
WEIGHT_DECAY = 0.01


class RowAdamW:
    """Rows that no gradient reached keep their values and their moments."""

    def __init__(self, variables: Sequence[tf.Variable]) -> None:
        self._slots = [
            [variable, *(tf.Variable(tf.zeros(variable.shape), trainable=False) for _ in range(2))]
            for variable in variables
        ]
        most_rows = max(variable.shape[0] for variable in variables if variable.shape.rank)
        self._look_up_of_row = tf.Variable(tf.zeros(most_rows, tf.int64), trainable=False)

    @property
    def moments(self) -> list[tf.Variable]:
        return [moment for slots in self._slots for moment in slots[1:]]

    def apply(self, gradients: Sequence[Any], rate: tf.Tensor, step: tf.Tensor) -> None:
        """Apply update number `step`, counted from 1."""
        # Adam's two bias corrections, folded into one factor.
        move = rate * tf.sqrt(1 - BETA_2**step) / (1 - BETA_1**step)
        shrink = 1 - rate * WEIGHT_DECAY
        for slots, gradient in zip(self._slots, gradients, strict=True):
            if not isinstance(gradient, tf.IndexedSlices):
                factors = move, shrink if gradient.shape.rank == 2 else 1
                for slot, value in zip(slots, _adam(gradient, *slots, *factors), strict=True):
                    slot.assign(value)
            elif slots[0].shape[0] <= (gradient.indices.shape[0] or 0):
                self._update_small_table(slots, gradient, move, shrink)
            else:
                self._update_rows(slots, gradient, move, shrink)

    def _update_small_table(self, slots: list[Any], gradient: Any, *factors: tf.Tensor) -> None:
        """With more look-ups than rows, one pass over the table is the cheaper way."""
        rows, count = gradient.indices, slots[0].shape[0]
        summed = tf.math.unsorted_segment_sum(gradient.values, rows, count)
        used = tf.math.unsorted_segment_sum(tf.ones_like(rows), rows, count)[:, None] > 0
        for slot, value in zip(slots, _adam(summed, *slots, *factors), strict=True):
            slot.assign(tf.where(used, value, slot))

    def _update_rows(self, slots: list[Any], gradient: Any, *factors: tf.Tensor) -> None:
        # `tf.unique` has no static shape. Instead one look-up of each row wins a scatter and
        # collects the row's gradient, and all its look-ups then write the same new value.
        rows, count = gradient.indices, tf.size(gradient.indices, tf.int64)
        self._look_up_of_row.scatter_update(tf.IndexedSlices(tf.range(count), rows))
        winner = self._look_up_of_row.sparse_read(rows)
        summed = tf.gather(tf.math.unsorted_segment_sum(gradient.values, winner, count), winner)
        values = _adam(summed, *(slot.sparse_read(rows) for slot in slots), *factors)
        for slot, value in zip(slots, values, strict=True):
            slot.scatter_update(tf.IndexedSlices(value, rows))


def _adam(gradient: Any, value: Any, mean: Any, square: Any, move: Any, shrink: Any) -> list[Any]:
    mean = BETA_1 * mean + (1 - BETA_1) * gradient
    square = BETA_2 * square + (1 - BETA_2) * tf.square(gradient)
    return [shrink * value - move * mean / (tf.sqrt(square) + EPSILON), mean, square]
