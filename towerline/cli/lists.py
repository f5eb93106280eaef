"""What `recommend` and `similar` share: their options, and how a list is shown."""

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich import box
from rich.table import Table
from typer import Option

from towerline.cli.options import err, out
from towerline.errors import TowerlineError

if TYPE_CHECKING:
    from towerline.retrieval import Recommendations, Retriever

K = Annotated[int, Option("-k", min=1, help="The length of a list.")]
Where = Annotated[
    list[str] | None,
    Option(
        "--where",
        metavar="CONDITION",
        help="On an item column, such as 'category=shoes|boots' or 'price<=20'. Repeatable.",
    ),
]
Allow = Annotated[Path | None, Option("--allow", help="Only these items: a file, one id a line.")]
Deny = Annotated[Path | None, Option("--deny", help="Not these items: a file, one id a line.")]

_SHOWN_COLUMNS = 2


def open_model(location: str) -> Retriever:
    from towerline.retrieval import Retriever

    return Retriever.load(location)


def filter_values(
    retriever: Retriever, where: list[str] | None, allow: Path | None, deny: Path | None
) -> dict[str, Any]:
    files = {"allow": allow, "deny": deny}
    ids = {name: _read_ids(file, retriever) for name, file in files.items() if file}
    return {"where": where or [], **ids}


def _read_ids(file: Path, retriever: Retriever) -> list[str]:
    """Each line as it is written, and also as a spreadsheet would have meant it."""
    try:
        lines = file.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise TowerlineError(f"{file}: is not UTF-8 text; save it so, with one id a line") from None
    known, header = retriever.item_ids, ("", "item_id", retriever.schema.item_id)
    ids = [line if line in known else _unquoted(line.strip()) for line in lines]
    ids = [one for one in ids if one in known or one not in header]
    missing = [one for one, code in zip(ids, retriever.item_codes(ids), strict=True) if code < 0]
    if ids and len(missing) == len(ids):
        # A deny list that was misread would otherwise let every item through.
        raise TowerlineError(
            f"{file}: holds no item of this model; expected one id a line, found {ids[0][:80]!r}"
        )
    if missing:
        err.print(f"{file}: {len(missing):,} of the ids are unknown, such as {missing[0][:80]!r}")
    return ids


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def show(retriever: Retriever, result: Recommendations, as_json: bool) -> None:
    if as_json:
        print(json.dumps(dataclasses.asdict(result)))
        return
    from towerline.data.columns import CATEGORY, TEXT, columns_of

    kinds = retriever.schema.item_features
    readable = columns_of(kinds, TEXT) + columns_of(kinds, CATEGORY)
    names = readable[:_SHOWN_COLUMNS]
    cells = retriever.items[names].iloc[retriever.item_ids.get_indexer(result.items)].fillna("")
    table = Table("rank", "item_id", "score", *names, box=box.SIMPLE_HEAD, pad_edge=False)
    table.columns[1].overflow = "fold"
    for place, (item, score) in enumerate(zip(result.items, result.scores, strict=True)):
        details = (_printable(str(cell)[:80]) for cell in cells.iloc[place])
        table.add_row(str(place + 1), _printable(item), f"{score:.3f}", *details)
    out.print(table)


def _printable(text: str) -> str:
    """Control characters would be commands to the terminal."""
    return text if text.isprintable() else repr(text)[1:-1]
