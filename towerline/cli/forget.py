"""`towerline forget`."""

import csv
import io
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from towerline.cli.options import DEFAULT_ROOT, Root, err, out
from towerline.cli.prune import existing_registry
from towerline.errors import TowerlineError

if TYPE_CHECKING:
    from towerline.erasure.sweep import Erasure

_HEADER = "user_id"
_QUOTED = re.compile(r'^"(.*)"$')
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
        Option(metavar="FILE", help="One id a line, or a CSV file with the column user_id."),
    ] = None,
) -> None:
    """Erase users from everything under a root, and drop their rows from later runs. No undo."""
    from towerline.erasure.forgotten import add_users
    from towerline.erasure.sweep import sweep

    if not (user or users):
        raise TowerlineError("say whom to forget: --user ID or --users FILE")
    ids = _checked([*(user or ()), *(_read_users(users) if users else ())])
    registry = existing_registry(root)
    add_users(registry.storage, ids)
    _report(sweep(registry), ids)


def _read_users(file: Path) -> list[str]:
    try:
        text = file.read_text(encoding="utf-8-sig")
        if file.suffix.lower() == ".csv":
            rows = list(csv.reader(io.StringIO(text), strict=True))
        else:
            rows = [[_QUOTED.sub(r"\1", line.strip())] for line in text.split("\n")]
    except UnicodeDecodeError, csv.Error:
        raise TowerlineError(f"{file}: expected UTF-8 text, with one id a line") from None
    rows = [row for row in rows if "".join(row).strip()]
    header = [name.strip() for name in rows[0]] if rows else []
    column, width = (header.index(_HEADER), len(header)) if _HEADER in header else (0, 1)
    if any(len(row) != width for row in rows):
        raise TowerlineError(f"{file}: expected one id a line, or whole rows under '{_HEADER}'")
    if not (ids := [row[column] for row in rows[_HEADER in header :]]):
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
