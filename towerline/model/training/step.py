"""One training step, on one device or on many."""

from collections.abc import Generator
from contextlib import ExitStack
from typing import Any

import numpy as np
import tensorflow as tf

from towerline.features.batching.batches import TrainingBatches
from towerline.features.batching.flat import WORD_BITS, FlatBatch, Leaf
from towerline.features.batching.workers import BatchWorkers, worker_count
from towerline.model import devices
from towerline.model.layers import Noise
from towerline.model.training.optimizer import Optimizer
from towerline.model.two_towers import TwoTowerModel


class TrainingStep:
    def __init__(self, model: TwoTowerModel) -> None:
        self._model, self._strategy = model, devices.strategy()
        self._variables = [each for each in model.trainable_variables if each.shape.num_elements()]
        with self._strategy.scope():
            self.optimizer = Optimizer(self._variables, model.hyperparameters.temperature_pace)
        alone = self._strategy.num_replicas_in_sync == 1
        compiled = model.settings.training.xla
        if compiled is None:
            compiled = devices.has_gpu()
        # XLA cannot compile the exchange of gradients between devices.
        self._compiled = alone and compiled
        self.function = tf.function(
            self._update if alone else self._update_replicas,
            jit_compile=self._compiled,
            autograph=False,
        )
        self._flat_functions: dict[tuple[Leaf, ...], Any] = {}

    def __call__(self, batch: Any, rate: float, step: int) -> tf.Tensor:
        """Apply update number `step`. Gives the loss, and how many negatives outscore."""
        function = self.function
        if isinstance(batch, FlatBatch):
            function, batch = self._flat_function(batch.leaves), batch.words
        return function(batch, tf.constant(rate, tf.float32), tf.constant(step, tf.int32))

    def feed(self, batches: TrainingBatches, steps: range) -> Generator[Any]:
        """Each step takes as many batches as there are replicas. Closing it ends its workers."""
        replicas, workers = self._strategy.num_replicas_in_sync, worker_count(devices.has_gpu())
        with ExitStack() as running:

            def dataset_of(numbers: range) -> tf.data.Dataset:
                built = running.enter_context(BatchWorkers(batches, numbers, workers))
                return self._model.extractor.make_dataset(built, numbers)

            def of_node(node: tf.distribute.InputContext) -> tf.data.Dataset:
                first = steps.start * replicas + node.input_pipeline_id
                return dataset_of(range(first, steps.stop * replicas, node.num_input_pipelines))

            if workers and self._compiled:
                built = running.enter_context(BatchWorkers(batches, steps, workers))
                for leaves, words in map(built.flat, steps):
                    yield FlatBatch(leaves, tf.constant(words))
            elif replicas == 1:
                yield from dataset_of(steps)
            else:
                yield from self._strategy.distribute_datasets_from_function(of_node)

    def _flat_function(self, leaves: tuple[Leaf, ...]) -> Any:
        """The step for flat batches of these shapes, which it takes apart on the device."""
        if (function := self._flat_functions.get(leaves)) is None:

            def update(words: tf.Tensor, rate: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
                return self._update(FlatBatch(leaves, words).nested(tensor_of), rate, step)

            # A concrete function is quicker to call.
            function = tf.function(update, jit_compile=True, autograph=False).get_concrete_function(
                tf.TensorSpec([leaves[-1].stop], tf.int32),
                tf.TensorSpec([], tf.float32),
                tf.TensorSpec([], tf.int32),
            )
            self._flat_functions[leaves] = function
        return function

    def _update(self, batch: dict[str, Any], rate: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        with tf.GradientTape() as tape:
            tape.watch(self._variables)  # raw reads of mirrored tables are not watched otherwise
            noise = Noise(tf.stack([step, 1000 * tf.cast(replica, tf.int32)]))
            loss, outscoring = self._model.loss_of(batch, noise)
            regularised = tf.add_n([loss, *self._model.losses])
        gradients = tape.gradient(regularised, self._variables, unconnected_gradients="zero")
        gradients = devices.average_over_replicas(gradients)
        self.optimizer.apply(gradients, rate, tf.cast(step, tf.float32))
        return tf.stack([loss, outscoring])

    def _update_replicas(self, *arguments: Any) -> tf.Tensor:
        return self._strategy.reduce("MEAN", self._strategy.run(self._update, arguments), axis=None)


def tensor_of(words: tf.Tensor, leaf: Leaf) -> tf.Tensor:
    """A leaf of a flat batch."""
    if leaf.dtype is not np.bool:
        return tf.reshape(tf.bitcast(words, leaf.dtype), leaf.shape)
    bits = words[:, None] & (1 << np.arange(WORD_BITS)).astype(np.int32)
    return tf.reshape(tf.reshape(tf.not_equal(bits, 0), [-1])[: leaf.size], leaf.shape)
