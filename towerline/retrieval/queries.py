"""What is asked, in the users' own ids, and what is found, as codes."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import IntEnum
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from pydantic import AfterValidator, BeforeValidator, Field

from towerline.data.columns.scalars import read_id
from towerline.errors import TowerlineError
from towerline.index.keys import items_of, scores_of
from towerline.strict import StrictModel, one_or_several


def _id_as_text(value: Any) -> Any:
    try:
        return value if isinstance(value, str) else read_id(value)
    except TowerlineError as error:
        raise ValueError(str(error)) from None


Id = Annotated[str, BeforeValidator(_id_as_text)]
Ids = Annotated[tuple[Id, ...], Field(fail_fast=True)]
MOST_GIVEN = 10_000
GivenItems = Annotated[Ids, Field(max_length=MOST_GIVEN), BeforeValidator(one_or_several)]
Value = str | bool | int | float | Annotated[list[str | int | float], Field(fail_fast=True)] | None


def _in_utc_by_default(time: datetime) -> datetime:
    return time if time.tzinfo else time.replace(tzinfo=UTC)


Time = Annotated[datetime, AfterValidator(_in_utc_by_default)]


def _from_a_frame(time: Any) -> Any:
    time = pd.Timestamp(time) if isinstance(time, np.datetime64) else time
    return None if time is pd.NaT else time


class Event(StrictModel):
    """Something that a user did after the model was trained."""

    item: Id
    type: Id | None = None
    """One of the schema's event types. Without one, the event weighs 1."""
    time: Annotated[Time | None, BeforeValidator(_from_a_frame)] = None
    """In ISO 8601, or epoch seconds or milliseconds. Without one, the event is happening now."""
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
    """Fresh events or their item ids, oldest first. They join a known user's stored events."""
    features: dict[str, Value] = Field(default_factory=dict)
    """Values of the schema's user columns. They replace all of a known user's stored ones."""
    context: dict[str, Value] = Field(default_factory=dict)
    """Values of the schema's context columns."""


class Basket(StrictModel):
    """The items of `together` or `rerank`."""

    items: GivenItems


class Reason(IntEnum):
    NONE = 0
    ITEM = 1
    TREND = 2
    PROFILE = 3
    BOOST = 4
    RESERVE = 5
    PIN = 6


@dataclass(frozen=True)
class Ranking:
    """A list for each of n queries."""

    items: np.ndarray
    """int32[n, k] positions in `Retriever.item_ids`, best first; -1 pads a short list."""
    scores: np.ndarray
    """float32[n, k]; minus infinity pads a short list."""
    personal: np.ndarray
    """bool[n]; False where nothing is known of the user, and the list is by popularity."""
    reasons: np.ndarray | None = None
    """int8[n, k], each a `Reason`. It is given with `explain`."""
    causes: np.ndarray | None = None
    """With `explain`, int32[n, k]: the item of each `Reason.ITEM`, or -1."""

    @classmethod
    def from_keys(cls, keys: np.ndarray, personal: np.ndarray) -> Ranking:
        return cls(items_of(keys), scores_of(keys), personal)

    def page(self, offset: int, k: int) -> Self:
        """These places, padded where the lists end before them."""
        if not offset and k == self.items.shape[1]:
            return self

        def cut(places: Any, padding: float) -> Any:
            if places is None:
                return None
            kept = places[:, offset : offset + k]
            return np.pad(kept, ((0, 0), (0, k - kept.shape[1])), constant_values=padding)

        lists = cut(self.items, -1), cut(self.scores, -np.inf), self.personal
        return type(self)(*lists, cut(self.reasons, 0), cut(self.causes, -1))


def as_number(value: Any, field: str) -> float:
    try:
        number = float(value)
    except ValueError, TypeError, OverflowError:
        number = math.nan
    if math.isnan(number):
        raise TowerlineError(f"{field}: needs a number, not {value!r}")
    return number
