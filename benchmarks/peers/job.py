"""A peer's side of the benchmark: its inputs, its clock and its reports.

This runs in the peers' environments, so it needs only Python 3.10, numpy and pandas. A report is
a line on stdout; the benchmark scores the lists that came with it and answers on stdin.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

REPORT = "report "
SCORING_INTERVAL = 1.25
"""Lists are scored when the training time has grown by this factor."""


class Job:
    """Users and items are codes from 0. `events` has `user`, `item` and `time`, oldest first."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._job = json.loads((folder / "job.json").read_text())
        self.settings, self.list_length = self._job["settings"], self._job["list_length"]
        self.exclude_seen = self._job["seen"] == "exclude"
        arrays = np.load(folder / "events.npz")
        self.events = pd.DataFrame({name: arrays[name] for name in ("user", "item", "time")})
        self.tested_users = arrays["tested_users"]
        self.n_users, self.n_items = (int(self.events[name].max()) + 1 for name in ("user", "item"))
        self.feature_seconds: float | None = None
        self._epochs, self._trained, self._scored_at, self._started = 0, 0.0, 0.0, 0.0

    def features(self, name: str) -> tuple[pd.DataFrame, dict[str, str]]:
        """The feature columns of `users` or `items` as text, a row per code, and their types."""
        table = pd.read_csv(self.folder / f"{name}.csv", dtype=str, na_filter=False)
        return table.drop(columns="code"), self._job[name]

    def start_clock(self) -> None:
        self._started = time.perf_counter()

    def end_epoch(self, lists: Callable[[], np.ndarray]) -> bool:
        """Have the lists scored when that is due, off the clock. False means stop training."""
        self._trained += time.perf_counter() - self._started
        self._epochs += 1
        capped = self._trained * (1 + 1 / self._epochs) > self._job["cap"]
        go_on = True
        if capped or self._trained >= self._scored_at * SCORING_INTERVAL:
            self._scored_at = self._trained
            np.save(self.folder / "lists.npy", lists())
            report = {
                "seconds": self._trained,
                "capped": capped,
                "feature_seconds": self.feature_seconds,
            }
            print(f"\n{REPORT}{json.dumps(report)}", flush=True)
            go_on = json.loads(sys.stdin.readline())
        self.start_clock()
        return go_on

    def best_items(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Lists by inner product, from vectors of `tested_users` and of all items."""
        lists = []
        for start in range(0, len(users), 2048):
            scores = users[start : start + 2048] @ items.T
            if self.exclude_seen:
                rows = pd.Index(self.tested_users[start : start + 2048]).get_indexer(
                    self.events["user"]
                )
                scores[rows[rows >= 0], self.events["item"].to_numpy()[rows >= 0]] = -np.inf
            best = np.argpartition(scores, -self.list_length)[:, -self.list_length :]
            order = np.argsort(-np.take_along_axis(scores, best, axis=1))
            lists.append(np.take_along_axis(best, order, axis=1))
        return np.concatenate(lists)
