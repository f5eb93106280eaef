"""Feeds batches to TensorFlow."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from towerline.data import ITEM, SLICE, USER, EventLog
from towerline.features.batching.batches import BatchLayout, Events, TrainingBatches
from towerline.features.batching.workers import BatchWorkers

if TYPE_CHECKING:
    import tensorflow as tf

DEFAULT_LAYOUT = BatchLayout()


class TfDatasetGenerator:
    """Gives a fitted `FeatureExtractor` its `make_dataset`."""

    def make_batches(
        self: Any,
        log: EventLog,
        layout: BatchLayout = DEFAULT_LAYOUT,
        slices: Sequence[int] | None = None,
        already_trained: Sequence[int] | None = None,
    ) -> TrainingBatches:
        """Batches of the events in `slices`. Those of `already_trained` slices weigh less."""
        events = Events(
            self.transform(log, slices),
            self.transform_contexts(log, slices) if self.schema.context else None,
            self.user_features_,
            self.item_features_,
            self.schema.clock,
            self._in_slices(log, slices, already_trained) if already_trained else None,
        )
        return TrainingBatches(events, layout)

    def _in_slices(
        self: Any, log: EventLog, slices: Sequence[int] | None, chosen: Sequence[int]
    ) -> np.ndarray:
        """For each event that `transform` keeps of `slices`, whether it is in a `chosen` one."""
        known_user = self.user_codes(log.user_ids) >= 0
        known_item = self.item_codes(log.item_ids) >= 0
        parts = []
        for batch in log.batches([USER, ITEM, SLICE], slices):
            known = known_user[batch[USER].indices] & known_item[batch[ITEM].indices]
            parts.append(np.isin(batch[SLICE].to_numpy()[known], chosen))
        return np.concatenate(parts)

    def make_dataset(
        self, source: EventLog | TrainingBatches | BatchWorkers, numbers: range | None = None
    ) -> "tf.data.Dataset":  # noqa: UP037  (unquoted, `inspect.signature` fails on it)
        """The batches with these `numbers`, or else one epoch, built ahead of the step.

        Each element has this shape; docs/model.md describes the leaves.

            query:      user_id, user_features, context, history, segment
            candidate:  item_id, item_features
            negatives:  item_id, item_features, log_probability
            weight
        """
        import tensorflow as tf

        batches = self.make_batches(source) if isinstance(source, EventLog) else source
        numbers = range(batches.per_epoch) if numbers is None else numbers
        example = batches[0]
        leaves = tf.nest.flatten(example)

        def load(number: tf.Tensor) -> Any:
            loaded = tf.numpy_function(
                lambda number: tf.nest.flatten(batches[int(number)]),
                [number],
                [leaf.dtype for leaf in leaves],
            )
            for tensor, leaf in zip(loaded, leaves, strict=True):
                tensor.set_shape([None, *leaf.shape[1:]])
            return tf.nest.pack_sequence_as(example, loaded)

        steps = tf.data.Dataset.range(numbers.start, numbers.stop, numbers.step)
        # Nothing here is tunable, and closing the iterator can wait seconds for the tuner's thread.
        options = tf.data.Options()
        options.autotune.enabled = False
        loaded = steps.map(tf.autograph.experimental.do_not_convert(load))
        return loaded.prefetch(8).with_options(options)
