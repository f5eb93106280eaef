"""`towerline models add-items` and `towerline models export`."""

import tempfile
from pathlib import Path
from typing import Annotated

from typer import Option

from towerline.cli.lists import open_model
from towerline.cli.options import DEFAULT_ROOT, Model, out
from towerline.errors import TowerlineError
from towerline.registry import locate_model
from towerline.storage import fetch_input


def add_items(
    items: Annotated[str, Option(metavar="PATH", help="A table with the schema's item columns.")],
    model: Model = DEFAULT_ROOT,
) -> None:
    """Make a new version that also recommends these items, by their features, with no training."""
    from towerline.retrieval import Retriever

    registry, parent = locate_model(model)
    parent = parent or registry.live_id()
    if not parent:
        raise TowerlineError(f"{model}: has no live model; `towerline run --root` makes one")
    old = Retriever.load(registry.fetch(parent, "serving"))
    with tempfile.TemporaryDirectory() as scratch:
        new = old.with_items(fetch_input(items, Path(scratch, "items")))
        new.save(Path(scratch, "serving"))
        note = f"added {new.in_catalogue.sum() - old.in_catalogue.sum():,} items"
        version = registry.derive(parent, Path(scratch, "serving"), note)
    state = "is live" if registry.live_id() == version.id else f"is not live, as {parent} was not"
    out.print(f"{version.id} {state}: {note} to {parent}.", soft_wrap=True)


def export(
    output: Annotated[Path, Option("--output", "-o", help="A new or empty folder.")],
    model: Model = DEFAULT_ROOT,
) -> None:
    """Write the query tower as a SavedModel, and the vectors as Parquet and for Vector Search."""
    from towerline.retrieval.export import CAVEAT, export_model

    export_model(open_model(model), output)
    out.print(f"Exported to {output}. {CAVEAT}", soft_wrap=True)
