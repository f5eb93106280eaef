"""From the ingest step's parameters to a schema and the three tables."""

import json
from pathlib import Path

from towerline.errors import TowerlineError
from towerline.registry import fetch_input
from towerline.schema import Schema

EXAMPLE = "generated example shop"


def source_name(events: str) -> str:
    """Where the events come from, as a run's record says it."""
    return events or EXAMPLE


def parsed(text: str, name: str) -> object:
    try:
        return json.loads(text)
    except ValueError as error:
        raise TowerlineError(f"{name}: the pipeline parameter is not JSON: {error}") from None


def open_inputs(schema: str, events: str, users: str, items: str, scratch: Path) -> tuple:
    """The schema, and local paths of the three tables."""
    if not (schema or events or users or items):
        from towerline.data.example import write_example

        example = write_example(scratch)
        return Schema.load(example.schema), example.events, example.users, example.items
    if not (schema and events):
        raise TowerlineError("the pipeline parameters 'schema' and 'events' are both needed")
    checked = Schema.checked(parsed(schema, "schema"), "schema")
    tables = {"events": events, "users": users, "items": items}
    paths = [fetch_input(uri, scratch / name) if uri else None for name, uri in tables.items()]
    return checked, *paths
