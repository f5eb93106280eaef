"""The nested arrays that the towers read in training.

Each distinct user and item of a batch appears once, with its features; positions point at them.
Ids are codes plus one, so that 0 is "none": padding, an unknown user, an item without an id.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from towerline import ragged
from towerline.features.batching.negatives import NegativeSampler, Source
from towerline.features.batching.packing import Epoch, Positions
from towerline.features.batching.targets import later_events
from towerline.features.histories import Histories
from towerline.features.query_batches import items_at, time_gaps
from towerline.features.rows import FeatureRows

Batch = dict[str, Any]
Sizer = Callable[[str, int], int]

# The share of targets drawn from later visits. The rest predict the next row, so that first
# visits are trained on too.
LATER_VISIT_SHARE = 0.8
CONTEXT_DROPOUT = 0.5
SEEN_LOOKBACK = 2048
# A refresh is short, so events that the model has not been trained on yet weigh more.
NEW_EVENT_WEIGHT = 3


@dataclass(frozen=True)
class BatchLayout:
    """How events become batches."""

    rows: int = 64
    length: int = 32
    negative_count: int = 512
    negatives: Source = "sampled"
    horizon: int = 0
    """How far past the next visit targets are drawn, in the clock's units."""
    exclude_seen: bool = False
    """Lists will leave out what a user has had, so those items are no negatives."""
    latest_events: int | None = None
    """How many of each user's events are trained on. By default, all."""
    seed: int = 0


@dataclass(frozen=True)
class Events:
    """Everything that training reads."""

    histories: Histories
    contexts: FeatureRows | None
    user_features: FeatureRows
    item_features: FeatureRows
    clock: str
    already_trained: np.ndarray | None = None
    """For each event, whether the model has been trained on it already."""


