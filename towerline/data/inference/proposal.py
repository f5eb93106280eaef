"""Inferring a schema from the inputs, with a reason for each column's use."""

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from towerline.data.columns import ID
from towerline.data.inference import labels, lists
from towerline.data.inference.entity_tables import from_table
from towerline.data.inference.features import LEFT_OUT, ColumnChoice, from_events, left_out
from towerline.data.inference.feedback import rules_for, suggest_conditions
from towerline.data.inference.folders import Headers, file_without, read_headers, require_one_table
from towerline.data.inference.log import SampledLog
from towerline.data.inference.roles import Roles, find_roles
from towerline.data.inference.sample import sample_rows
from towerline.data.inference.scan import scan_columns
from towerline.data.inference.suggestions import Suggestion
from towerline.data.inference.timestamps import unusual_date_format
from towerline.data.sources import Input, Source
from towerline.errors import TowerlineError
from towerline.names import match_columns
from towerline.schema import Files, Schema

_SIDES = ("user", "item")


@dataclass(frozen=True)
class Proposal:
    schema: Schema
    choices: list[ColumnChoice]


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
    """Propose a schema. If roles are ambiguous, raise one error that lists all candidates."""
    source = _InitSource(events, "events", files.events)
    sample = sample_rows(source)
    sources = {
        side: _InitSource(data, f"{side}s", getattr(files, f"{side}s"))
        for side, data in zip(_SIDES, (users, items), strict=True)
        if data is not None
    }
    tables = {side: sample_rows(table) for side, table in sources.items()}
    if listed := lists.item_list(sample, roles.item, tables.get("item", pd.DataFrame())):
        sample = lists.as_events(sample, listed)
    try:
        found = find_roles(sample, roles, tables)
    except TowerlineError as error:
        raise TowerlineError(f"{source.name}: {error}") from None
    headers = read_headers(source)
    require_one_table(source, headers, found["user"][0], found["item"][0])
    uneven = _not_in_every_file(sample, headers, [name for name, _ in found.values()])
    sample = sample.drop(columns=[choice.column for choice in uneven])
    log = SampledLog(sample, {role: name for role, (name, _) in found.items()})
    choices = [
        ColumnChoice(name, role, ID if role in _SIDES else None, reason)
        for role, (name, reason) in found.items()
    ]
    layouts = files.model_dump(exclude_defaults=True)
    if "timestamp" in found and (pattern := unusual_date_format(sample[log.roles["timestamp"]])):
        layouts.setdefault("events", {}).setdefault("date_format", pattern)
    described: list[ColumnChoice] = []
    for side, table in tables.items():
        key, features = from_table(table, sources[side], side, sample[log.roles[side]])
        described += features
        if not match_columns([key], [log.roles[side]]):
            layouts.setdefault(sources[side].role, {})["id_column"] = key

    rules = rules_for(log)
    wanted = [*rules, listed] if listed else [*rules]
    scan = scan_columns(_InitSource(events, "events", files.events, wanted), [*rules], listed)
    suggestions = suggest_conditions(log, rules, scan)
    choices += _other_columns(log, suggestions, described)
    choices = [_explained(choice, suggestions) for choice in choices] + described + uneven
    values = _as_values(choices, suggestions)
    if kind := log.roles.get("event_type"):
        values["event_weights"] = _weights(kind, scan.distinct[kind], suggestions)
    return Proposal(Schema.checked(values | {"files": layouts}, "the proposed schema"), choices)


def _not_in_every_file(
    sample: pd.DataFrame, headers: Headers, roles: list[str]
) -> list[ColumnChoice]:
    """Columns that a schema cannot use, as every file must have those that it names."""
    lacking = {name: file_without(headers, name) for name in sample.columns if name not in roles}
    return [left_out(name, f"{file.name} lacks it") for name, file in lacking.items() if file]


def _other_columns(
    log: SampledLog, suggestions: list[Suggestion], described: list[ColumnChoice]
) -> list[ColumnChoice]:
    """A choice for each column of the events that has no role, and that no table gives."""
    columns = [name for name in log.rows.columns if name not in log.roles.values()]
    given = match_columns(columns, [c.column for c in described if c.place != LEFT_OUT]).values()
    judged = {suggestion.column for suggestion in suggestions}
    return [
        left_out(name, "") if name in judged else from_events(log, name)
        for position, name in enumerate(columns)
        if name in judged or position not in given
    ]


def _explained(choice: ColumnChoice, suggestions: list[Suggestion]) -> ColumnChoice:
    """The choice, with a line for each condition that tests its column."""
    lines = [
        f"{suggestion.schema_key} {suggestion.condition}: {suggestion.reason}"
        if suggestion.schema_key
        else suggestion.reason
        for suggestion in suggestions
        if suggestion.column == choice.column
    ]
    return replace(choice, reason="\n".join(filter(None, [choice.reason, *lines])))


def _as_values(choices: list[ColumnChoice], suggestions: list[Suggestion]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for choice in choices:
        if choice.type:
            values.setdefault(choice.place, {})[choice.column] = choice.type
        elif choice.place != LEFT_OUT:
            values[choice.place] = choice.column
    for suggestion in suggestions:
        if suggestion.schema_key:
            values.setdefault(suggestion.schema_key, []).append(suggestion.condition)
    return values


def _weights(name: str, kinds: list[str], suggestions: list[Suggestion]) -> dict[str, int]:
    """A weight for every type, as an unlisted one is dropped. It is 0 where a condition holds."""
    rows = pd.DataFrame({name: kinds}, dtype="str")
    tests = [
        suggestion.matches(rows)
        for suggestion in suggestions
        if suggestion.column == name and suggestion.test
    ]
    return {
        kind: 0 if any(test[n] for test in tests) else labels.default_weight(kind)
        for n, kind in enumerate(kinds)
    }
