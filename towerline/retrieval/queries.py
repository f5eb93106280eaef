"""What is asked and what is answered, in the users' own ids."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from towerline.data.columns.scalars import read_id
from towerline.errors import TowerlineError
from towerline.index.keys import items_of, scores_of
from towerline.strict import StrictModel


def _id_as_text(value: Any) -> Any:
    try:
        return value if isinstance(value, str) else read_id(value)
    except TowerlineError as error:
        raise ValueError(str(error)) from None


Id = Annotated[str, BeforeValidator(_id_as_text)]
Ids = Annotated[tuple[Id, ...], Field(fail_fast=True)]
Value = str | bool | int | float | Annotated[list[str | int | float], Field(fail_fast=True)] | None


class Event(StrictModel):
    """Something that a user did after the model was trained."""

    item: Id
    type: Id | None = None
    """One of the schema's event types. Without one, the event weighs 1."""
    values: dict[str, Value] = Field(default_factory=dict)
    """The event's other columns that the schema's `ignore` and `dislike` test, such as a rating."""


def _as_event(value: Any) -> Any:
    return value if isinstance(value, Event | dict) else {"item": value}


class Query(StrictModel):
    """Whom a list is for. Every part is optional."""

    user: Id | None = None
    history: tuple[
        Annotated[Event, BeforeValidator(_as_event, json_schema_input_type=Event | str)], ...
    ] = Field(default=(), fail_fast=True)
    """Fresh events or their item ids, oldest first. They follow a known user's stored events."""
    features: dict[str, Value] = Field(default_factory=dict)
    """Values of the schema's user columns. They replace all of a known user's stored ones."""
    context: dict[str, Value] = Field(default_factory=dict)
    """Values of the schema's context columns."""


@dataclass(frozen=True)
class Recommendations:
    """One list, best first."""

    items: list[str]
    scores: list[float]
    personal: bool
    """False where nothing is known of the user or item asked about: the list is by popularity."""


@dataclass(frozen=True)
class Ranking:
    """A list for each of n queries."""

    items: np.ndarray
    """int32[n, k] positions in `Retriever.item_ids`, best first; -1 pads a short list."""
    scores: np.ndarray
    """float32[n, k]; minus infinity pads a short list."""
    personal: np.ndarray
    """bool[n]; False where nothing is known of the user, and the list is by popularity."""

    @classmethod
    def from_keys(cls, keys: np.ndarray, personal: np.ndarray) -> Ranking:
        return cls(items_of(keys), scores_of(keys), personal)

    def padded(self, k: int) -> Ranking:
        if k == self.items.shape[1]:
            return self
        extra = (0, 0), (0, k - self.items.shape[1])
        items = np.pad(self.items, extra, constant_values=-1)
        return Ranking(items, np.pad(self.scores, extra, constant_values=-np.inf), self.personal)


def as_number(value: Any, field: str) -> float:
    try:
        number = float(value)
    except ValueError, TypeError, OverflowError:
        number = math.nan
    if math.isnan(number):
        raise TowerlineError(f"{field}: needs a number, not {value!r}")
    return number
