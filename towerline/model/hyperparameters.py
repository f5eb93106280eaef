"""Hyperparameters, from the settings where they are given and else from the data."""

import math
from bisect import bisect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from pydantic import BaseModel

from towerline.config import Settings
from towerline.features import Histories
from towerline.model import devices
from towerline.robust import event_limit
from towerline.schema import Schema

USER_ID_EVENTS = 50
HORIZON_SPANS = 4
SET_LENGTH = 1024
# Each rule is a curve through these points, on a logarithmic scale, and flat beyond them.
# Few items do not fill 128 dimensions, and with very many the tables would double a job's memory.
DIM_BY_ITEMS = {4_000: 64, 12_000: 128, 200_000: 128, 600_000: 64}
NEGATIVES_BY_ITEMS = {4_000: 512, 12_000: 1024}
LENGTH_BY_HISTORY = {16: 32, 64: 64, 320: 128}
# The fewer events an item has, the sooner a model overfits.
DROPOUT_BY_DENSITY = {10: 0.4, 250: 0.05}
LAYERS_BY_DENSITY = {80: 1, 250: 2}
# Once the model overfits, the training loss drives the temperature down. That happens soonest on
# short sequences and on sets, so there it starts higher or is learned more slowly.
TEMPERATURE_BY_HISTORY = {16: 0.1, 48: 0.07}
TEMPERATURE_PACE_BY_HISTORY = {16: 0.01, 48: 0.1}
FEWEST_STEPS, MOST_EVENTS = 200, 50_000_000
# Under a time budget for fewer epochs than this, a smaller model that trains for more does better.
FEWEST_EPOCHS = 3
HIDDEN_DIMS = (128,)
EVENTS_A_SECOND_ON_CPU, EVENTS_A_SECOND_ON_GPU = 60_000, 500_000


class Architecture(BaseModel, frozen=True):
    """With the fitted features, this fixes the shapes of the towers' weights."""

    dim: int
    hidden_dims: tuple[int, ...]
    dropout: float
    history_length: int
    attention_layers: int
    ordered: bool
    use_ids: bool
    use_user_ids: bool
    use_history: bool
    user_id_events: int
    """A user needs this many events to get an id embedding: it would memorise a short history."""

    @property
    def query_length(self) -> int:
        """The positions read in serving. Mean pooling is cheap, so far more of a set is read."""
        return self.history_length if self.ordered else SET_LENGTH


class Hyperparameters(BaseModel, frozen=True):
    architecture: Architecture
    epochs: int
    batch_size: int
    negative_count: int
    horizon: int
    temperature: float
    temperature_pace: float
    """The temperature's learning-rate multiplier."""
    latest_events: int | None = None
    """Only this many of each user's events are trained on: a bot counts as one heavy user, and a
    short time budget goes to the newest events."""


@dataclass(frozen=True)
class Statistics:
    lengths: np.ndarray
    """Of all histories, shortest first."""
    items: int

    @classmethod
    def of(cls, histories: Histories, n_items: int) -> Self:
        items = int(np.count_nonzero(histories.item_counts(n_items)))
        return cls(np.sort(histories.lengths), items)

    @property
    def events(self) -> int:
        return int(self.lengths.sum())

    @property
    def typical_history(self) -> int:
        """The length of the history that a typical event belongs to."""
        return int(self.lengths[np.searchsorted(np.cumsum(self.lengths), self.events / 2)])

    def length_within(self, events: float) -> int:
        """The length to cut histories to, so that about that many events are left."""
        return bisect(range(self.lengths[-1]), events, key=lambda n: self.lengths.clip(0, n).sum())


def choose_hyperparameters(
    data: Statistics, schema: Schema, settings: Settings, span: int | None
) -> Hyperparameters:
    """docs/model.md has these rules as a table."""
    model, training, ordered = settings.model, settings.training, schema.clock != "none"
    limit = event_limit(data.lengths)
    data = replace(data, lengths=data.lengths.clip(0, limit))
    affordable = _events_within(training.time_budget)
    short_of_time = data.events * FEWEST_EPOCHS > affordable
    # Short of time, every size is that of the smallest log.
    items, history = (1, 1) if short_of_time else (data.items, data.typical_history)
    density = data.events / data.items
    dropout = _on_curve(DROPOUT_BY_DENSITY, density) * (1 if ordered else 0.5)
    architecture = Architecture(
        dim=model.embedding_dim or _multiple(16, _on_curve(DIM_BY_ITEMS, items)),
        hidden_dims=HIDDEN_DIMS if model.hidden_dims is None else tuple(model.hidden_dims),
        dropout=round(dropout, 2) if model.dropout is None else model.dropout,
        history_length=model.history_length
        or _multiple(16, _on_curve(LENGTH_BY_HISTORY, history if ordered else 1)),
        attention_layers=model.attention_layers
        or round(_on_curve(LAYERS_BY_DENSITY, 1 if short_of_time else density)),
        ordered=ordered,
        use_ids=model.use_ids,
        use_user_ids=model.embeds_user_ids,
        use_history=model.use_history,
        user_id_events=USER_ID_EVENTS if model.use_history else 1,
    )
    batch_size = training.batch_size or _batch_size(data.events)
    passes = min(max(1.8 * math.log(density), 4) * (1 if ordered else 2), 10)
    enough = max(passes, min(FEWEST_STEPS * batch_size / data.events, 30))
    return Hyperparameters(
        architecture=architecture,
        epochs=training.epochs or round(min(enough, max(MOST_EVENTS / data.events, 2))),
        batch_size=batch_size,
        negative_count=training.negative_count
        or _multiple(64, _on_curve(NEGATIVES_BY_ITEMS, items)),
        horizon=HORIZON_SPANS * span if span else 0,
        temperature=model.temperature
        or round(
            _on_curve(TEMPERATURE_BY_HISTORY, data.typical_history if ordered else math.inf), 3
        ),
        temperature_pace=_on_curve(
            TEMPERATURE_PACE_BY_HISTORY, data.typical_history if ordered else 1
        ),
        latest_events=max(data.length_within(affordable), architecture.history_length)
        if ordered and affordable < data.events
        else limit,
    )


def _on_curve(points: Mapping[int, float], statistic: float) -> float:
    return float(np.interp(math.log(statistic), np.log(list(points)), list(points.values())))


def _multiple(step: int, value: float) -> int:
    return step * round(value / step)


def _batch_size(events: int) -> int:
    """Small batches learn more from an epoch, and large ones finish it sooner."""
    wanted = max(min(events / 100, 2048), events / 1000)
    return 2 ** int(np.clip(np.log2(wanted), 7, 14))


def keeping_sizes(
    chosen: Hyperparameters, earlier: Architecture, settings: Settings
) -> Hyperparameters:
    """For a warm start: the earlier embedding size stays until the data has moved well past it."""
    shape = chosen.architecture
    if settings.model.embedding_dim or abs(shape.dim - earlier.dim) > 16:
        return chosen
    return chosen.model_copy(update={"architecture": shape.model_copy(update={"dim": earlier.dim})})


def _events_within(seconds: float | None) -> float:
    """Roughly how many events can be trained on in that time."""
    if seconds is None:
        return math.inf
    replicas = devices.strategy().num_replicas_in_sync
    return (
        seconds
        * replicas
        * (EVENTS_A_SECOND_ON_GPU if devices.has_gpu() else EVENTS_A_SECOND_ON_CPU)
    )
