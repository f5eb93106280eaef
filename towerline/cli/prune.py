"""`towerline models prune`."""

from typing import Annotated

from rich.filesize import decimal
from typer import Option

from towerline.cli.options import DEFAULT_ROOT, Root, out
from towerline.errors import TowerlineError
from towerline.registry import Registry


def prune(
    keep: Annotated[int, Option(min=1, help="How many versions stay, the live one included.")],
    root: Root = DEFAULT_ROOT,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would be deleted.")] = False,
) -> None:
    """Delete old versions and their lists, and the checkpoints and artifacts of ended runs."""
    from towerline.runs import pruning

    registry = existing_registry(root)
    pruned = pruning.prune(registry, keep, dry_run=dry_run)
    verb = "Would delete" if dry_run else "Deleted"
    for version in pruned.versions:
        out.print(f"{verb} versions/{version.id} ({decimal(version.size)})", soft_wrap=True)
    for key in pruned.others:
        out.print(f"{verb} {key}", soft_wrap=True)
    if not (pruned.versions or pruned.others):
        out.print("Nothing to delete.")
    for run_id in pruned.spared_for:
        out.print(f"Run {run_id} may go on, so what it uses stays.", soft_wrap=True)


def existing_registry(root: str) -> Registry:
    """A mistyped root must not pass for one with nothing to delete."""
    registry = Registry(root)
    if not (registry.run_ids() or registry.storage.folders("versions")):
        raise TowerlineError(f"{registry.storage.uri()}: holds no run or version; check --root")
    return registry
