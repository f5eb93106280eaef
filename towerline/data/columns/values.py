"""The vectorized parsers of the column types."""

import ast
import json
import re
import unicodedata
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from towerline.data import limits
from towerline.data.columns.cells import cell_text, text_column
from towerline.data.columns.scalars import TRUTH_VALUES, WHOLE_FLOAT, bytes_text, exact_below
from towerline.errors import TowerlineError
from towerline.numerals import PLAIN

# Past this size, one array of text or vectors may need 64-bit offsets.
_LARGE_BYTES = 2**31 - 1
LARGE_TYPES = {pa.string(): pa.large_string(), pa.list_(pa.float32()): pa.large_list(pa.float32())}
_QUOTED = re.compile("'[^']*'|\"[^\"]*\"")
_NUMPY_ENTRY = re.compile(rf"{_QUOTED.pattern}|\S+")


def flat(column: pa.Array) -> pa.Array:
    """The column as one contiguous array, without dictionary encoding."""
    if isinstance(column, pa.ChunkedArray):
        if column.num_chunks > 1 and column.nbytes > _LARGE_BYTES:
            column = column.cast(LARGE_TYPES.get(column.type, column.type))
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def as_text(column: pa.Array) -> pa.Array:
    column = flat(column)
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    if pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType):
        return text_column(column.to_pylist())
    if "binary" in str(column.type):
        distinct = column.cast(pa.binary()).dictionary_encode()
        text = pa.array(map(bytes_text, distinct.dictionary.to_pylist()), pa.string())
        return text.take(distinct.indices)
    return column.cast(pa.string())


def id_text(column: pa.Array, name: str) -> pa.Array:
    """Ids as text. A float that may have lost digits gets exponent form, to match `ROUNDED`."""
    column = flat(column)
    if not pa.types.is_floating(column.type):
        return as_text(column)
    column = pc.if_else(pc.is_nan(column), None, column)
    doubtful = pc.or_(pc.not_equal(pc.floor(column), column), pc.is_inf(column))
    for value in column.filter(doubtful)[:1].to_pylist():
        raise TowerlineError(
            f"column '{name}' holds ids as floats, such as {value!r}, which may have been rounded; "
            "export them as text or integers"
        )
    too_long = pc.greater_equal(pc.abs(column), exact_below(column.type.bit_width))
    text = pc.if_else(too_long, None, column).cast(pa.int64()).cast(pa.string())
    rounded = pa.array([f"{value:.15e}" for value in column.filter(too_long).tolist()], pa.string())
    return pc.replace_with_mask(text, too_long.fill_null(False), rounded)


def read_text(column: pa.Array, name: str) -> pa.Array:
    return _normalize_text(as_text(column))


def _normalize_text(text: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(text)
    if (pc.max(pc.binary_length(text)).as_py() or 0) > limits.TEXT_CHARACTERS:
        text = pc.utf8_slice_codeunits(text, 0, limits.TEXT_CHARACTERS)
    accented = pc.invert(pc.string_is_ascii(text)).fill_null(False)
    if pc.any(accented).as_py():
        composed = [unicodedata.normalize("NFC", value) for value in text.filter(accented).tolist()]
        text = pc.replace_with_mask(text, accented, pa.array(composed, pa.string()))
    return pc.if_else(pc.equal(text, ""), None, text)


def read_labels(column: pa.Array, name: str) -> pa.Array:
    """The vectorized `read_category`."""
    text = _normalize_text(as_text(column))
    if pc.any(pc.ends_with(text, ".0")).as_py():
        text = pc.if_else(
            pc.match_substring_regex(text, f"^{WHOLE_FLOAT}$"), strip_float_suffix(text), text
        )
    lower = pc.ascii_lower(text)
    return pc.if_else(pc.is_in(lower, pa.array(TRUTH_VALUES)), lower, text)


def strip_float_suffix(text: pa.Array) -> pa.Array:
    """Whole floats without their `.0`."""
    return pc.utf8_slice_codeunits(text, 0, -2)


def is_list(column: pa.Array) -> bool:
    return pa.types.is_nested(column.type) and hasattr(column.type, "value_type")


def read_label_lists(column: pa.Array, name: str) -> pa.Array:
    if not is_list(column):
        text = pc.utf8_trim_whitespace(as_text(column))
        if pc.any(pc.starts_with(text, "[")).as_py():
            entries = [_entries(value) for value in text.to_pylist()]
            column = pa.array(entries, pa.list_(pa.string()))
        else:
            column = pc.split_pattern(text, "|")
    column = pc.list_slice(column, 0, limits.LIST_ENTRIES, return_fixed_size_list=False)
    labels = read_labels(pc.list_flatten(column), name)
    rows = pc.list_parent_indices(column).filter(labels.is_valid()).to_numpy()
    return list_array(labels.drop_null(), np.bincount(rows, minlength=len(column)))


def _entries(text: str | None) -> list[str | None]:
    """The entries of a list written in brackets or separated by `|`."""
    if text and text.startswith("[") and isinstance(entries := parse_literal(text), list | tuple):
        return [cell_text(entry) for entry in entries]
    return [*text.split("|")] if text else []


def parse_literal(text: str) -> Any:
    """Parse a list or record in JSON, Python or NumPy notation. None if that fails."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    # NumPy prints no commas between entries.
    if text.startswith("[{"):
        text = re.sub(r"}\s+{", "}, {", text)
    elif text[0] + text[-1] == "[]" and "," not in _QUOTED.sub("", text):
        text = f"[{', '.join(_NUMPY_ENTRY.findall(text[1:-1]))}]"
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(text)
    return None


def list_array(entries: pa.Array, lengths: np.ndarray, absent: pa.Array | None = None) -> pa.Array:
    offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
    return pa.ListArray.from_arrays(offsets, entries, mask=absent)


def read_vectors(column: pa.Array, name: str) -> pa.Array:
    """Lists of float32. A vector with a gap or an infinite entry counts as missing."""
    if not is_list(column):
        text = pc.replace_substring_regex(as_text(column), r"[\[\](){}\"',;|\s]+", " ")
        text = pc.utf8_trim_whitespace(text)
        column = pc.ascii_split_whitespace(pc.if_else(pc.equal(text, ""), None, text))
    entries = pc.list_flatten(column)
    if not (pa.types.is_floating(entries.type) or pa.types.is_integer(entries.type)):
        entries = as_text(entries)
        readable = pc.match_substring_regex(entries, PLAIN)
        gap = pc.match_substring_regex(entries, r"(?i)^[-+]?(nan|inf\w*|null|none|n/?a)$")
        for entry in entries.filter(pc.invert(pc.or_(readable, gap)))[:1].to_pylist():
            raise TowerlineError(f"column '{name}' is a vector, but holds {entry[:40]!r}")
        entries = pc.if_else(readable, entries, None)
    numbers = entries.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    limits.check(lengths.max(initial=0), limits.VECTOR_LENGTH, f"vector length in column '{name}'")
    rows = np.repeat(np.arange(len(column)), lengths)
    whole = lengths > 0
    whole[rows[~np.isfinite(numbers)]] = False
    return list_array(pa.array(numbers[whole[rows]]), lengths * whole, pa.array(~whole))
