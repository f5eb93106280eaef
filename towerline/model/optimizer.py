"""The optimiser: its cost follows the rows that a batch used, not the size of the tables."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from towerline.model.kernels import read_rows

BETA_1, BETA_2, EPSILON = 0.9, 0.98, 1e-8
WEIGHT_DECAY = 0.01
# The training loss always gains from a lower temperature once items are learnt by heart. At a
# slower pace it still finds its level on plentiful data, and does not race there on scarce data.
TEMPERATURE_PACE = 0.1


class Optimizer:
    """Muon for the kernels of dense layers, and AdamW for everything else.

    Rows of a table that no gradient reached keep their values and their moments.
    """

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
            if isinstance(gradient, tf.IndexedSlices):
                small = slots[0].shape[0] <= (gradient.indices.shape[0] or 0)
                (_update_small_table if small else self._update_rows)(slots, gradient, move, shrink)
            elif is_kernel(slots[0]):
                _assign(slots[:2], _muon(gradient, slots[0], slots[1], rate, shrink))
            else:
                pace = move if gradient.shape.rank else move * TEMPERATURE_PACE
                _assign(
                    slots, _adam(gradient, slots, pace, shrink if gradient.shape.rank == 2 else 1)
                )

    def _update_rows(self, slots: list[Any], gradient: Any, *factors: tf.Tensor) -> None:
        # `tf.unique` has no static shape. Instead one look-up of each row wins a scatter and
        # collects the row's gradient, and all its look-ups then write the same new value.
        rows, count = gradient.indices, tf.size(gradient.indices, tf.int64)
        self._look_up_of_row.scatter_update(tf.IndexedSlices(tf.range(count), rows))
        winner = read_rows(self._look_up_of_row, rows)
        summed = tf.gather(tf.math.unsorted_segment_sum(gradient.values, winner, count), winner)
        values = _adam(summed, [read_rows(slot, rows) for slot in slots], *factors)
        for slot, value in zip(slots, values, strict=True):
            slot.scatter_update(tf.IndexedSlices(value, rows))


def is_kernel(variable: tf.Variable) -> bool:
    return "kernel" in variable.name


def _update_small_table(slots: list[Any], gradient: Any, *factors: tf.Tensor) -> None:
    """With more look-ups than rows, one pass over the table is the cheaper way."""
    rows, count = gradient.indices, slots[0].shape[0]
    summed = tf.math.unsorted_segment_sum(gradient.values, rows, count)
    used = tf.math.unsorted_segment_sum(tf.ones_like(rows), rows, count)[:, None] > 0
    values = _adam(summed, slots, *factors)
    _assign(slots, [tf.where(used, *pair) for pair in zip(values, slots, strict=True)])


def _assign(slots: list[tf.Variable], values: list[tf.Tensor]) -> None:
    for slot, value in zip(slots, values, strict=True):
        slot.assign(value)


def _adam(gradient: Any, slots: list[Any], move: Any, shrink: Any) -> list[Any]:
    value, mean, square = slots
    mean = BETA_1 * mean + (1 - BETA_1) * gradient
    square = BETA_2 * square + (1 - BETA_2) * tf.square(gradient)
    return [shrink * value - move * mean / (tf.sqrt(square) + EPSILON), mean, square]


def _muon(gradient: Any, value: Any, mean: Any, rate: Any, shrink: Any) -> list[Any]:
    """Move along the momentum with its singular values evened out (Jordan et al., 2024)."""
    mean = BETA_1 * mean + (1 - BETA_1) * gradient
    ahead = BETA_1 * mean + (1 - BETA_1) * gradient
    tall = value.shape[0] > value.shape[1]
    even = ahead / (tf.norm(ahead) + 1e-12)
    for _ in range(5):  # a Newton-Schulz iteration, on the smaller of the two Gram matrices
        gram = tf.matmul(even, even, transpose_a=tall, transpose_b=not tall)
        blend = (2.0315 * gram) @ gram - 4.775 * gram
        even = 3.4445 * even + (even @ blend if tall else blend @ even)
    # At this size a step is as large as a typical one of Adam's, so one rate serves both.
    return [shrink * value - rate * 0.2 * max(value.shape) ** 0.5 * even, mean]
