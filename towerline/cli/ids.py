"""Ids on the command line: between commas, or in a file."""

import csv
from collections.abc import Container
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from towerline.cli.options import err
from towerline.errors import TowerlineError

if TYPE_CHECKING:
    from towerline.retrieval import Retriever


def split_items(text: str | None, retriever: Retriever) -> list[str]:
    """An id that holds a comma is quoted, as in a CSV file."""
    known = retriever.item_ids
    cells = [text] if text in known else next(csv.reader([text or ""], skipinitialspace=True))
    return [cell if cell in known else cell.strip() for cell in cells if cell]


def note_unknown(items: list[str], retriever: Retriever, flag: str) -> None:
    codes = retriever.item_codes(items)
    if unknown := [item for item, code in zip(items, codes, strict=True) if code < 0]:
        err.print(f"{flag}: left out, as the model lacks them: {', '.join(map(repr, unknown))}")


def read_ids(file: Path, retriever: Retriever, side: Literal["user", "item"]) -> list[str]:
    """The distinct ids of a file with one a line, or of a table with the schema's id column."""
    from towerline import data
    from towerline.retrieval.ids import requested_codes

    schema, known = retriever.schema, retriever.user_ids if side == "user" else retriever.item_ids
    name = schema.user_id if side == "user" else schema.item_id
    lines = ids = read_lines(file, known, (f"{side}_id", name))
    if lines is None or (lines and (requested_codes(known, lines) < 0).all()):
        found = "it is not UTF-8 text" if lines is None else f"found {lines[0][:80]!r}"
        # A deny list that was misread would otherwise let every item through.
        fault = TowerlineError(
            f"{file}: holds no {side} of this model; expected one id a line or a table with the "
            f"column '{name}', and {found}"
        )
        try:
            ids = data.read_ids(file, name)
        except TowerlineError:
            raise fault from None
        if (requested_codes(known, ids) < 0).all():
            raise fault
    pairs = list(zip(ids or (), requested_codes(known, ids or ()).tolist(), strict=True))
    if missing := [one for one, code in pairs if code < 0]:
        err.print(f"{file}: {len(missing):,} of the ids are unknown, such as {missing[0][:80]!r}")
    return list(dict.fromkeys(one if code < 0 else known.values[code] for one, code in pairs))


def read_lines(file: Path, known: Container[str], headers: tuple[str, ...]) -> list[str] | None:
    """Each line as it is written, or else as a spreadsheet would have meant it."""
    from towerline.names import spelling

    try:
        lines = file.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError:
        return None
    ids = [line if line in known else _unquoted(line.strip()) for line in lines]
    skipped = set(map(spelling, headers))
    return [one for one in ids if one in known or (one and spelling(one) not in skipped)]


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell
