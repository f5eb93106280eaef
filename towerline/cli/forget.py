"""`towerline forget`."""

import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from towerline.cli.ids import read_lines
from towerline.cli.options import DEFAULT_ROOT, Root, err, out
from towerline.cli.prune import existing_registry
from towerline.errors import TowerlineError
from towerline.registry import Registry

if TYPE_CHECKING:
    from towerline.erasure.sweep import Erasure

_HEADER = "user_id"
_SEPARATOR = re.compile(r"[,;\t]")
_KINDS = {
    "versions": "Versions rewritten",
    "lists": "Files of lists rewritten",
    "runs": "Runs' records, reports or logs rewritten",
    "leftovers": "Checkpoints and other leftovers deleted",
}


def forget(
    root: Root = DEFAULT_ROOT,
    user: Annotated[list[str] | None, Option(metavar="ID", help="A user's id. Repeatable.")] = None,
    users: Annotated[
        Path | None,
        Option(metavar="FILE", help="One id a line, or a table with the schema's user column."),
    ] = None,
) -> None:
    """Erase users from everything under a root, and drop their rows from later runs. No undo."""
    from towerline.erasure.forgotten import add_users
    from towerline.erasure.sweep import sweep

    if not (user or users):
        raise TowerlineError("say whom to forget: --user ID or --users FILE")
    registry = existing_registry(root)
    ids = _checked([*(user or ()), *(_read_users(users, registry) if users else ())])
    add_users(registry.storage, ids)
    _report(sweep(registry), ids)


def _read_users(file: Path, registry: Registry) -> list[str]:
    """No model can confirm these ids, as they may have been forgotten before."""
    from towerline.data import read_ids
    from towerline.schema import Schema

    schemas = [each.lineage.data_schema for each in registry.versions() if each.lineage.data_schema]
    names = dict.fromkeys([*(Schema(**schema).user_id for schema in schemas[::-1]), _HEADER])
    for name in names:
        with suppress(TowerlineError):
            return read_ids(file, name)
    ids = read_lines(file, (), tuple(names))
    if ids is None or (file.suffix.lower() != ".txt" and any(map(_SEPARATOR.search, ids))):
        raise TowerlineError(
            f"{file}: expected UTF-8 text with one id a line, or whole rows under a header with "
            f"{' or '.join(map(repr, names))}"
        )
    if not ids:
        raise TowerlineError(f"{file}: holds no id")
    return ids


def _checked(given: list[str]) -> set[str]:
    from towerline.data.columns.ids import ROUNDED
    from towerline.data.columns.scalars import read_id

    ids = set(map(read_id, given))
    if "" in ids:
        raise TowerlineError("an id is empty")
    if rounded := next(filter(re.compile(ROUNDED).match, ids), None):
        raise TowerlineError(f"the id {rounded} was rounded, as by a spreadsheet; give it in full")
    return ids


def _report(erasure: Erasure, ids: set[str]) -> None:
    for kind, label in _KINDS.items():
        out.print(f"{label}: {erasure.changed[kind]:,}")
    whom = "this user" if len(ids) == 1 else f"these {len(ids):,} users"
    out.print(f"Later runs drop the rows of {whom}.")
    if unknown := sorted(ids - erasure.found):
        err.print(
            f"No version held {len(unknown):,} of the ids, such as {unknown[0][:80]!r}. Unless "
            "they were forgotten before or are new, check how they are written.",
            soft_wrap=True,
        )
    for run_id in sorted(erasure.waiting_for):
        err.print(
            f"Run {run_id} may be under way. It will not publish {whom}, but its working files "
            "may hold them. Once it has ended, this command or the next run removes those.",
            soft_wrap=True,
        )
    if others := erasure.unexamined:
        err.print(
            f"{len(others):,} files, such as {others[0]}, belong to no known run. They were "
            "neither read nor deleted.",
            soft_wrap=True,
        )
    if erasure.failures:
        advice = "Mend or delete each, and run the command again."
        raise TowerlineError("\n".join(["could not erase from:", *erasure.failures, advice]))
