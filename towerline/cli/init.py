"""`towerline init`: write a schema for the files at hand."""

import shlex
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich.table import Table
from typer import Option

from towerline.cli.options import Items, Users, out
from towerline.errors import TowerlineError

if TYPE_CHECKING:
    from towerline.data.inference import Proposal


def _column(what: str) -> Any:
    return Option(metavar="COLUMN", help=what, rich_help_panel="Where init cannot tell")


def init(
    events: Annotated[str, Option(metavar="PATH", help="The events: a file, folder or glob.")],
    users: Users = None,
    items: Items = None,
    output: Annotated[
        Path, Option("--output", "-o", help="Where to write the schema, as JSON or YAML.")
    ] = Path("schema.json"),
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
    """Read your files, and write a schema for them."""
    from towerline.data.inference import Roles, infer_schema
    from towerline.registry import fetch_input
    from towerline.schema import Files

    if output.exists() and not force:
        raise TowerlineError(f"{output} is already there; replace it with --force, or use -o")
    files = Files.checked(_layouts(layout or []), "--layout")
    given = {"events": events, "users": users, "items": items}
    paths = {role: path for role, path in given.items() if path is not None}
    with tempfile.TemporaryDirectory() as scratch:
        local = {role: fetch_input(path, Path(scratch, role)) for role, path in paths.items()}
        roles = Roles(user, item, timestamp, order, event_type)
        proposal = infer_schema(**local, roles=roles, files=files)
    proposal.schema.save(output)
    _show(proposal)
    flags = [word for role, path in paths.items() for word in (f"--{role}", path)]
    command = shlex.join(["towerline", "run", "--schema", str(output), *flags])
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


def _show(proposal: "Proposal") -> None:
    places = ["user", "item", "timestamp", "order", "event_type", "context", "left out"]
    table = Table("Column", "Use", "Type", "Why", box=None, pad_edge=False)
    for choice in sorted(proposal.choices, key=lambda choice: places.index(choice.place)):
        style = "dim" if choice.place == places[-1] else None
        table.add_row(choice.column, choice.place, choice.type, choice.reason, style=style)
    out.print(table)
    if weights := proposal.schema.event_weights:
        shown = ", ".join(f"{kind} {weight:g}" for kind, weight in weights.items())
        out.print(f"\nWeights, from the names of the event types: {shown}")
