"""`towerline models add-items`, `update-items` and `export`."""

import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from typer import Option

from towerline.cli.options import DEFAULT_ROOT, Model, out
from towerline.errors import TowerlineError
from towerline.registry import Registry, locate_model
from towerline.storage import fetch_input


def add_items(
    items: Annotated[str, Option(metavar="PATH", help="A table with the schema's item columns.")],
    model: Model = DEFAULT_ROOT,
) -> None:
    """Make a new version that also recommends these items, by their features, with no training."""
    from towerline.retrieval import Retriever

    registry, parent = _version_of(model)
    old = Retriever.load(registry.fetch(parent, "serving"))
    with tempfile.TemporaryDirectory() as scratch:
        new = old.with_items(fetch_input(items, Path(scratch, "items")))
        new.save(Path(scratch, "serving"))
        note = f"added {new.in_catalogue.sum() - old.in_catalogue.sum():,} items"
        version = registry.derive(parent, Path(scratch, "serving"), note)
    state = "is live" if registry.live_id() == version.id else f"is not live, as {parent} was not"
    out.print(f"{version.id} {state}: {note} to {parent}.", soft_wrap=True)


def update_items(
    items: Annotated[
        str, Option(metavar="PATH", help="A table of item ids, and the columns that have changed.")
    ],
    model: Model = DEFAULT_ROOT,
) -> None:
    """Change columns of known items, such as stock or price, for every version and its servers."""
    read_at = datetime.now(UTC)
    from towerline.registry.item_updates import ItemUpdates
    from towerline.retrieval.folder import read_item_ids
    from towerline.retrieval.revising import read_changes

    registry, version = _version_of(model)
    schema, known = read_item_ids(lambda name: registry.fetch(version, f"serving/{name}"))
    with tempfile.TemporaryDirectory() as scratch:
        changes = read_changes(schema, known, fetch_input(items, Path(scratch)))
    ItemUpdates(registry.storage).record(changes, read_at)
    count = int(known.isin(changes[0].to_pylist()).sum())
    summary = f"Updated {', '.join(changes.column_names[1:])} of {count:,} items."
    if unknown := len(changes) - count:
        summary += (
            f" The model lacks {unknown:,} more; `towerline models add-items` adds such items."
        )
    out.print(summary, soft_wrap=True)


def export(
    output: Annotated[Path, Option("--output", "-o", help="A new or empty folder.")],
    model: Model = DEFAULT_ROOT,
) -> None:
    """Write the query tower as a SavedModel, and the vectors as Parquet and for Vector Search."""
    from towerline.retrieval import Retriever
    from towerline.retrieval.export import CAVEAT, export_model

    export_model(Retriever.load(model), output)
    out.print(f"Exported to {output}. {CAVEAT}", soft_wrap=True)


def _version_of(model: str) -> tuple[Registry, str]:
    registry, version = locate_model(model)
    if not (version := version or registry.live_id()):
        raise TowerlineError(f"{model}: has no live model; `towerline run --root` makes one")
    return registry, version
