"""Reading a user or item table into Arrow, with one typed row per id."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from towerline.config.data import DataSettings
from towerline.data import limits
from towerline.data.columns import NUMBER, VECTOR, ColumnType
from towerline.data.columns.ids import NULL_MARKERS, ROUNDED, normalize_ids
from towerline.data.columns.scalars import ID_PADDING
from towerline.data.columns.values import flat, id_text
from towerline.data.etl.database import Database
from towerline.data.sources import Chunk, Source
from towerline.data.sources.key_values import key_value_columns, pivot_key_values
from towerline.errors import TowerlineError
from towerline.names import match_columns
from towerline.numerals import decimal_mark, read_numbers

_FOOTER = r"(?i)^((grand )?totals?|sum|```):?$"
_DEFAULTS = DataSettings()


def chunk_ids(chunk: Chunk, column: pa.Array, name: str) -> pa.Array:
    ids = id_text(column, name)
    return pc.utf8_trim(ids, ID_PADDING) if chunk.trim_cells else ids


def read_entity_table(
    db: Database,
    source: Source,
    id_name: str,
    features: Mapping[str, ColumnType],
    notes: list[str],
    settings: DataSettings = _DEFAULTS,
) -> pa.Table:
    """The id column, followed by those of the `features` that the source has."""
    table = _read_columns(source, id_name, features)
    raw = flat(table[id_name])
    if rounded := raw.filter(pc.match_substring_regex(raw, ROUNDED)):
        fault = (
            f"{source.name}: {len(rounded):,} of {len(raw):,} rows have an id that was "
            f"rounded, such as '{rounded[0]}'"
        )
        if len(rounded) > settings.max_unusable_share * len(raw):
            raise TowerlineError(f"{fault}; export column '{id_name}' as text")
        notes.append(f"{fault}; they were left out.")
    distinct, rows = pc.value_counts(raw).flatten()
    ids = normalize_ids(distinct, rows, id_name, notes).take(pc.index_in(raw, distinct))
    footer = pc.match_substring_regex(ids, _FOOTER)
    # "Total" is a footer only if every other id contains a digit.
    if (
        pc.any(footer).as_py()
        and pc.all(pc.or_(footer, pc.match_substring_regex(ids, r"\d"))).as_py()
    ):
        notes.append(f"{source.name}: the row {ids.filter(footer)[0].as_py()!r} was left out.")
        ids = pc.if_else(footer, None, ids)
    table = table.set_column(0, id_name, ids).filter(ids.is_valid())
    if not len(table):
        raise TowerlineError(f"{source.name}: no row has an id in column '{id_name}'")
    table = pivot_key_values(table, features, source.name)
    if repeated := len(table) - pc.count_distinct(table[id_name]).as_py():
        notes.append(f"{source.name}: {repeated:,} rows repeat an id; one row of each was kept.")
        table = _deduplicate(db, table)
    for number, name in enumerate(table.column_names[1:], 1):
        if features[name] is NUMBER:
            text = flat(table[name])
            numbers = read_numbers(text, decimal_of(text, name, source))
            note_unparsed_numbers(text.filter(numbers.is_null()).drop_null(), name, notes)
            table = table.set_column(number, name, numbers)
        elif features[name] is VECTOR:
            lengths = pc.min_max(pc.list_value_length(table[name])).as_py()
            check_vector_lengths(lengths["min"], lengths["max"], name, source)
    return pa.table([flat(column) for column in table.columns], names=table.column_names)


def _read_columns(source: Source, id_name: str, features: Mapping[str, ColumnType]) -> pa.Table:
    parts, rows = [], 0
    key = source.layout.id_column or id_name
    role = f"the id; {source.setting('id_column')} can name another"
    for chunk in source.chunks({key: role}):
        found = match_columns(chunk.table.column_names, [key, *features])
        if key not in found:
            continue
        columns = {id_name: chunk_ids(chunk, chunk.table[found.pop(key)], key)}
        for name, position in found.items():
            columns[name] = features[name].stage(chunk.table[position], name)
        parts.append(pa.table(columns | key_value_columns(chunk.table)))
        rows += len(chunk.table)
        limits.check(rows, limits.IDS, f"rows of {source.name}")
    source.reject_malformed()
    if not parts:
        raise TowerlineError(f"{source.name}: there are no rows")
    return pa.concat_tables(parts, promote_options="default")


def _deduplicate(db: Database, table: pa.Table) -> pa.Table:
    """Keep each id's row with the fewest nulls. Values break ties, so row order does not matter."""
    names = [f"c{number}" for number in range(table.num_columns)]
    gaps = " + ".join(f"({name} IS NULL)::INT" for name in names)
    with db.registered(given=table.rename_columns(names)):
        kept = db.arrow(f"SELECT DISTINCT ON (c0) * FROM given ORDER BY {gaps}, {', '.join(names)}")
    return kept.rename_columns(table.column_names).cast(table.schema)


def decimal_of(text: pa.Array, name: str, source: Source) -> str:
    return source.layout.decimal or decimal_mark(text, name, source.setting("decimal"))


def note_unparsed_numbers(unparsed: pa.Array, name: str, notes: list[str]) -> None:
    words = unparsed.filter(pc.invert(pc.is_in(unparsed, pa.array(NULL_MARKERS))))
    if len(words):
        example = pc.min(words).as_py()[:40]
        notes.append(
            f"In column '{name}', values such as {example!r} are no number: left empty. The type "
            "'category' would keep them."
        )


def check_vector_lengths(
    shortest: int | None, longest: int | None, name: str, source: Source
) -> None:
    if shortest != longest:
        raise TowerlineError(
            f"{source.name}: the vectors in column '{name}' have from {shortest} to {longest} "
            "entries; all must have the same length"
        )
