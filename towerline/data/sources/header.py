"""Header detection, and checking that the required columns exist."""

import difflib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from towerline.errors import TowerlineError
from towerline.names import match_columns, spelling

HEAD_ROWS = 60
Rows = Sequence[Sequence[str]]
# Required column names, each with its purpose for error messages.
Required = Mapping[str, str]


def find_header(head: Rows, wanted: Collection[str]) -> tuple[int, tuple[float, ...]]:
    """The header's row number, and a score to compare separators or sheets by.

    The header is the first row with the most wanted names or, failing that, the first full row.
    """
    filled = {n: sum(bool(cell.strip()) for cell in row) for n, row in enumerate(head)}
    rows = [n for n in filled if filled[n]]
    if not rows:
        return 0, (0, 0, 0)
    widths = Counter(len(head[n]) for n in rows)
    width = max(widths, key=lambda width: (width > 1, widths[width], width))
    regular = [n for n in rows if len(head[n]) == width]
    regularity = len(regular) / len(rows) if width > 1 else 0
    names = {spelling(name) for name in wanted}
    matches = {}
    for n in rows if names else ():
        matches[n] = len(names.intersection(map(spelling, head[n])))
        if matches[n] == len(names):
            break
    if any(matches.values()):
        header = max(matches, key=matches.__getitem__)
        return header, (matches[header], regularity, width)
    # pandas leaves the name of its index column empty.
    cells = {n: filled[n] + (width > 2 and not head[n][0].strip()) for n in regular}
    header = max(regular, key=cells.__getitem__)
    if filled[rows[0]] >= cells[header]:
        header = rows[0]
    return header, (0, regularity, width)


def parent_column(found: Sequence[str], name: str) -> int | None:
    """The position of the nested column that may contain `name`: `items` for `items.sku`."""
    parts = name.split(".")
    holders = match_columns(found, [".".join(parts[:end]) for end in range(1, len(parts))])
    return next(iter(holders.values()), None)


def require_columns(
    found: Sequence[str], required: Required, hint: str = "", *, exploded: bool = False
) -> None:
    """Fail if a column is missing. Until lists are `exploded`, its parent column suffices."""
    present = match_columns(found, required)
    absent = [name for name in required if name not in present]
    if not (missing := [name for name in absent if exploded or parent_column(found, name) is None]):
        return
    others = [name for n, name in enumerate(found) if n not in present.values()]
    nearest = difflib.get_close_matches(missing[0], others, n=1)
    shown = ", ".join(repr(name[:60]) for name in found[:20])
    needs = ", ".join(f"'{name}' ({required[name]})" for name in missing)
    message = f"no column {needs}; the columns are {shown}"
    if nearest:
        message += f". The nearest is '{nearest[0]}'"
    raise TowerlineError(f"{message}. {hint}" if hint and not present else message)
