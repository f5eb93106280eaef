"""`towerline models`: the versions under a root, and which of them is live."""

import json
from typing import Annotated

import typer
from rich import box
from rich.table import Table

from towerline.cli.model_tools import add_items, export, update_items
from towerline.cli.options import DEFAULT_ROOT, AsJson, Root, out
from towerline.cli.prune import prune
from towerline.registry import Registry, Version

app = typer.Typer(help="List, promote, roll back, prune and export versions.", no_args_is_help=True)


@app.command("list")
def list_versions(root: Root = DEFAULT_ROOT, as_json: AsJson = False) -> None:
    """List the versions, oldest first, with the metrics of the runs that made them."""
    registry = Registry(root)
    versions, live = registry.versions(), registry.live_id()
    if as_json:
        listed = [version.model_dump(mode="json", exclude={"files"}) for version in versions]
        print(json.dumps({"live": live, "versions": listed}))
    elif versions:
        out.print(_table(versions, live))
    else:
        out.print(f"No versions under {registry.storage.uri()}.", soft_wrap=True)


@app.command()
def promote(
    version: Annotated[str, typer.Argument(help="An id from `towerline models list`.")],
    root: Root = DEFAULT_ROOT,
) -> None:
    """Make a version live."""
    Registry(root).promote(version)
    out.print(f"{version} is live.")


@app.command()
def rollback(root: Root = DEFAULT_ROOT) -> None:
    """Make live again the version that was live before this one."""
    out.print(f"{Registry(root).rollback()} is live.")


def _table(versions: list[Version], live: str | None) -> Table:
    metrics = ("recall@10", "ndcg@10")
    table = Table("version", "", *metrics, "gate", "made by", box=box.SIMPLE_HEAD, pad_edge=False)
    table.columns[0].no_wrap = True
    for version in versions:
        lineage = version.lineage
        figures = [f"{lineage.figures[m]:.4f}" if m in lineage.figures else "-" for m in metrics]
        origin = lineage.note or ("warm start" if lineage.warm_start_from else "cold start")
        mark, style = ("live", "bold") if version.id == live else ("", None)
        table.add_row(version.id, mark, *figures, lineage.status, origin, style=style)
    return table


app.command()(prune)
app.command()(add_items)
app.command()(update_items)
app.command()(export)
