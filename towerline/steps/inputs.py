"""From the ingest step's parameters to a schema and the three tables."""

import json
from pathlib import Path

import pandas as pd

from towerline.config.inputs import Table, parse_input
from towerline.data.sources import Input
from towerline.errors import TowerlineError
from towerline.schema import Schema
from towerline.storage import fetch_input

EXAMPLE = "generated example shop"


def source_name(events: str | Input) -> str:
    """Where the events come from, as a run's record says it."""
    if isinstance(events, pd.DataFrame):
        return "a DataFrame"
    return str(parse_input(events, "events")) or EXAMPLE


def parse_json(text: str, name: str) -> object:
    try:
        return json.loads(text)
    except ValueError as error:
        raise TowerlineError(f"{name}: the pipeline parameter is not JSON: {error}") from None


def open_inputs(
    schema: str, events: str | Input, users: str | Input, items: str | Input, scratch: Path
) -> tuple:
    """The schema, and each of the three tables as `open_input` gives it."""
    tables = {"events": events, "users": users, "items": items}
    given = {role for role, table in tables.items() if not isinstance(table, str) or table}
    if not (schema or given):
        from towerline.data.example import write_example

        example = write_example(scratch)
        return Schema.load(example.schema), example.events, example.users, example.items
    if not (schema and "events" in given):
        raise TowerlineError("the pipeline parameters 'schema' and 'events' are both needed")
    checked = Schema.checked(parse_json(schema, "schema"), "schema")
    return checked, *(
        open_input(table, role, scratch) if role in given else None
        for role, table in tables.items()
    )


def open_input(given: Input, role: str, scratch: Path) -> Input:
    """A frame, a warehouse's table, which is read where it is, or a path, downloaded if need be."""
    place = parse_input(given, role)
    if isinstance(place, Table | pd.DataFrame):
        return place
    if not isinstance(place, str | Path):
        raise TowerlineError(f"{role}: expected a DataFrame or a path, not {type(place).__name__}")
    return fetch_input(str(place), scratch / role)
