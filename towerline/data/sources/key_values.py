"""Pivoting key/value (long format) user and item tables to one column per property."""

import json
import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from towerline.data.columns import CATEGORIES, CATEGORY, NUMBER, ColumnType
from towerline.data.columns.values import as_text, flat, list_array
from towerline.errors import TowerlineError
from towerline.names import spelling
from towerline.numerals import PLAIN

# Internal names for the key, value and time columns of a possible key/value table.
KEY, VALUE, SINCE = "\0key", "\0value", "\0since"
_KIND = "property|prop|attribute|attr|feature|field|meta|spec|trait|param|parameter"
_NAMES = {
    KEY: rf"({_KIND})(key|name|type|code)?|key|variable",
    VALUE: rf"({_KIND})?(value|val)",
    SINCE: "timestamp|time|date|updated(at)?|validfrom",
}
# From this many keys per id on, a table counts as a key/value table.
_KEYS_PER_ID = 1.5


def key_value_columns(table: pa.Table) -> dict[str, pa.Array]:
    """KEY, VALUE and perhaps SINCE, if the table has columns that are named like them."""
    spelled = [spelling(name) for name in table.column_names]
    found = {
        role: number
        for role, pattern in _NAMES.items()
        for number, name in reversed(list(enumerate(spelled)))
        if re.fullmatch(pattern, name)
    }
    if "name" in spelled:
        found.setdefault(KEY, spelled.index("name"))
    if KEY not in found or VALUE not in found:
        return {}
    return {role: pc.utf8_trim_whitespace(as_text(table[n])) for role, n in found.items()}


def pivot_key_values(table: pa.Table, features: Mapping[str, ColumnType], name: str) -> pa.Table:
    """Add a column for each of the `features` that is a key. The first column is the id.

    Each id gets its latest value, or all its values for the type `categories`.
    """
    if KEY not in table.column_names:
        return table
    wide = table.drop_columns([role for role in _NAMES if role in table.column_names])
    ids, keys = (flat(table[n]).fill_null("").dictionary_encode() for n in (0, KEY))
    lacking = {spelling(n): n for n in features if n not in wide.column_names}
    named = np.array([lacking.get(spelling(key), "") for key in keys.dictionary.to_pylist()])
    if not any(named):
        _reject_as_features(table, wide.column_names, keys, len(ids.dictionary), name)
        return wide
    codes, key_codes, order = ids.indices.to_numpy(), keys.indices.to_numpy(), _oldest_first(table)
    first_rows = np.unique(codes, return_index=True)[1]
    wide = wide.take(first_rows)
    for feature in dict.fromkeys(filter(None, named.tolist())):
        rows = order[(named == feature)[key_codes[order]]]
        rows = rows[np.argsort(codes[rows], kind="stable")]
        values = features[feature].stage(table[VALUE].take(rows), feature)
        aggregate = _all_per_id if features[feature] is CATEGORIES else _latest_per_id
        wide = wide.append_column(feature, aggregate(values, codes[rows], len(first_rows)))
    return wide


def _oldest_first(table: pa.Table) -> np.ndarray:
    """The row order by SINCE. Values break ties, so the input order does not matter."""
    columns = {VALUE: table[VALUE]}
    if SINCE in table.column_names:
        since = table[SINCE].fill_null("")
        number = pc.if_else(pc.match_substring_regex(since, PLAIN), since, "0").cast(pa.float64())
        columns = {"numeric_since": number, SINCE: since, **columns}
    return pc.sort_indices(pa.table(columns), [(key, "ascending") for key in columns]).to_numpy()


def _all_per_id(lists: pa.Array, codes: np.ndarray, ids: int) -> pa.Array:
    owners = codes[pc.list_parent_indices(lists).to_numpy()]
    return list_array(pc.list_flatten(lists), np.bincount(owners, minlength=ids))


def _latest_per_id(values: pa.Array, codes: np.ndarray, ids: int) -> pa.Array:
    filled = np.flatnonzero(values.is_valid())
    latest = np.full(ids, -1)
    np.maximum.at(latest, codes[filled], filled)
    return values.take(pa.array(latest, mask=latest < 0))


def _reject_as_features(
    table: pa.Table, listed: list[str], keys: pa.DictionaryArray, ids: int, name: str
) -> None:
    """Fail if the schema lists the key column or the value column as a feature."""
    pattern = f"{_NAMES[KEY]}|{_NAMES[VALUE]}"
    mistaken = [column for column in listed[1:] if re.fullmatch(pattern, spelling(column))]
    pairs = len(table.group_by([listed[0], KEY]).aggregate([]))
    if not mistaken or pairs < _KEYS_PER_ID * ids or 2 * len(keys.dictionary) > pairs:
        return
    kinds = {}
    for key in filter(None, keys.dictionary[:8].to_pylist()):
        values = table[VALUE].filter(pc.equal(table[KEY], key))
        fractions = pc.any(pc.match_substring_regex(values, r"^\d+[.,]\d+$")).as_py()
        kinds[key] = (NUMBER if fractions else CATEGORY).name
    raise TowerlineError(
        f"{name} has a row for each id and property, so {' and '.join(map(repr, mistaken))} "
        "cannot be read as features. In the schema, list the properties instead, each with its "
        f"type: {json.dumps(kinds, ensure_ascii=False)}"
    )
