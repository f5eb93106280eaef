"""Streaming the event files into the table `staged`, a row for each row read."""

from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from towerline.data import limits
from towerline.data.columns.types import staged_column
from towerline.data.columns.values import as_text
from towerline.data.etl.database import Workspace
from towerline.data.etl.entity_tables import chunk_ids
from towerline.data.etl.prefetch import prefetched
from towerline.data.etl.timestamps import staged_order, staged_times
from towerline.data.sources import Chunk, Source
from towerline.data.sources.header import Required, require_columns
from towerline.data.sources.joins import refuse_unjoined
from towerline.data.sources.nested import event_for_each_entry
from towerline.errors import TowerlineError
from towerline.names import match_columns, spelling
from towerline.schema import Schema

# The name and type of each feature that is read from the events, by its column in the workspace.
Carried = Mapping[str, tuple[str, str]]


def tested_columns(schema: Schema) -> dict[str, str]:
    """The column of `staged` that holds each column named in a condition, as text."""
    return {name: f"tested_{n}" for n, name in enumerate(schema.condition_columns)}


def stage_events(
    work: Workspace, source: Source, schema: Schema, required: Required, carried: Carried
) -> int:
    """Fill `staged`, and give the number of rows read, empty ones aside."""
    rows, statement = 0, "CREATE TABLE staged AS"
    for chunk in prefetched(_event_chunks(source, schema, required, carried)):
        listed, unlisted = _staged(chunk, required, schema, carried, source)
        limits.check(rows + len(chunk.table), limits.ROWS, f"rows of {source.name}")
        # The rest of a row matters only to tell an exact duplicate from a second event.
        rest = " + ".join(
            f"CASE WHEN x{n} != '' THEN hash(${n + 1}, x{n}) >> 16 ELSE 0 END"
            for n in range(len(unlisted))
        )
        extra = {f"x{n}": column for n, column in enumerate(unlisted.values())}
        with work.using(chunk=pa.table(listed | extra)):
            rows += work.row(
                f"{statement} SELECT {', '.join(listed)}, ({rest or 0})::UBIGINT AS rest "
                "FROM chunk WHERE user_id != '' OR item_id != '' "
                f"OR number IS NOT NULL OR written != '' OR ({rest or 0}) != 0",
                *unlisted,
            )[0]
        statement = "INSERT INTO staged"
    if not rows:
        source.refuse_malformed()
        raise TowerlineError(f"{source.name}: there are no rows")
    pa.default_memory_pool().release_unused()
    return rows


def _event_chunks(
    source: Source, schema: Schema, required: Required, carried: Carried
) -> Iterator[Chunk]:
    """The source's rows, one for each event."""
    several = [name for name, kind in carried.values() if kind in ("categories", "vector")]
    single = [name for name in required if name not in several]
    seen: dict[str, None] = {}
    try:
        for chunk in source.chunks(required):
            if len(chunk.table):
                events = event_for_each_entry(chunk, schema.item_id, single, several)
                seen |= dict.fromkeys(events.table.column_names)
                yield events
    except TowerlineError:
        refuse_unjoined(source, schema.user_id, schema.item_id, required)
        raise
    if seen:
        try:
            require_columns([*{spelling(n): n for n in seen}.values()], required, opened=True)
        except TowerlineError as error:
            raise TowerlineError(f"{source.name}: {error}") from None


def _staged(
    chunk: Chunk, required: Required, schema: Schema, carried: Carried, source: Source
) -> tuple[dict[str, pa.Array], dict[str, pa.Array]]:
    table = chunk.table
    found = match_columns(table.column_names, required)
    empty = pa.nulls(len(table), pa.string())

    def column(name: str | None) -> pa.Array:
        return table[found[name]] if name in found else empty

    number, written = pa.nulls(len(table), pa.float64()), empty
    if schema.timestamp:
        number, written = staged_times(column(schema.timestamp), source.layout.date_format)
    elif schema.order:
        written = staged_order(column(schema.order))
    listed = {
        "user_id": chunk_ids(chunk, column(schema.user_id), schema.user_id),
        "item_id": chunk_ids(chunk, column(schema.item_id), schema.item_id),
        "file": pa.array(chunk.files),
        "number": number,
        "written": written,
        "kind": staged_column(column(schema.event_type), "category", "event type"),
        **{key: staged_column(column(name), kind, name) for key, (name, kind) in carried.items()},
    }
    if schema.timestamp and schema.order:
        listed["step"] = staged_order(column(schema.order))
    for name, key in tested_columns(schema).items():
        listed[key] = _trimmed(column(name)).fill_null("")
    compared = [schema.user_id, schema.item_id, schema.timestamp or schema.order, schema.event_type]
    compared += [name for name, _ in carried.values()]
    positions = {found[name] for name in compared if name in found}
    unlisted = {
        spelling(name): _trimmed(table[position])
        for position, name in enumerate(table.column_names)
        if position not in positions and schema.clock != "none"
    }
    return listed, unlisted


def _trimmed(column: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(as_text(column))
