"""A public data set with its held-out events, and the one scorer that every system faces.

A data folder holds `schema.json`, `events.csv.gz`, maybe `users.csv.gz` and `items.csv.gz`, and
`tasks.json`, as in `{"next": {"split": "last", "seen": "exclude"}}`. The split is `last` (each
user's last event), `time` or `sessions` (the last `days`) or `given` (in `test.csv.gz`).
"""

import json
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from towerline.metrics import ranking_metrics
from towerline.schema import Schema

LIST_LENGTH = 20
METRICS = ("ndcg@10", "recall@10", "recall@20")


class Task:
    """`train` is as the file had it. `events` is its signs of interest, as codes, oldest first."""

    def __init__(self, name: str, folder: Path, rule: dict[str, Any], log: pd.DataFrame) -> None:
        self.name, self.folder, self.rule, self.seen = name, folder, rule, rule["seen"]
        self.schema = Schema.load(folder / "schema.json")
        self.train, held_out = self._split(log)
        past, future = self._interest(self.train), self._interest(held_out)
        self.user_ids = pd.Index(past["user"].unique())
        # Items that only the held-out events have come last, and count as misses when unlisted.
        self.item_ids = pd.Index(pd.concat([past["item"], future["item"]]).unique())
        self.events = self._encode(past).sort_values(["user", "time"], kind="stable")
        wanted = self._matrix(self._encode(future))
        if self.seen == "exclude":
            wanted = wanted > self._matrix(self.events)
        self.tested_users = np.flatnonzero(wanted.sum(axis=1))
        self._wanted = wanted[self.tested_users]

    @classmethod
    def load(cls, folder: Path, name: str | None = None) -> Self:
        """One of the folder's tasks, by default the first."""
        rules = json.loads((folder / "tasks.json").read_text())
        name = name or next(iter(rules))
        return cls(f"{folder.name}/{name}", folder, rules[name], _read(folder / "events.csv.gz"))

    def validation(self) -> Task:
        """The same task inside the training events, for choosing settings."""
        rule = self.rule | {"split": "random"} if self.rule["split"] == "given" else self.rule
        return Task(self.name, self.folder, rule, self.train)

    def table_file(self, name: str) -> Path | None:
        """The `users` or `items` table, where the data set has one."""
        file = self.folder / f"{name}.csv.gz"
        return file if file.exists() else None

    def features(self, name: str) -> pd.DataFrame:
        """The schema's columns of the `users` or `items` in `events`, a row per code."""
        if name == "users":
            key, columns, ids = self.schema.user_id, self.schema.user_features, self.user_ids
        else:
            key, columns = self.schema.item_id, self.schema.item_features
            ids = self.item_ids[: self.events["item"].max() + 1]
        file = self.table_file(name)
        table = (_read(file) if file else self.train).drop_duplicates(key).set_index(key)
        return table.reindex(ids, fill_value="")[list(columns)].reset_index(drop=True)

    def score(self, lists: np.ndarray) -> dict[str, float]:
        """The mean figures of item codes, best first, a row for each of `tested_users`."""
        figures = ranking_metrics(lists, self._wanted, ks=(10, LIST_LENGTH))
        return {metric: float(figures[metric].mean()) for metric in METRICS}

    def score_table(self, table: pd.DataFrame) -> dict[str, float]:
        """The same, for rows of `user_id`, `item_id` and `rank`."""
        rows = self.user_ids[self.tested_users].get_indexer(table["user_id"])
        table, rows = table[rows >= 0], rows[rows >= 0]
        lists = np.full((len(self.tested_users), LIST_LENGTH), -1)
        lists[rows, table["rank"] - 1] = self.item_ids.get_indexer(table["item_id"])
        return self.score(lists)

    def _split(self, log: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        times = self._times(log)
        match self.rule["split"]:
            case "given":
                return log, _read(self.folder / "test.csv.gz")
            case "random":
                held_out = np.random.default_rng(0).random(len(log)) < 0.2
            case "time" | "sessions":
                held_out = times.max() - times <= self.rule["days"] * 24 * 3600
            case "last":
                by_user = times.groupby(log[self.schema.user_id])
                held_out = by_user.rank(method="min", ascending=False) == 1
            case other:
                raise ValueError(f"{self.name}: unknown split '{other}'")
        return log[~held_out], log[held_out]

    def _times(self, log: pd.DataFrame) -> pd.Series:
        if self.schema.clock == "none":
            return pd.Series(0, index=log.index)
        text = log[self.schema.timestamp or self.schema.order]
        if text.str.isdecimal().all():
            return text.astype(int)
        return (pd.to_datetime(text) - pd.Timestamp(0)) // pd.Timedelta(seconds=1)

    def _interest(self, log: pd.DataFrame) -> pd.DataFrame:
        schema = self.schema
        if schema.event_weights:
            liked = [kind for kind, weight in schema.event_weights.items() if weight > 0]
            log = log[log[schema.event_type].isin(liked)]
        columns = {"user": log[schema.user_id], "item": log[schema.item_id]}
        return pd.DataFrame(columns).assign(time=self._times(log))

    def _encode(self, events: pd.DataFrame) -> pd.DataFrame:
        coded = events.assign(
            user=self.user_ids.get_indexer(events["user"]),
            item=self.item_ids.get_indexer(events["item"]),
        )
        return coded[coded["user"] >= 0]

    def _matrix(self, events: pd.DataFrame) -> csr_array:
        places = (events["user"], events["item"])
        shape = (len(self.user_ids), len(self.item_ids))
        return csr_array((np.ones(len(events), bool), places), shape=shape)


def _read(file: Path) -> pd.DataFrame:
    return pd.read_csv(file, dtype=str, na_filter=False)
