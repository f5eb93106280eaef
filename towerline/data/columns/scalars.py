"""Parsing one id or category of a request by the rules that ingest applies to a column.

`values.py` and `ids.py` share its constants.
"""

import numbers
import re
import unicodedata
from collections.abc import Container
from uuid import UUID

import numpy as np

from towerline.data import limits
from towerline.data.columns.cells import cell_text
from towerline.errors import TowerlineError

# What CSV files and spreadsheets may have around an id.
ID_PADDING = " \t\xa0\0"
# pandas writes 3 as 3.0 in a column with gaps.
WHOLE_FLOAT = r"-?[0-9]+\.0"
TRUTH_VALUES = ("true", "false")

_WHOLE_FLOAT = re.compile(WHOLE_FLOAT)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f]")


def read_id(value: object, known: Container[str] = ()) -> str:
    """Normalize an id: `14911`, `14911.0`, `"14911.0"` and `" 14911 "` are the same.

    A value among the `known` ids is unchanged, because a log keeps `7.0` if it also has `7`, and
    keeps the spaces in a Parquet file's ids.
    """
    if isinstance(value, float | np.floating):
        limit = exact_below(np.asarray(value).nbytes * 8)
        if not (float(value).is_integer() and -limit < float(value) < limit):
            raise TowerlineError(
                f"the id {value} is a float, which may have been rounded; send it as text"
            )
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | numbers.Integral | bytes | UUID):
        raise TowerlineError(f"an id is text or a whole number, not {value!r:.60}")
    written = bytes_text(value) if isinstance(value, bytes) else str(value)
    if written in known:
        return written
    trimmed = written.strip(ID_PADDING)
    return trimmed if trimmed in known else _without_suffix(trimmed)


def read_category(value: object) -> str | None:
    """Normalize a category; None if it is empty. `True` and `"TRUE"` become `true`."""
    written = bytes_text(value) if isinstance(value, bytes) else cell_text(value) or ""
    text = unicodedata.normalize("NFC", written.strip()[: limits.TEXT_CHARACTERS])
    return text.lower() if text.lower() in TRUTH_VALUES else _without_suffix(text) or None


def exact_below(bits: int) -> float:
    """The magnitude below which a float of this width represents every integer exactly."""
    return 2.0 ** (24 if bits < 64 else 53)


def bytes_text(value: bytes) -> str:
    """Decode bytes as UTF-8 or, if they are not text (such as a binary UUID), as hex."""
    text = value.decode(errors="replace")
    return value.hex() if "\ufffd" in text or _CONTROL.search(text) else text


def _without_suffix(text: str) -> str:
    return text[:-2] if _WHOLE_FLOAT.fullmatch(text) else text
