"""Sampling an input as text, and inferring each column's type."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from towerline.data.columns import CATEGORIES, CATEGORY, NUMBER, TEXT, VECTOR, ColumnType
from towerline.data.columns.ids import NULL_MARKERS
from towerline.data.columns.values import as_text
from towerline.data.inference import names
from towerline.data.sources import Source
from towerline.errors import TowerlineError
from towerline.names import spelling
from towerline.numerals import read_numbers

_ROWS, _FILES, _VALUES = 200_000, 40, 5_000
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    r"(?:\w+,? )?(?:\d{4}[-/.年]\d\d?[-/.月]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d\d){1,2}\b|\d{8}T\d"
    rf"|\d\d?[- /]{_MONTH}[- /]\d\d|{_MONTH} \d\d?,? \d{{4}})"
)
_NUMBER = r'"?[-+]?[\d.]+(?:e[-+]?\d+)?"?'


def sample_rows(source: Source) -> pd.DataFrame:
    """The first rows of files spread over the whole input. Empty cells are missing values."""
    numbers = np.unique(np.linspace(0, len(source.files) - 1, _FILES).round().astype(int))
    streams = [source.file_chunks(n, {}) for n in numbers] if source.files else [source.chunks({})]
    frames = []
    first_spellings: dict[str, str] = {}
    for chunks in streams:
        wanted = _ROWS // len(streams)
        for chunk in chunks:
            frames.append(_as_frame(chunk.table[:wanted], first_spellings))
            if (wanted := wanted - len(chunk.table)) <= 0:
                break
    sample = pd.concat(frames, ignore_index=True).dropna(how="all") if frames else pd.DataFrame()
    if sample.empty:
        raise TowerlineError(f"{source.name}: there are no rows")
    numeric_names = pd.Series(sample.columns).str.fullmatch(r"[\d.]+").mean() > 0.15
    if numeric_names or (source.role == "events" and len(sample.columns) < 2):
        raise TowerlineError(
            f"{source.name}: found no header in {list(sample.columns)[:8]}. Name the columns with "
            f"{source.setting('columns')}=A,B,C, or state {source.setting('separator')}"
        )
    return sample


def _as_frame(table: pa.Table, first_spellings: dict[str, str]) -> pd.DataFrame:
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        text = pc.utf8_trim_whitespace(as_text(column))
        if name.strip() and not name.startswith(("Unnamed: ", "__index_level_")):
            empty = pc.is_in(text, pa.array(["", *NULL_MARKERS]))
            known_as = first_spellings.setdefault(spelling(name), name.strip())
            columns[known_as] = pc.if_else(empty, None, text)
    return pa.table(columns).to_pandas()


def _values(column: pd.Series) -> pd.Series:
    column = column.dropna()
    return column.iloc[:: len(column) // _VALUES + 1].astype("str")


def holds_dates(column: pd.Series) -> bool:
    return _values(column).str.match(_DATE, case=False).mean() > 0.8


def numbers_in(column: pd.Series) -> pd.Series:
    """A sample of the column as numbers. Empty unless nearly all values are numeric."""
    text = pa.array(_values(column).to_list(), pa.string())
    numbers = read_numbers(text, ".").to_pandas().fillna(read_numbers(text, ",").to_pandas())
    return numbers.dropna() if numbers.notna().mean() >= 0.9 else numbers[:0]


def feature_type(column: pd.Series) -> tuple[ColumnType | None, str]:
    """The type of a column that has a row per user, item or event (None: no use), and why."""
    name, values = str(column.name), _values(column)
    distinct = column.nunique()
    if distinct < 2:
        return None, "it has only one value" if distinct else "it is empty"
    if holds_dates(column):
        return None, "a date, and not that of the event"
    if _holds_vectors(values):
        return VECTOR, "lists of numbers, all of one length"
    if values.str.match(r"\[.*\]$").mean() > 0.9 or _is_pipe_separated(values):
        return CATEGORIES, "lists of values"
    coded = names.mentions(name, names.CODE | names.IDENTIFIER - {"num", "number"})
    if not coded and len(numbers_in(column)) and not values.str.match(r"0\d").any():
        return NUMBER, "numbers"
    unique_share = distinct / column.count()
    if values.str.contains(r"\S\s+\S").mean() > 0.5 and unique_share > 0.3:
        return TEXT, "several words, mostly different from row to row"
    if unique_share > 0.5 and distinct > 50:
        return None, f"{distinct:,} values that hardly repeat"
    return CATEGORY, f"{distinct:,} different values"


def _holds_vectors(values: pd.Series) -> bool:
    listed = values.str.fullmatch(rf"(?i)\[?\s*{_NUMBER}(?:[,\s|]+{_NUMBER})+\s*\]?")
    lengths = values[listed].str.count(_NUMBER)
    return (
        listed.mean() > 0.9
        and lengths.nunique() == 1
        and lengths.iloc[0] > 2 - values.str.startswith("[").all()
        and values.str.contains(".", regex=False).any()
    )


def _is_pipe_separated(values: pd.Series) -> bool:
    """Whether `|` separates list entries. Not if they rarely repeat, as in `Title | Site`."""
    parts = values.str.split("|").explode()
    barred = values.str.contains("|", regex=False).mean()
    return barred > 0.5 or (barred > 0.02 and parts.nunique() < len(parts) / 2)
