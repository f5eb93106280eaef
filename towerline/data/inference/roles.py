"""Suggestion the user, item, time, order and event type among the columns of the events."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass

import pandas as pd

from towerline.data.inference import ids, labels, names
from towerline.data.inference import timestamps as clock
from towerline.data.inference.dependencies import constant_per
from towerline.data.inference.sample import holds_dates
from towerline.data.sources.header import require_columns
from towerline.errors import TowerlineError
from towerline.names import match_columns

NONE = "none"
_MOST_EVENT_TYPES = 100
_MOST_SHOWN = 12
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


class _RoleSearch:
    """The roles that are resolved, and the candidates for the others."""

    def __init__(self, events: pd.DataFrame, given: Roles) -> None:
        self.given = {role: name for role, name in asdict(given).items() if name}
        stated = {role: name for role, name in self.given.items() if name != NONE}
        self.columns = list(events.columns)
        require_columns(self.columns, {name: _flag(role) for role, name in stated.items()})
        positions = match_columns(self.columns, stated.values())
        self.found: Found = {
            role: (self.columns[positions[name]], "as you said") for role, name in stated.items()
        }
        self.undecided: dict[str, list[str]] = {}

    @property
    def taken(self) -> dict[str, str]:
        return {role: name for role, (name, _) in self.found.items()}

    @property
    def free(self) -> list[str]:
        return [name for name in self.columns if name not in self.taken.values()]

    def lacks(self, role: str) -> bool:
        return not any(role in known for known in (self.given, self.found, self.undecided))

    def offer(self, role: str, candidates: ids.Candidates) -> None:
        columns, reason = candidates
        if len(columns) == 1:
            self.found[role] = (columns[0], reason)
        elif columns:
            self.undecided[role] = columns


def find_roles(events: pd.DataFrame, given: Roles, tables: Mapping[str, pd.DataFrame]) -> Found:
    """The column of each role that the log has. `tables` has a sample of each side's table."""
    search = _RoleSearch(events, given)
    users, items = (tables.get(side, pd.DataFrame()) for side in ("user", "item"))
    if search.lacks("user"):
        search.offer("user", ids.user_candidates(events, search.free, users))
    if search.lacks("item"):
        user = search.taken.get("user")
        search.offer("item", ids.item_candidates(events, search.free, items, user))
    if search.lacks("user") and "item" in search.found:
        search.offer("user", ids.user_by_elimination(events, search.free, search.taken["item"]))
    if search.lacks("timestamp") and "order" not in search.found:
        search.offer("timestamp", clock.time_candidates(events, search.free, search.taken))
    if search.lacks("order") and "timestamp" not in search.undecided:
        user, timestamp = search.taken.get("user"), search.taken.get("timestamp")
        if not timestamp:
            search.offer("order", clock.order_candidates(events, search.free, user))
        elif user:
            search.offer("order", clock.tie_breaker(events, search.free, user, timestamp))
    if search.lacks("event_type"):
        search.offer("event_type", _event_types(events, search.free, search.taken.get("item")))
    missing = [r for r in ("user", "item") if r not in search.found and r not in search.undecided]
    for role in missing:
        likely = [name for name in search.free if not holds_dates(events[name])]
        search.undecided[role] = sorted(likely, key=lambda name: not ids.is_id(name))
    if search.undecided:
        raise TowerlineError(
            _ambiguity_message(search.undecided) + _join_advice(missing, search.free)
        )
    return search.found


def _flag(role: str) -> str:
    return f"--{role.replace('_', '-')}"


def _ambiguity_message(undecided: dict[str, list[str]]) -> str:
    """One message for all unresolved roles, so that a single rerun can set them all."""
    roles = [role for role in asdict(Roles()) if role in undecided]
    parts = []
    for role in roles:
        shown = ", ".join(map(repr, undecided[role][:_MOST_SHOWN])) or "none"
        more = " and more" * (len(undecided[role]) > _MOST_SHOWN)
        parts.append(
            f"which column is the {role.replace('_', ' ')}; the candidates are {shown}{more}"
        )
    them = "them" if len(roles) > 1 else "it"
    return f"cannot tell {'. Nor '.join(parts)}. Name {them} with {' and '.join(map(_flag, roles))}"


def _join_advice(missing: list[str], free: list[str]) -> str:
    """Advice for orders without their lines, or lines without their orders."""
    orders = [name for name in free if names.is_only(name, names.PURCHASE)]
    if len(missing) != 1 or not orders:
        return ""
    return (
        f". If orders and their lines are in two files, join them on '{orders[0]}' first, so "
        "that each row has a user and an item"
    )


def _event_types(events: pd.DataFrame, free: list[str], item: str | None) -> ids.Candidates:
    few = [name for name in free if 0 < events[name].nunique() <= _MOST_EVENT_TYPES]
    few = [name for name in few if events[name].count() > len(events) / 2]
    named = [name for name in few if names.is_only(name, names.EVENT, names.KIND)]
    known = {name: _known_types(events[name]) for name in few}
    if named:
        # Beside `event`, which has the names, `event_type` may say "track" in every row.
        best = max(len(known[name]) for name in named)
        return [n for n in named if len(known[n]) == best], "its name and its few values"
    found = [
        name
        for name in few
        if not names.mentions(name, names.SETTING | {"status", "state", "page", "referrer"})
        and not (item and constant_per(events, item, name))
        and events[name].count() > 0.9 * len(events)
        and any(map(labels.shows_interest, known[name]))
        and len(known[name]) > max(events[name].nunique() / 2, not names.mentions(name, names.KIND))
    ]
    found.sort(key=lambda name: -events[name].count())
    return found[:1], "its values name actions"


def _known_types(column: pd.Series) -> list[str]:
    kinds = column.dropna().unique()
    return [kind for kind in kinds if labels.schema_key(kind) or labels.shows_interest(kind)]
