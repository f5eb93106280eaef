"""Sizes and schedules, from the settings where they are given and else from the data."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import BaseModel

from towerline.config import Settings
from towerline.features import Histories
from towerline.schema import Schema

USER_ID_EVENTS = 50


class Architecture(BaseModel, frozen=True):
    """All that is needed, beside the fitted features, to lay out the towers' weights."""

    dim: int
    hidden_dims: tuple[int, ...]
    dropout: float
    history_length: int
    attention_layers: int
    ordered: bool
    use_ids: bool
    use_history: bool
    user_id_events: int
    """A user needs this many events to get an id embedding: it would memorise a short history."""


class Plan(BaseModel, frozen=True):
    architecture: Architecture
    epochs: int
    batch_size: int
    negative_count: int
    horizon: int


@dataclass(frozen=True)
class Statistics:
    events: int
    items: int
    typical_history: float
    """The length of the history that a typical event belongs to."""

    @classmethod
    def of(cls, histories: Histories, n_items: int) -> Self:
        lengths = np.sort(histories.lengths)
        typical = lengths[np.searchsorted(np.cumsum(lengths), len(histories.items) / 2)]
        items = int(np.count_nonzero(histories.item_counts(n_items)))
        return cls(len(histories.items), items, float(typical))


def make_plan(data: Statistics, schema: Schema, settings: Settings, span: int | None) -> Plan:
    model, training = settings.model, settings.training
    dense = data.events / data.items > 150
    architecture = Architecture(
        dim=model.embedding_dim or 64,
        hidden_dims=tuple(model.hidden_dims),
        dropout=model.dropout if model.dropout is not None else 0.05 if dense else 0.3,
        history_length=model.history_length or (64 if data.typical_history > 32 else 32),
        attention_layers=model.attention_layers or (2 if dense else 1),
        ordered=schema.clock != "none",
        use_ids=model.use_ids,
        use_history=model.use_history,
        user_id_events=USER_ID_EVENTS if model.use_history else 1,
    )
    return Plan(
        architecture=architecture,
        epochs=training.epochs or 10,
        batch_size=training.batch_size or int(np.clip(data.events // 50, 128, 2048)),
        negative_count=training.negative_count or 512,
        horizon=4 * span if span else 0,
    )
