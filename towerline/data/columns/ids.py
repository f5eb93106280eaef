"""Deciding, on a whole id column, what each spelling stands for."""

import pyarrow as pa
import pyarrow.compute as pc

from towerline.data import limits
from towerline.data.columns.scalars import WHOLE_FLOAT
from towerline.data.columns.values import strip_float_suffix

# What R, pandas, spreadsheets and databases write for an empty cell.
NULL_MARKERS = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N"]
_NUMERAL = rf"^(-?\d+|{WHOLE_FLOAT})$"
# What a spreadsheet makes of a long number. Many ids may lie behind one such spelling.
ROUNDED = r"^-?\d([.,]\d+)?[eE]\+\d\d$"


def normalize_ids(
    written: pa.Array, rows: pa.Array, name: str, notes: list[str], *, by_file: bool = False
) -> pa.Array:
    """The id behind each distinct spelling, or null for none. `rows` counts each spelling.

    `by_file` says that the spellings with `.0` and those without never share a file.
    """
    longest = pc.max(pc.binary_length(written)).as_py() or 0
    limits.check(longest, limits.ID_BYTES, f"length of an id in column '{name}'")
    blank = pc.or_(pc.equal(written, ""), pc.utf8_is_space(written))
    ids = pc.if_else(pc.or_(blank, pc.match_substring_regex(written, ROUNDED)), None, written)
    marked = pc.is_in(ids, pa.array(NULL_MARKERS))
    others = pc.if_else(marked, None, ids)
    numerals = bool(pc.all(pc.match_substring_regex(others, _NUMERAL)).as_py())
    if pc.any(marked).as_py():
        # Among names, "NA" may be one; not among numbers, nor when it dwarfs every other id.
        busiest = pc.max(rows.filter(others.is_valid())).as_py() or 0
        empty = marked if numerals else pc.and_(marked, pc.greater(rows, 3 * busiest))
        if marks := sorted(ids.filter(empty).to_pylist()):
            notes.append(f"In column '{name}', {' and '.join(marks)} was read as an empty cell.")
            ids = pc.if_else(empty, None, ids)
    if not numerals:
        return ids
    suffixed = pc.ends_with(ids, ".0")
    if pc.all(suffixed).as_py() or (by_file and pc.any(suffixed).as_py()):
        notes.append(f"The suffix .0 was dropped from the ids in column '{name}'.")
        return pc.if_else(suffixed, strip_float_suffix(ids), ids)
    return ids
