"""`towerline init`: write a schema for the data at hand."""

import shlex
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich.table import Table
from typer import Option

from towerline.cli.options import ConfigFile, Events, Items, Overrides, Users, chosen_tables, out
from towerline.config import Settings
from towerline.errors import TowerlineError

if TYPE_CHECKING:
    from towerline.data.inference import Proposal

_OUTPUT_HELP = (
    "Where to write the schema, as JSON or YAML. By default inputs.schema or schema.json."
)


def _column(what: str) -> Any:
    return Option(metavar="COLUMN", help=what, rich_help_panel="Where init cannot tell")


def init(
    events: Events = None,
    users: Users = None,
    items: Items = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    output: Annotated[Path | None, Option("--output", "-o", help=_OUTPUT_HELP)] = None,
    force: Annotated[bool, Option("--force", help="Replace a schema that is there.")] = False,
    user: Annotated[str | None, _column("The user id.")] = None,
    item: Annotated[str | None, _column("The item id.")] = None,
    timestamp: Annotated[str | None, _column("The time of the event, or `none`.")] = None,
    order: Annotated[str | None, _column("What orders a user's events, or `none`.")] = None,
    event_type: Annotated[str | None, _column("The kind of event, or `none`.")] = None,
    layout: Annotated[
        list[str] | None,
        Option(
            metavar="INPUT.KEY=VALUE",
            help="How a file was saved, such as items.encoding=latin-1. Repeatable.",
            rich_help_panel="Where init cannot tell",
        ),
    ] = None,
) -> None:
    """Read your data, and write a schema for it."""
    from towerline.data.inference import Roles, infer_schema
    from towerline.schema import Files
    from towerline.steps.inputs import open_input

    settings = Settings.load(config, overrides or ())
    tables = chosen_tables(events, users, items, settings)
    if "events" not in tables:
        raise TowerlineError("--events is missing; give it, or inputs.events with --config")
    stated = settings.inputs.schema and Path(settings.inputs.schema).expanduser()
    output = output or stated or Path("schema.json")
    if output.exists() and not force:
        raise TowerlineError(f"{output} is already there; replace it with --force, or use -o")
    files = Files.checked(_layouts(layout or []), "--layout")
    with tempfile.TemporaryDirectory() as scratch:
        local = {role: open_input(table, role, Path(scratch)) for role, table in tables.items()}
        roles = Roles(user, item, timestamp, order, event_type)
        proposal = infer_schema(**local, roles=roles, files=files)
    proposal.schema.save(output)
    _show(proposal)
    flags = [
        ("--config", config),
        *(("--set", override) for override in overrides or ()),
        ("--schema", None if output == stated else output),
        *{"--events": events, "--users": users, "--items": items}.items(),
    ]
    command = shlex.join(
        ["towerline", "run", *(str(word) for pair in flags if pair[1] for word in pair)]
    )
    out.print(f"\nWrote {output}. Look it over, then train:\n  {command}", soft_wrap=True)


def _layouts(statements: list[str]) -> dict[str, dict[str, Any]]:
    layouts: dict[str, dict[str, Any]] = {}
    for statement in statements:
        key, equals, value = statement.partition("=")
        role, dot, name = key.partition(".")
        if not equals or not dot:
            raise TowerlineError(f"--layout: write '{statement}' as in items.encoding=latin-1")
        text = value.replace("\\t", "\t")
        layouts.setdefault(role, {})[name] = text.split(",") if name == "columns" else text
    return layouts


def _show(proposal: Proposal) -> None:
    places = [
        "user",
        "item",
        "attributes",
        "timestamp",
        "order",
        "event_type",
        "context",
        "left out",
    ]
    table = Table("Column", "Use", "Type", "Why", box=None, pad_edge=False)
    for choice in sorted(proposal.choices, key=lambda choice: places.index(choice.place)):
        style = "dim" if choice.place == places[-1] else None
        table.add_row(choice.column, choice.place, choice.type, choice.reason, style=style)
    out.print(table)
    if weights := proposal.schema.event_weights:
        shown = ", ".join(f"{kind} {weight:g}" for kind, weight in weights.items())
        out.print(f"\nWeights, from the names of the event types: {shown}")
