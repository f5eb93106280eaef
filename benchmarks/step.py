"""What a training step costs as the catalogue and the number of users grow.

    python -m benchmarks.step [--sizes 10000 1000000]

Both sizes get the same settings and take turns, so that they share the machine's moods.
"""

import argparse
import time

import numpy as np
import pandas as pd

from towerline import FeatureExtractor, Recommender, Schema, Settings, ingest

EVENTS, STEPS, ROUNDS = 3_000_000, 30, 5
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

    def input_milliseconds(self) -> float:
        started = time.perf_counter()
        for number in range(STEPS):
            self.batches[number]
        return (time.perf_counter() - started) * 1000 / STEPS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=int, default=[10_000, 1_000_000])
    options = parser.parse_args()
    benches = [Bench(size) for size in options.sizes]
    times = np.median([[bench.milliseconds() for bench in benches] for _ in range(ROUNDS)], axis=0)
    print("| Items | Step, ms | Of the first | Building a batch, ms |\n|--:|--:|--:|--:|")
    for size, bench, took in zip(options.sizes, benches, times, strict=True):
        print(
            f"| {size:,} | {took:.1f} | {took / times[0]:.2f} | {bench.input_milliseconds():.1f} |"
        )


if __name__ == "__main__":
    main()