class TrainingBatches:
    """Batch `n` is a function of `n` and the seed, so training can resume and be sharded."""

    def __init__(self, events: Events, layout: BatchLayout) -> None:
        self._events, self._layout = events, layout
        self._counts = events.histories.item_counts(len(events.item_features))
        trained_on = int(events.histories.lengths.clip(0, layout.latest_events).sum())
        self.per_epoch = -(-trained_on // (layout.rows * layout.length))
        self._epochs: dict[int, tuple[Epoch, NegativeSampler]] = {}
        self._capacity: dict[str, int] = {}
        for number in range(min(self.per_epoch, 12)):
            self._build(number, self._observe)

    def __getitem__(self, number: int) -> Batch:
        return self._build(number, self._round_up)

    def _observe(self, name: str, size: int) -> int:
        self._capacity[name] = max(self._capacity.get(name, 0), int(size * 1.08) + 32)
        return size

    def _round_up(self, name: str, size: int) -> int:
        """XLA compiles once per shape, so sizes are padded to a capacity that seldom grows."""
        return -(-max(size, 1) // self._capacity[name]) * self._capacity[name]

    def _epoch(self, number: int) -> tuple[Epoch, NegativeSampler]:
        if (known := self._epochs.get(number)) is None:
            events, layout = self._events, self._layout
            rng = np.random.default_rng([layout.seed, number])
            ordered = events.clock != "none"
            known = (
                Epoch(events.histories, layout.length, ordered, rng, layout.latest_events),
                NegativeSampler(self._counts, layout.negative_count, layout.negatives, rng),
            )
            self._epochs = {number: known}
        return known

    def _build(self, number: int, sized: Sizer) -> Batch:
        events, layout, histories = self._events, self._layout, self._events.histories
        epoch, sampler = self._epoch(number // self.per_epoch)
        rng = np.random.default_rng([layout.seed, number, 1])
        positions = epoch.positions(number % self.per_epoch * layout.rows, layout.rows)
        real = positions.users >= 0
        targets = self._targets(positions, rng)
        negatives, log_probability = sampler.draw(histories.items[targets[real]], rng)

        users, segment = distinct_codes(positions.users)
        read = items_at(histories, positions.previous)
        items, rows = distinct_codes(np.stack([read, histories.items[targets]]))
        users, items = (
            _pad(users, sized("users", len(users))),
            _pad(items, sized("items", len(items))),
        )
        shown = np.where(rng.random(targets.shape) < CONTEXT_DROPOUT, -1, targets).ravel()
        contexts = (
            events.contexts.take(shown) if events.contexts else FeatureRows.blank(shown.size, 0)
        )
        history = {
            "item": rows[0],
            "gap": time_gaps(histories, positions.users, positions.previous, events.clock),
            "target": rows[1],
        }
        history["masked"] = self._masked(users, segment, positions.events, targets, negatives)
        return {
            "query": {
                "user_id": users + 1,
                "user_features": bags(events.user_features.take(users), "user", sized),
                "context": bags(contexts, "context", sized),
                "history": history,
                "segment": segment,
            },
            "candidate": {
                "item_id": items + 1,
                "item_features": bags(events.item_features.take(items), "item", sized),
            },
            "negatives": {
                "item_id": negatives.astype(np.int32) + 1,
                "item_features": bags(events.item_features.take(negatives), "negative", sized),
                "log_probability": log_probability.astype(np.float32),
            },
            "weight": self._weights(targets) * real,
        }

    def _weights(self, targets: np.ndarray) -> np.ndarray:
        histories, already_trained = self._events.histories, self._events.already_trained
        weights = histories.weights[targets]
        if already_trained is not None:
            weights[~already_trained[targets]] *= NEW_EVENT_WEIGHT
        return weights

    def _targets(self, positions: Positions, rng: np.random.Generator) -> np.ndarray:
        targets, histories = positions.events.copy(), self._events.histories
        if self._events.clock != "none":
            moved = (positions.previous >= 0) & (rng.random(targets.shape) < LATER_VISIT_SHARE)
            stops = histories.offsets[positions.users[moved] + 1]
            targets[moved] = later_events(
                histories, targets[moved], stops, self._layout.horizon, rng
            )
        return targets

    def _masked(
        self,
        users: np.ndarray,
        segment: np.ndarray,
        events: np.ndarray,
        targets: np.ndarray,
        negatives: np.ndarray,
    ) -> np.ndarray:
        """[rows, length, negatives]: accidental hits, and seen items where lists exclude those."""
        histories = self._events.histories
        column_of = np.zeros(len(self._counts) + 1, np.int32)  # 0: not among the negatives
        column_of[negatives] = np.arange(1, len(negatives) + 1)
        if self._layout.exclude_seen:
            starts, stops = ragged.bounds(histories.offsets, users)
            starts = np.maximum(starts, stops - SEEN_LOOKBACK)
            offsets, had = ragged.spans(starts, stops)
            columns = column_of[histories.items[had]]
            hits = np.flatnonzero(columns)
            rows = np.searchsorted(offsets, hits, side="right") - 1
            ordered = self._events.clock != "none"
            first_had = np.full((len(users), len(negatives)), SEEN_LOOKBACK, np.int16)
            ranks = had[hits] - starts[rows] if ordered else -1
            np.minimum.at(first_had, (rows, columns[hits] - 1), np.int16(ranks))
            now = np.clip(events - starts[segment], 0, SEEN_LOOKBACK).astype(np.int16)
            masked = first_had[segment] < now[..., None]
        else:
            masked = np.zeros((*segment.shape, len(negatives)), bool)
        columns = column_of[histories.items[targets]]
        masked[*np.nonzero(columns), columns[columns > 0] - 1] = True
        return masked


def bags(features: FeatureRows, name: str = "", sized: Sizer = lambda _, size: size) -> Batch:
    """Feature rows as flat (row, token, weight) entries. Padding entries weigh nothing."""
    size = sized(name, len(features.tokens))
    return {
        "row": _pad(ragged.row_of_each(features.offsets).astype(np.int32), size, 0),
        "token": _pad(features.tokens + 1, size, 0),
        "weight": _pad(features.weights, size, 0),
        "vector": features.vectors,
    }


def distinct_codes(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct codes, always led by -1, and where each of `codes` stands among them."""
    distinct, places = np.unique(np.append(codes, -1), return_inverse=True)
    return distinct.astype(np.int32), places[:-1].reshape(codes.shape).astype(np.int32)


def _pad(values: np.ndarray, size: int, fill: int = -1) -> np.ndarray:
    padded = np.full(size, fill, values.dtype)
    padded[: len(values)] = values
    return padded
