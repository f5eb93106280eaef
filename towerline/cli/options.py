"""The options and consoles that commands share."""

from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Option

from towerline.config import Settings
from towerline.errors import TowerlineError
from towerline.platforms.dag import Request

DEFAULT_ROOT = "towerline-runs"

# Markup and emoji codes are off because ids, paths and messages hold users' text.
out = Console(markup=False, emoji=False, highlight=False)
err = Console(stderr=True, markup=False, emoji=False, highlight=False)

_PATH = "a file, folder or glob; local, gs:// or s3://"
SchemaFile = Annotated[Path | None, Option("--schema", help="The schema file, JSON or YAML.")]
Events = Annotated[str | None, Option("--events", metavar="PATH", help=f"The events: {_PATH}.")]
Users = Annotated[str | None, Option("--users", metavar="PATH", help="A table of user columns.")]
Items = Annotated[str | None, Option("--items", metavar="PATH", help="A table of item columns.")]
ConfigFile = Annotated[Path | None, Option("--config", help="A settings file, JSON or YAML.")]
Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A setting, such as model.dropout=0.2. Repeatable."),
]
Root = Annotated[
    str, Option("--root", metavar="PATH", help="The folder or bucket prefix of models and runs.")
]
Model = Annotated[
    str, Option("--model", metavar="PATH", help="A root (its live version) or a version's folder.")
]
AsJson = Annotated[bool, Option("--json", help="Print the result to stdout as JSON.")]
PipelineFile = Annotated[
    Path | None, Option("--pipeline", help="Your own pipeline.py, from `towerline eject`.")
]


def load_request(
    schema: Path | None,
    events: str | None,
    users: str | None,
    items: str | None,
    root: str,
    settings: Settings,
) -> Request:
    """Check the data options against each other, and read the schema."""
    from towerline.schema import Schema

    # An empty value is usually an unset shell variable, and must not mean "use the example".
    for flag, value in {"events": events, "users": users, "items": items, "root": root}.items():
        if value == "":
            raise TowerlineError(f"--{flag} is empty")
    if not events and (schema or users or items):
        raise TowerlineError("--events is missing; leave out all data options to use the example")
    if events and not schema:
        raise TowerlineError(f"--schema is missing; `towerline init --events {events}` writes one")
    loaded = Schema.load(schema) if schema else None
    return Request(loaded, events or "", users or "", items or "", root, settings)
