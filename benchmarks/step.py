"""What a training step costs as the catalogue and the number of users grow.

    python -m benchmarks.step [--sizes 10000 1000000]

Both sizes get the same settings and take turns, so that they share the machine's moods.
Batches are also timed with no step to wait for: built by one thread, and delivered to the training
loop as on a CPU and as on one GPU. The last needs no GPU, but as many cores as training would have.
"""

import argparse
import time
from collections.abc import Iterator
from itertools import count, islice
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

from towerline import FeatureExtractor, Recommender, Schema, Settings, ingest
from towerline.features.batching.workers import worker_count

EVENTS, STEPS, BATCHES, ROUNDS = 3_000_000, 30, 300, 5
# Enough for workers to start, and to use up what was built in advance meanwhile.
WARM_UP_BATCHES = 50
SCHEMA = Schema(user={"user": "id"}, item={"item": "id", "kind": "category"}, order="at")
FIXED = {
    "split": {"method": "none"},
    "model": {
        "embedding_dim": 64,
        "hidden_dims": [128],
        "attention_layers": 1,
        "history_length": 32,
        "dropout": 0.2,
    },
    "training": {"batch_size": 4096, "negative_count": 512, "epochs": 1, "time_budget": 0.1},
}


class Bench:
    """A model with `size` items, and a tenth as many users, after a few steps of training."""

    def __init__(self, size: int) -> None:
        from towerline.model.training.procedures import batches_for
        from towerline.model.training.step import TrainingStep

        rng = np.random.default_rng(0)
        ids = {"user": rng.integers(size // 10, size=EVENTS), "item": np.arange(EVENTS) % size}
        events = pd.DataFrame({**ids, "at": rng.permutation(EVENTS)})
        items = pd.DataFrame({"item": np.arange(size), "kind": rng.integers(100, size=size)})
        settings = Settings.checked(FIXED, "the benchmark's settings")
        log = ingest(SCHEMA, events, items=items, settings=settings)
        self.model = Recommender(FeatureExtractor(SCHEMA).fit(log), settings).train(log)
        # The budget only cuts that training short. The timed steps draw on all events.
        chosen = self.model.hyperparameters
        self.model.hyperparameters = chosen.model_copy(update={"latest_events": None})
        self.batches, self.step = batches_for(self.model, log, None), TrainingStep(self.model)
        self.feed = self.step.feed(self.batches, range(10**6))
        self.milliseconds()

    def milliseconds(self) -> float:
        """Of one step, with the input pipeline."""
        started = time.perf_counter()
        for _ in range(STEPS):
            self.step(next(self.feed), 1e-3, 100).numpy()
        return (time.perf_counter() - started) * 1000 / STEPS

    def building_milliseconds(self) -> float:
        return _milliseconds_each(map(self.batches.__getitem__, count()))

    def delivery_milliseconds(self, gpu: bool) -> float:
        """From one batch to the next, as the training loop gets them."""
        from towerline.model import devices
        from towerline.model.training.step import TrainingStep

        with patch.object(devices, "has_gpu", return_value=gpu):
            return _milliseconds_each(TrainingStep(self.model).feed(self.batches, range(10**6)))

    def round(self) -> list[float]:
        delivered = [self.delivery_milliseconds(gpu) for gpu in (False, True)]
        return [self.milliseconds(), self.building_milliseconds(), *delivered]


def _milliseconds_each(batches: Iterator[Any]) -> float:
    sum(1 for _ in islice(batches, WARM_UP_BATCHES))
    started = time.perf_counter()
    taken = sum(1 for _ in islice(batches, BATCHES))
    return (time.perf_counter() - started) * 1000 / taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=int, default=[10_000, 1_000_000])
    options = parser.parse_args()
    benches = [Bench(size) for size in options.sizes]
    times = np.median([[bench.round() for bench in benches] for _ in range(ROUNDS)], axis=0)
    print(
        "| Items | Step, ms | Of the first | Building a batch, ms | Delivered as on a CPU, ms "
        f"| As on a GPU (workers: {worker_count(has_gpu=True)}), ms |\n{'|--:' * 6}|"
    )
    for size, (step, *batch) in zip(options.sizes, times, strict=True):
        cells = " | ".join(f"{took:.2f}" for took in batch)
        print(f"| {size:,} | {step:.1f} | {step / times[0, 0]:.2f} | {cells} |")


if __name__ == "__main__":
    main()
