"""One list as a table in the terminal."""

from typing import TYPE_CHECKING, Any

from rich import box
from rich.table import Table

from towerline.cli.options import out

if TYPE_CHECKING:
    from towerline.retrieval import Options, Recommendations, Retriever

_SHOWN_COLUMNS, _LONGEST_CELL = 2, 80


def show(retriever: Retriever, result: Recommendations, options: Options) -> None:
    """Without `--fields`, the first text and category columns say what each item is."""
    from towerline.data.columns import CATEGORY, TEXT, columns_of

    kinds = retriever.schema.item_columns
    readable = columns_of(kinds, TEXT) + columns_of(kinds, CATEGORY)
    names = options.fields or readable[:_SHOWN_COLUMNS]
    codes = retriever.item_codes(result.items)
    cells = retriever.catalogue.cells(names, codes[codes >= 0])  # Unknown items come last.
    columns: dict[str, list[Any]] = {name: column.to_pylist() for name, column in cells.items()}
    notes = dict.fromkeys(result.excluded or (), "excluded")
    notes |= dict.fromkeys(result.unknown or (), "unknown")
    for item, why in zip(result.items, result.explanations or (), strict=False):
        if why:
            notes[item] = f"because of {why.item}" if why.item else why.reason
    headers = "rank", "item_id", "score", *map(_printable, columns), *["why"] * bool(notes)
    table = Table(*headers, box=box.SIMPLE_HEAD, pad_edge=False)
    table.columns[1].overflow = "fold"
    for place, (item, score) in enumerate(zip(result.items, result.scores, strict=True)):
        details = [_text(each[place] if place < len(each) else None) for each in columns.values()]
        row = [str(options.offset + place + 1), item, "" if score is None else f"{score:.3f}"]
        table.add_row(*map(_printable, [*row, *details, *[notes.get(item, "")] * bool(notes)]))
    out.print(table)


def _text(cell: Any) -> str:
    if isinstance(cell, float):
        return f"{cell:.12g}"
    return ("|".join(cell) if isinstance(cell, list) else cell or "")[:_LONGEST_CELL]


def _printable(text: str) -> str:
    """Control characters would be commands to the terminal."""
    return text if text.isprintable() else repr(text)[1:-1]
