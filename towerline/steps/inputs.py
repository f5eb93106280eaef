"""From the ingest step's parameters to a schema and the three tables."""

import json
from pathlib import Path

from towerline.config.inputs import Table, parse_input
from towerline.errors import TowerlineError
from towerline.schema import Schema
from towerline.storage import fetch_input

EXAMPLE = "generated example shop"


def source_name(events: str) -> str:
    """Where the events come from, as a run's record says it."""
    return str(parse_input(events, "events")) or EXAMPLE


def parse_json(text: str, name: str) -> object:
    try:
        return json.loads(text)
    except ValueError as error:
        raise TowerlineError(f"{name}: the pipeline parameter is not JSON: {error}") from None


def open_inputs(schema: str, events: str, users: str, items: str, scratch: Path) -> tuple:
    """The schema, and each of the three tables as `open_input` gives it."""
    if not (schema or events or users or items):
        from towerline.data.example import write_example

        example = write_example(scratch)
        return Schema.load(example.schema), example.events, example.users, example.items
    if not (schema and events):
        raise TowerlineError("the pipeline parameters 'schema' and 'events' are both needed")
    checked = Schema.checked(parse_json(schema, "schema"), "schema")
    tables = {"events": events, "users": users, "items": items}
    return checked, *(
        open_input(text, role, scratch) if text else None for role, text in tables.items()
    )


def open_input(given: str | Table, role: str, scratch: Path) -> str | Table:
    """A warehouse's table, which is read where it is, or a local path, downloaded if need be."""
    place = parse_input(given, role)
    return place if isinstance(place, Table) else fetch_input(place, scratch / role)
