"""The options and consoles that commands share."""

import shlex
from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Option

from towerline.config import Settings
from towerline.config.inputs import Table, input_parameter, parse_input
from towerline.config.lists import Lists
from towerline.errors import TowerlineError
from towerline.platforms.dag import RunRequest

DEFAULT_ROOT = "towerline-runs"

# Markup and emoji codes are off because ids, paths and messages hold users' text.
out = Console(markup=False, emoji=False, highlight=False)
err = Console(stderr=True, markup=False, emoji=False, highlight=False)

_PATH = "a file, folder or glob (local, gs:// or s3://), or a warehouse's URI"
SchemaFile = Annotated[Path | None, Option("--schema", help="The schema file, JSON or YAML.")]
Events = Annotated[str | None, Option("--events", metavar="PATH", help=f"The events: {_PATH}.")]
Users = Annotated[str | None, Option("--users", metavar="PATH", help="A table of user columns.")]
Items = Annotated[str | None, Option("--items", metavar="PATH", help="A table of item columns.")]
ConfigFile = Annotated[Path | None, Option("--config", help="A settings file, JSON or YAML.")]
ListsFile = Annotated[
    Path | None, Option("--config", help="A settings file whose `lists` replace the model's own.")
]
Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A setting, such as model.dropout=0.2. Repeatable."),
]
Root = Annotated[
    str, Option("--root", metavar="PATH", help="The folder or bucket prefix of models and runs.")
]
Model = Annotated[
    str,
    Option(
        "--model", "--root", metavar="PATH", help="A root (its live version) or a version's folder."
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print the result to stdout as JSON.")]
PipelineFile = Annotated[
    Path | None, Option("--pipeline", help="Your own pipeline.py, from `towerline eject`.")
]


def read_lists(config: Path | None) -> Lists | None:
    if config is None:
        return None
    settings = Settings.load(config)
    if "lists" not in settings.model_fields_set:
        raise TowerlineError(f"{config}: has no 'lists'; to drop the model's, write 'lists: {{}}'")
    return settings.lists


def chosen_tables(
    events: str | None, users: str | None, items: str | None, settings: Settings
) -> dict[str, str | Table]:
    """Each table that its flag or, failing that, `inputs` in the settings names."""
    tables = {}
    for role, flag in {"events": events, "users": users, "items": items}.items():
        # An empty value is usually an unset shell variable, and must not mean "use the example".
        if flag == "":
            raise TowerlineError(f"--{role} is empty")
        if place := parse_input(flag, f"--{role}") or getattr(settings.inputs, role):
            tables[role] = place
    return tables


def load_request(
    schema: Path | None,
    events: str | None,
    users: str | None,
    items: str | None,
    root: str,
    settings: Settings,
) -> RunRequest:
    """Check the data options against each other, and read the schema. Flags beat `inputs`."""
    from towerline.schema import Schema

    tables = chosen_tables(events, users, items, settings)
    file = schema or settings.inputs.schema
    if root == "":
        raise TowerlineError("--root is empty")
    if "events" not in tables and (file or tables or "inputs" in settings.model_fields_set):
        raise TowerlineError(
            "--events is missing; give it or inputs.events, or leave out all data options to use "
            "the example"
        )
    if tables and not file:
        command = shlex.join(["towerline", "init", "--events", input_parameter(tables["events"])])
        raise TowerlineError(
            f"--schema is missing; give it or inputs.schema. `{command}` writes one"
        )
    events, users, items = (
        input_parameter(tables.get(role)) for role in ("events", "users", "items")
    )
    loaded = Schema.load(file) if file else None
    if loaded:
        settings.check_columns(loaded.rule_columns)
    return RunRequest(loaded, events, users, items, root, settings)
