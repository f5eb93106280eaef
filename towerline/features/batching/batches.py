"""The nested arrays that the towers read in training.

Each distinct user and item of a batch appears once, with its features; positions point at them.
Ids are codes plus one, so that 0 is "none": padding, an unknown user, an item without an id.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from towerline import ragged
from towerline.features.batching.masks import NegativeMasks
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

    def __getstate__(self) -> dict[str, Any]:
        """Without the working arrays, which each process makes for itself."""
        state: dict[str, Any] = vars(self) | {"_epochs": {}}
        state.pop("_masks", None)
        return state

    @cached_property
    def _masks(self) -> NegativeMasks:
        events, exclude_seen = self._events, self._layout.exclude_seen
        ordered = events.clock != "none"
        return NegativeMasks(events.histories, len(self._counts), ordered, exclude_seen)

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
        predicted = histories.items.take(targets)
        negatives, log_probability = sampler.draw(predicted[real], rng)

        users, of_run = distinct_codes(positions.users.take(positions.runs[:-1]))
        segment = of_run.repeat(np.diff(positions.runs)).reshape(targets.shape)
        read = items_at(histories, positions.previous)
        items, rows = distinct_codes(np.stack([read, predicted]))
        users, items = (
            _pad(users, sized("users", len(users))),
            _pad(items, sized("items", len(items))),
        )
        history = {
            "item": rows[0],
            "gap": time_gaps(histories, positions.users, positions.previous, events.clock),
            "target": rows[1],
            "masked": self._masks.of(positions, predicted, negatives),
        }
        return {
            "query": {
                "user_id": users + 1,
                "user_features": bags(events.user_features.take(users), "user", sized),
                "context": bags(self._contexts(targets, rng), "context", sized),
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

    def _contexts(self, targets: np.ndarray, rng: np.random.Generator) -> FeatureRows:
        if not (contexts := self._events.contexts):
            return FeatureRows.blank(targets.size, 0)
        hidden = rng.random(targets.shape) < CONTEXT_DROPOUT
        return contexts.take(np.where(hidden, -1, targets).ravel())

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


def bags(features: FeatureRows, name: str = "", sized: Sizer = lambda _, size: size) -> Batch:
    """Feature rows as flat (row, token, weight) entries. Padding entries weigh nothing."""
    size = sized(name, len(features.tokens))
    rows = ragged.row_of_each(features.offsets) if len(features.tokens) else features.tokens
    return {
        "row": _pad(rows.astype(np.int32), size, 0),
        "token": _pad(features.tokens + 1, size, 0),
        "weight": _pad(features.weights, size, 0),
        "vector": features.vectors,
    }


def distinct_codes(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct codes, always led by -1, and where each of `codes` stands among them."""
    # Sorting each code with its place in the low bits is several times faster than an argsort.
    keys = np.append(codes, np.int64(-1)) << 32 | np.arange(codes.size + 1)
    keys.sort()
    ascending = (keys >> 32).astype(np.int32)
    is_new = ragged.changes(ascending)
    places = np.empty(len(keys), np.int32)
    places[keys & 0xFFFFFFFF] = is_new.cumsum(dtype=np.int32) - 1
    return ascending.compress(is_new), places[:-1].reshape(codes.shape)


def _pad(values: np.ndarray, size: int, fill: int = -1) -> np.ndarray:
    padded = np.full(size, fill, values.dtype)
    padded[: len(values)] = values
    return padded
