"""A schema for a set of files, with the reason for each choice."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from towerline.data.header import match_columns
from towerline.data.inference import names
from towerline.data.inference.roles import Found, Roles, find_roles
from towerline.data.inference.sample import feature_type, numbers_in, sample_rows
from towerline.data.source import Input, Source
from towerline.data.values import staged_column
from towerline.errors import TowerlineError
from towerline.schema import Files, Schema

LEFT_OUT = "left out"
# Prices and titles change now and then, so an item's columns need not be quite constant.
_STEADY = {"user": 0.9, "item": 0.6}
_MOST_CONTEXT_VALUES = 1_000


@dataclass(frozen=True)
class Choice:
    """What became of one column. `place` is a key of the schema, or LEFT_OUT."""

    column: str
    place: str
    type: str | None
    reason: str


@dataclass(frozen=True)
class Proposal:
    schema: Schema
    choices: list[Choice]


class _InitSource(Source):
    """There is no schema yet, so messages name the flag that states a layout."""

    def setting(self, name: str) -> str:
        return f"--layout {self.role}.{name}"


def infer_schema(
    events: Input,
    users: Input | None = None,
    items: Input | None = None,
    *,
    roles: Roles = Roles(),  # noqa: B008  (frozen)
    files: Files = Files(),  # noqa: B008
) -> Proposal:
    """Propose a schema. Where a role cannot be told, raise an error that names the candidates."""
    source = _InitSource(events, "events", files.events)
    sample = sample_rows(source)
    try:
        found = find_roles(sample, roles)
    except TowerlineError as error:
        raise TowerlineError(f"{source.name}: {error}") from None
    choices = [
        Choice(name, role, "id" if role in _STEADY else None, reason)
        for role, (name, reason) in found.items()
    ]
    layouts = files.model_dump(exclude_defaults=True)
    for side, data in {"user": users, "item": items}.items():
        if data is not None:
            table = _InitSource(data, f"{side}s", getattr(files, f"{side}s"))
            key, described = _from_table(table, side, sample[found[side][0]])
            choices += described
            if not match_columns([key], [found[side][0]]):
                layouts.setdefault(table.role, {})["id_column"] = key
    taken = match_columns(list(sample.columns), [c.column for c in choices if c.place != LEFT_OUT])
    rest = [name for n, name in enumerate(sample.columns) if n not in taken.values()]
    choices += [_from_events(sample, name, found) for name in rest]
    values = _as_values(choices)
    if "event_type" in found:
        values["event_weights"] = _weights(source, found["event_type"][0])
    return Proposal(Schema.checked(values | {"files": layouts}, "the proposed schema"), choices)


def _as_values(choices: list[Choice]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for choice in choices:
        if choice.type:
            values.setdefault(choice.place, {})[choice.column] = choice.type
        elif choice.place != LEFT_OUT:
            values[choice.place] = choice.column
    return values


def _weights(source: Source, name: str) -> dict[str, int]:
    """Every row is read for this: a type that the sample missed would be dropped as unknown."""
    kinds: set[str] = set()
    for chunk in source.chunks({name: "the event type"}):
        for position in match_columns(chunk.table.column_names, [name]).values():
            column = staged_column(chunk.table[position].unique(), "category", name)
            kinds.update(column.drop_null().to_pylist())
    weights = {kind: names.usual_weight(kind) for kind in sorted(kinds)}
    return weights if any(weights.values()) else dict.fromkeys(weights, 1)


def _from_table(source: Source, side: str, ids: pd.Series) -> tuple[str, list[Choice]]:
    """The table's id column, and a choice for each of its other columns."""
    table = sample_rows(source)
    key = _key_of(table, source, ids)
    others = [name for name in table.columns if name not in (key, ids.name)]
    return key, [_feature(table[name], side, f"in the {side} table") for name in others]


def _key_of(table: pd.DataFrame, source: Source, ids: pd.Series) -> str:
    columns = list(table.columns)
    for position in match_columns(columns, [source.layout.id_column or str(ids.name)]).values():
        return columns[position]
    known = set(ids.dropna().str.removesuffix(".0"))
    shared = {name: len(known.intersection(table[name].dropna())) for name in columns}
    best = [name for name in columns if shared[name] > max(shared.values()) / 2]
    if len(best) != 1:
        raise TowerlineError(
            f"{source.name}: cannot tell which column holds the ids of '{ids.name}'; the "
            f"candidates are {', '.join(map(repr, best or columns))}. Name it with "
            f"--layout {source.role}.id_column=NAME"
        )
    return best[0]


def _feature(column: pd.Series, place: str, why: str) -> Choice:
    name = str(column.name)
    kind, reason = feature_type(column)
    if place == "user" and names.is_only(name, names.PERSONAL, names.USER | names.NAME_PARTS):
        kind, reason = None, "it identifies a person, and says nothing of their taste"
    if kind is None:
        return Choice(name, LEFT_OUT, None, reason)
    return Choice(name, place, kind, f"{why}; {reason}")


def _from_events(sample: pd.DataFrame, name: str, found: Found) -> Choice:
    """Whether a column of the events describes the user, the item, the moment or the outcome."""
    if names.is_only(name, names.OUTCOME, names.QUALIFIERS):
        returns = "; rows with negative values still count" * bool(
            (numbers_in(sample[name]) < 0).any()
        )
        return Choice(name, LEFT_OUT, None, f"an outcome, unknown when recommending{returns}")
    if names.is_only(name, names.OCCASION) or names.words(name) == ["id"]:
        return Choice(name, LEFT_OUT, None, "it numbers a visit or an order")
    steadiness = {side: _steadiness(sample, name, side, found) for side in _STEADY}
    side = max(steadiness, key=steadiness.__getitem__)
    if steadiness[side] >= _STEADY[side]:
        column = sample.dropna(subset=name).drop_duplicates(found[side][0])[name]
        return _feature(column, side, f"it stays the same for each {side}")
    choice = _feature(sample[name], "context", "it changes from event to event")
    if names.mentions(name, names.OUTCOME):
        return Choice(name, LEFT_OUT, None, "an outcome, unknown when recommending")
    if choice.type == "category" and sample[name].nunique() <= _MOST_CONTEXT_VALUES:
        return choice
    if choice.type and not names.mentions(name, names.CONTEXT_NUMBER):
        return Choice(name, LEFT_OUT, None, "it changes from event to event: maybe an outcome")
    return choice


def _steadiness(sample: pd.DataFrame, name: str, side: str, found: Found) -> float:
    """How much more often two rows of one id agree than any two rows: 1 always, 0 by chance."""
    key = found[side][0]
    rows = sample.dropna(subset=[key, name]).drop_duplicates([found["user"][0], found["item"][0]])
    if "timestamp" in found:
        # The rows of one basket agree on everything, so prefer pairs from different moments.
        moments = rows.drop_duplicates([key, found["timestamp"][0]])
        rows = moments if moments[key].duplicated().mean() > 0.05 else rows
    # Neighbouring rows, unlike all pairs, keep one busy id from deciding alone.
    before = rows.sample(frac=1, random_state=0).groupby(key)[name].shift().dropna()
    chance = (rows[name].value_counts(normalize=True) ** 2).sum()
    if before.empty or chance > 0.999:
        return 0
    return ((before == rows[name][before.index]).mean() - chance) / (1 - chance)
