"""Which devices train, and how they share their gradients."""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from towerline.errors import TowerlineError
from towerline.nodes import node_count


def has_gpu() -> bool:
    return bool(tf.config.list_physical_devices("GPU"))


def require_gpu() -> None:
    if not has_gpu():
        raise TowerlineError(
            "this run asked for a GPU and TensorFlow finds none: "
            "use the image's GPU variant on a GPU node, or ask for 0 GPUs"
        )


def has_bfloat16_gpu() -> bool:
    """bfloat16 needs no loss scaling, but GPUs before Ampere only emulate it."""
    details = map(
        tf.config.experimental.get_device_details, tf.config.list_physical_devices("GPU")[:1]
    )
    return any(device.get("compute_capability", (0, 0)) >= (8, 0) for device in details)


@functools.cache
def strategy() -> tf.distribute.Strategy:
    """All nodes of `TF_CONFIG`, or else all of this node's devices."""
    if node_count() > 1:
        return tf.distribute.MultiWorkerMirroredStrategy()
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    if len(devices) > 1:
        return tf.distribute.MirroredStrategy([device.name for device in devices])
    return tf.distribute.get_strategy()


def average_over_replicas(gradients: Sequence[Any]) -> list[Any]:
    """Tables exchange only the rows that were used."""
    context = tf.distribute.get_replica_context()
    if context.num_replicas_in_sync == 1:
        return list(gradients)
    dense = [each for each in gradients if not isinstance(each, tf.IndexedSlices)]
    means = iter(context.all_reduce("MEAN", dense))
    return [
        tf.IndexedSlices(
            context.all_gather(each.values, axis=0) / context.num_replicas_in_sync,
            context.all_gather(each.indices, axis=0),
        )
        if isinstance(each, tf.IndexedSlices)
        else next(means)
        for each in gradients
    ]


def agreed(value: float) -> float:
    """The mean of every node's `value`. Nodes that decided by their own clocks would deadlock."""
    if not isinstance(strategy(), tf.distribute.MultiWorkerMirroredStrategy):
        return value
    each = strategy().run(lambda: tf.constant(value, tf.float64))
    return float(strategy().reduce("MEAN", each, axis=None))
