"""Normalizing an id column: null markers, rounded ids and float suffixes."""

import pyarrow as pa
import pyarrow.compute as pc

from towerline.data import limits
from towerline.data.columns.scalars import WHOLE_FLOAT
from towerline.data.columns.values import strip_float_suffix

# What R, pandas, spreadsheets and databases write for an empty cell.
NULL_MARKERS = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N"]
_NUMERAL = rf"^(-?\d+|{WHOLE_FLOAT})$"
# A long number as a spreadsheet rounds it. Many ids can round to the same value.
ROUNDED = r"^-?\d([.,]\d+)?[eE]\+\d\d$"


def normalize_ids(
    raw: pa.Array, rows: pa.Array, name: str, notes: list[str], *, by_file: bool = False
) -> pa.Array:
    """The normalized id, or null, for each distinct `raw` id. `rows` has their row counts.

    `by_file` means that no file has ids both with and without `.0`.
    """
    longest = pc.max(pc.binary_length(raw)).as_py() or 0
    limits.check(longest, limits.ID_BYTES, f"length of an id in column '{name}'")
    blank = pc.or_(pc.equal(raw, ""), pc.utf8_is_space(raw))
    ids = pc.if_else(pc.or_(blank, pc.match_substring_regex(raw, ROUNDED)), None, raw)
    marked = pc.is_in(ids, pa.array(NULL_MARKERS))
    others = pc.if_else(marked, None, ids)
    numerals = bool(pc.all(pc.match_substring_regex(others, _NUMERAL)).as_py())
    if pc.any(marked).as_py():
        # "NA" can be a real id, unless all others are numeric or it is far more frequent than any.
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
