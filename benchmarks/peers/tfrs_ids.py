"""TensorFlow Recommenders' basic retrieval model: an embedding per id, and in-batch softmax."""

import os
import sys
from pathlib import Path

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import numpy as np
import tensorflow as tf
import tensorflow_recommenders as tfrs

from benchmarks.peers.job import Job


class IdsOnly(tfrs.Model):
    def __init__(self, n_users: int, n_items: int, dimensions: int) -> None:
        super().__init__()
        self.users = tf.keras.layers.Embedding(n_users, dimensions)
        self.items = tf.keras.layers.Embedding(n_items, dimensions)
        self.task = tfrs.tasks.Retrieval()

    def compute_loss(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.task(self.users(inputs[:, 0]), self.items(inputs[:, 1]))


def main(job: Job) -> None:
    def lists() -> np.ndarray:
        users = model.users(job.tested_users).numpy()
        return job.best_items(users, model.items.embeddings.numpy())

    def end_epoch(epoch: int, logs: dict) -> None:
        model.stop_training = not job.end_epoch(lists)

    tf.keras.utils.set_random_seed(0)
    pairs = job.events[["user", "item"]].to_numpy()
    job.start_clock()
    model = IdsOnly(job.n_users, job.n_items, job.settings["dimensions"])
    model.compile(optimizer=tf.keras.optimizers.legacy.Adagrad(job.settings["learning_rate"]))
    reporter = tf.keras.callbacks.LambdaCallback(on_epoch_end=end_epoch)
    model.fit(
        pairs, batch_size=job.settings["batch_size"], epochs=10_000, callbacks=[reporter], verbose=0
    )


if __name__ == "__main__":
    main(Job(Path(sys.argv[1])))
