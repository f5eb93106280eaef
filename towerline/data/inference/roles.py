"""Finding the user, item, time and event type among the columns of the events."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import pandas as pd

from towerline.data.header import match_columns, require_columns
from towerline.data.inference import names
from towerline.data.inference.sample import holds_dates, numbers_in
from towerline.errors import TowerlineError

NONE = "none"
_MOST_EVENT_TYPES = 30
# A column and the reason that it was chosen.
Found = dict[str, tuple[str, str]]


@dataclass(frozen=True)
class Roles:
    """Columns that the user has named. "none" says that the log has no such column."""

    user: str | None = None
    item: str | None = None
    timestamp: str | None = None
    order: str | None = None
    event_type: str | None = None


def find_roles(events: pd.DataFrame, given: Roles) -> Found:
    """The column of each role that the log has."""
    stated = {role: name for role, name in asdict(given).items() if name and name != NONE}
    columns = list(events.columns)
    require_columns(columns, {name: _flag(role) for role, name in stated.items()})
    positions = match_columns(columns, stated.values())
    found = {role: (columns[positions[name]], "as you said") for role, name in stated.items()}

    def free() -> list[str]:
        return [name for name in columns if name not in [taken for taken, _ in found.values()]]

    if "user" not in found:
        found["user"] = _user(events, free())
    if "item" not in found:
        found["item"] = _named_id("item", names.ITEM, events, free())
    if not given.timestamp and "order" not in found:
        found |= _one("timestamp", _times(events, free(), found), "it holds the events' times")
    if not given.order and "timestamp" not in found:
        orders = [n for n in free() if names.is_only(n, names.ORDER, names.EVENT)]
        orders = [name for name in orders if len(numbers_in(events[name]))]
        found |= _one("order", orders, "its name, and there is no timestamp")
    if not given.event_type:
        found |= _one("event_type", _event_types(events, free()), "its name and its few values")
    return found


def _flag(role: str) -> str:
    return f"--{role.replace('_', '-')}"


def _one(role: str, candidates: Sequence[str], reason: str) -> Found:
    if len(candidates) > 1:
        raise _undecided(role, candidates)
    return {role: (candidates[0], reason)} if candidates else {}


def _undecided(role: str, candidates: Sequence[str]) -> TowerlineError:
    return TowerlineError(
        f"cannot tell which column is the {role.replace('_', ' ')}; the candidates are "
        f"{', '.join(map(repr, candidates)) or 'none'}. Name it with {_flag(role)}"
    )


def _user(events: pd.DataFrame, free: list[str]) -> tuple[str, str]:
    people = [name for name in free if names.is_only(name, names.USER)]
    sessions = [name for name in free if names.is_only(name, names.SESSION)]
    known = max((events[name].notna().mean() for name in people), default=0)
    if known >= 0.5 or not sessions:
        return _named_id("user", names.USER, events, free)
    why = f"{1 - known:.0%} of the rows have no {people[0]}" if people else "there is no user id"
    return _one("user", sessions, f"sessions stand in for users, as {why}")["user"]


def _named_id(
    role: str, subject: frozenset[str], events: pd.DataFrame, free: list[str]
) -> tuple[str, str]:
    named = [name for name in free if names.is_only(name, subject)]
    # `product_id` beats `product`, which is usually the title.
    named = [name for name in named if names.mentions(name, names.IDENTIFIER)] or named
    if not named:
        raise _undecided(role, [name for name in free if not holds_dates(events[name])])
    return _one(role, named, "its name")[role]


def _times(events: pd.DataFrame, free: list[str], found: Found) -> list[str]:
    times = [name for name in free if _holds_times(events[name])]
    if len(times) == 1 and names.is_only(times[0], names.TIME, names.EVENT):
        return times
    ids = [found["user"][0], found["item"][0]]
    times = [
        name
        for name in times
        if not names.mentions(name, names.NOT_EVENT_TIME) and not _fixed_by(events, name, ids[1])
    ]
    if len(times) > 1:
        times = [name for name in times if not _fixed_by(events, name, ids[0])] or times
        # A partition's date beside the full timestamp is no rival to it.
        finest = max(events[name].nunique() for name in times)
        times = [name for name in times if 5 * events[name].nunique() > finest]
    return times


def _holds_times(column: pd.Series) -> bool:
    name = str(column.name)
    if holds_dates(column):
        return True
    if names.is_only(name, frozenset({"timestamp", "ts", "datetime", "date"}), names.EVENT):
        return bool(column.count())
    return names.mentions(name, names.TIME) and numbers_in(column).median() > 1e7


def _fixed_by(events: pd.DataFrame, name: str, key: str) -> bool:
    """Whether ids with several rows, of which there must be some, never change this column."""
    groups = events.groupby(key)[name]
    return (groups.size() > 1).sum() >= 20 and groups.nunique().max() == 1


def _event_types(events: pd.DataFrame, free: list[str]) -> list[str]:
    few = [name for name in free if 0 < events[name].nunique() <= _MOST_EVENT_TYPES]
    named = [name for name in few if names.is_only(name, names.EVENT, names.KIND)]
    bare = [name for name in few if names.words(name) == ["type"]]
    return named or [n for n in bare if events[n].dropna().map(names.usual_weight).max() > 1]
