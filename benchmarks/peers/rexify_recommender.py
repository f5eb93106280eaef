"""Rexify, as its README uses it, but with shuffled events and each user's very latest history."""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import tensorflow as tf
from rexify import FeatureExtractor, Recommender
from rexify.data import Events
from rexify.schema import Schema

from benchmarks.peers.job import Job


def write_table(job: Job, entity: str) -> tuple[str, dict[str, str]]:
    """A user or item table in the two types that Rexify has: its path and its columns."""
    table, types = job.features(f"{entity}s")
    columns, kinds = {f"{entity}_id": table.index}, {}
    for name, kind in types.items():
        if kind == "number":
            columns[name], kinds[name] = pd.to_numeric(table[name]).fillna(0), "number"
        elif kind in ("category", "categories"):
            columns[name], kinds[name] = "c" + table[name].str.split("|").str[0], "category"
    if not kinds:
        columns["constant"], kinds["constant"] = "c", "category"
    path = str(job.folder / f"rexify-{entity}s.csv")
    pd.DataFrame(columns).to_csv(path, index=False)
    return path, kinds


def latest_items(job: Job, window: int) -> np.ndarray:
    """Each tested user's last items, padded on the left as Rexify pads."""
    last = job.events.groupby("user").tail(window)
    histories = np.full((job.n_users, window), job.n_items, np.int32)
    histories[last["user"], -1 - last.groupby("user").cumcount(ascending=False)] = last["item"]
    return histories[job.tested_users]


def main(job: Job) -> None:
    def lists() -> np.ndarray:
        query = {"user_id": tf.constant(job.tested_users, tf.int32), "history": histories}
        # Unless told that it is training, the tower swaps the history for one an event older.
        users = model.query_model(query, training=True)
        items = model.candidate_model({"item_id": tf.range(job.n_items)})
        return job.best_items(users.numpy(), items.numpy())

    def end_epoch(epoch: int, logs: dict) -> None:
        model.stop_training = not job.end_epoch(lists)

    tf.keras.utils.set_random_seed(0)
    (users, user_kinds), (items, item_kinds) = write_table(job, "user"), write_table(job, "item")
    schema = Schema("user_id", "item_id", "time", "event_type", user_kinds, item_kinds)
    table = job.events.rename(columns={"user": "user_id", "item": "item_id"})
    events = Events(table.assign(event_type="interest"), schema)

    started = time.perf_counter()
    extractor = FeatureExtractor(schema, users=users, items=items)
    rows = extractor.fit(events).transform(events)
    job.feature_seconds = time.perf_counter() - started

    histories = tf.constant(latest_items(job, extractor.window_size))
    job.start_clock()
    dataset = rows.to_dataset().cache().shuffle(len(rows)).batch(job.settings["batch_size"])
    model = Recommender(**extractor.model_params)
    model.compile()
    reporter = tf.keras.callbacks.LambdaCallback(on_epoch_end=end_epoch)
    tf.keras.Model.fit(model, dataset.prefetch(2), epochs=10_000, callbacks=[reporter], verbose=0)


if __name__ == "__main__":
    main(Job(Path(sys.argv[1])))
