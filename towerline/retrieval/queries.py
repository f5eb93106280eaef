"""What is asked and what is answered, in the users' own ids."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field

from towerline.data.columns.scalars import read_id
from towerline.errors import TowerlineError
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


def as_number(value: Any, field: str) -> float:
    try:
        number = float(value)
    except (ValueError, TypeError, OverflowError):
        number = math.nan
    if math.isnan(number):
        raise TowerlineError(f"{field}: needs a number, not {value!r}")
    return number


def id_index(ids: Any) -> pd.Index:
    """Python strings, which look up and come back faster than Arrow's."""
    return pd.Index(np.asarray(ids, dtype=object), dtype=object)


def codes_of(index: pd.Index, ids: Sequence[str | None]) -> np.ndarray:
    """Positions in `index`, with -1 for ids that it lacks."""
    if len(ids) > 32:
        return index.get_indexer(id_index(ids))
    # `get_indexer` takes longer to start than a search takes to finish.
    return np.array([index.get_loc(one) if one in index else -1 for one in ids], np.intp)


def requested_codes(index: pd.Index, ids: Iterable[Any]) -> np.ndarray:
    """`codes_of`, for ids in any spelling that a file may have, such as `7`, `7.0` or `" 7"`."""
    given: Any = list(ids)
    codes = codes_of(index, given)
    for place in np.flatnonzero(codes < 0):
        if not pd.isna(given[place]):
            codes[place] = codes_of(index, [read_id(given[place], index)])[0]
    return codes
