"""Streaming the events source into STAGED."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from towerline.data import limits
from towerline.data.columns import CATEGORY
from towerline.data.columns.values import as_text
from towerline.data.etl.database import Database
from towerline.data.etl.entity_tables import chunk_ids
from towerline.data.etl.prefetch import prefetched
from towerline.data.etl.tables import STAGED, FeatureColumns
from towerline.data.etl.timestamps import stage_order, stage_times
from towerline.data.sources import Chunk, Source
from towerline.data.sources.header import Required, require_columns
from towerline.data.sources.joins import reject_unjoined_tables
from towerline.data.sources.nested import explode_items
from towerline.errors import TowerlineError
from towerline.names import match_columns, spelling
from towerline.schema import Schema


def condition_columns(schema: Schema) -> dict[str, str]:
    """For each source column that a condition tests, its column in STAGED."""
    return {name: f"condition_{n}" for n, name in enumerate(schema.condition_columns)}


def stage_events(
    db: Database, source: Source, schema: Schema, required: Required, features: FeatureColumns
) -> int:
    """Create STAGED, and return its number of rows."""
    rows, statement = 0, f"CREATE TABLE {STAGED} AS"
    for chunk in prefetched(_event_chunks(source, schema, required, features)):
        staged, others = _stage_chunk(chunk, required, schema, features, source)
        limits.check(rows + len(chunk.table), limits.ROWS, f"rows of {source.name}")
        # The other columns only distinguish a duplicate from a second event.
        hashed = " + ".join(
            f"CASE WHEN x{n} != '' THEN hash(${n + 1}, x{n}) >> 16 ELSE 0 END"
            for n in range(len(others))
        )
        extra = {f"x{n}": column for n, column in enumerate(others.values())}
        with db.registered(chunk=pa.table(staged | extra)):
            rows += db.row(
                f"{statement} SELECT {', '.join(staged)}, ({hashed or 0})::UBIGINT AS other_hash "
                "FROM chunk WHERE user_id != '' OR item_id != '' "
                f"OR time_number IS NOT NULL OR time_text != '' OR ({hashed or 0}) != 0",
                *others,
            )[0]
        statement = f"INSERT INTO {STAGED}"
    if not rows:
        source.reject_malformed()
        raise TowerlineError(f"{source.name}: there are no rows")
    pa.default_memory_pool().release_unused()
    return rows


def _event_chunks(
    source: Source, schema: Schema, required: Required, features: FeatureColumns
) -> Iterator[Chunk]:
    """The source's chunks, with lists of items exploded to one row per event."""
    list_columns = [name for name, kind in features.values() if kind.is_list]
    scalar_columns = [name for name in required if name not in list_columns]
    seen: dict[str, None] = {}
    try:
        for chunk in source.chunks(required):
            if len(chunk.table):
                events = explode_items(chunk, schema.item_id, scalar_columns, list_columns)
                seen |= dict.fromkeys(events.table.column_names)
                yield events
    except TowerlineError:
        reject_unjoined_tables(source, schema.user_id, schema.item_id, required)
        raise
    if seen:
        try:
            require_columns([*{spelling(n): n for n in seen}.values()], required, exploded=True)
        except TowerlineError as error:
            raise TowerlineError(f"{source.name}: {error}") from None


def _stage_chunk(
    chunk: Chunk, required: Required, schema: Schema, features: FeatureColumns, source: Source
) -> tuple[dict[str, pa.Array], dict[str, pa.Array]]:
    """A chunk's columns for STAGED, and the remaining columns, which go into `other_hash`."""
    table = chunk.table
    found = match_columns(table.column_names, required)
    empty = pa.nulls(len(table), pa.string())

    def column(name: str | None) -> pa.Array:
        return table[found[name]] if name in found else empty

    number, text = pa.nulls(len(table), pa.float64()), empty
    if schema.timestamp:
        number, text = stage_times(column(schema.timestamp), source.layout.date_format)
    elif schema.order:
        text = stage_order(column(schema.order))
    staged = {
        "user_id": chunk_ids(chunk, column(schema.user_id), schema.user_id),
        "item_id": chunk_ids(chunk, column(schema.item_id), schema.item_id),
        "file_number": pa.array(chunk.files),
        "time_number": number,
        "time_text": text,
        "event_type": CATEGORY.stage(column(schema.event_type), "event type"),
        **{key: kind.stage(column(name), name) for key, (name, kind) in features.items()},
    }
    if schema.timestamp and schema.order:
        staged["order_text"] = stage_order(column(schema.order))
    for name, key in condition_columns(schema).items():
        staged[key] = _trimmed(column(name)).fill_null("")
    compared = [schema.user_id, schema.item_id, schema.timestamp or schema.order, schema.event_type]
    compared += [name for name, _ in features.values()]
    positions = {found[name] for name in compared if name in found}
    others = {
        spelling(name): _trimmed(table[position])
        for position, name in enumerate(table.column_names)
        if position not in positions and schema.clock != "none"
    }
    return staged, others


def _trimmed(column: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(as_text(column))
