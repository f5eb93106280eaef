"""The job's entry points."""

import logging
import shutil
import tempfile
import weakref
from pathlib import Path

import pandas as pd

from towerline.config import Settings
from towerline.config.data import DataSettings
from towerline.config.lists import rules_of
from towerline.data.columns import column_types, typed_table
from towerline.data.etl.database import open_database
from towerline.data.etl.entity_tables import read_entity_table
from towerline.data.etl.forgetting import Forgotten, drop_forgotten, redacting_errors
from towerline.data.etl.loading import format_counts
from towerline.data.etl.pushdown import loaded_inputs
from towerline.data.etl.splitting import method_for
from towerline.data.etl.writing import write_log
from towerline.data.log import EventLog
from towerline.data.sources import Input, Source
from towerline.schema import ITEM, FileLayout, Schema

logger = logging.getLogger(__name__)
_DEFAULTS, _STRICT = Settings(), DataSettings(max_unusable_share=0)


def ingest(
    schema: Schema,
    events: Input,
    users: Input | None = None,
    items: Input | None = None,
    *,
    settings: Settings = _DEFAULTS,
    into: Path | str | None = None,
    forgotten: Forgotten | None = None,
) -> EventLog:
    """Read, validate, split and sort a log.

    Each input is a file, folder, glob or DataFrame, or a warehouse's table: its URI, or a mapping
    such as `{"uri": ..., "query": ...}`.

    Without `into`, the log is kept in a temporary folder for as long as it is in use. The rows
    of `forgotten` users are dropped.
    """
    # Wrong settings are refused before anything is read.
    method_for(schema.clock, settings.split)
    settings.check_columns(schema.rule_columns)
    folder = _TemporaryFolder() if into is None else Path(into)
    sources = (
        Source(events, "events", schema.files.events),
        None if users is None else Source(users, "users", schema.files.users, schema.user),
        None if items is None else _item_source(schema, items),
    )
    with (
        redacting_errors(forgotten),
        loaded_inputs(schema, settings.data, *sources) as (db, inputs),
    ):
        if forgotten:
            drop_forgotten(db, schema, inputs, forgotten)
        write_log(db, Path(folder), schema, inputs, settings)
    log = EventLog(folder)
    _report(log, settings)
    return log


def read_items(schema: Schema, items: Input) -> pd.DataFrame:
    """An item table in the form of `EventLog.items()`, with those columns that it has."""
    source, columns = _item_source(schema, items), schema.item_columns
    notes: list[str] = []
    with open_database(_DEFAULTS.data.memory_mb) as db:
        table = read_entity_table(db, source, schema.item_id, column_types(columns), notes)
    for note in notes:
        logger.warning(note)
    frame = table.sort_by([(schema.item_id, "ascending")]).to_pandas()
    typed = typed_table(frame, {name: columns[name] for name in columns if name in frame})
    typed.insert(0, ITEM, frame[schema.item_id])
    return typed


def read_ids(table: Input, id_name: str) -> list[str]:
    """The distinct values of a table's id column. An id that was rounded is refused."""
    source = Source(table, "items", FileLayout(), {id_name: "id"})
    with open_database(_DEFAULTS.data.memory_mb) as db:
        return read_entity_table(db, source, id_name, {}, [], _STRICT)[id_name].to_pylist()


def _item_source(schema: Schema, items: Input) -> Source:
    return Source(items, "items", schema.files.items, {**schema.item, **schema.attributes})


class _TemporaryFolder:
    """A path whose folder is removed once nothing refers to it."""

    def __init__(self) -> None:
        self.path = tempfile.mkdtemp(prefix="towerline-log-")
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def __fspath__(self) -> str:
        return self.path


def _report(log: EventLog, settings: Settings) -> None:
    profile = log.profile
    logger.info(f"{profile.events:,} events, {profile.users:,} users, {profile.items:,} items")
    if profile.dropped:
        logger.info(
            f"dropped {profile.rows - profile.events:,} rows ({format_counts(profile.dropped)})"
        )
    for note in profile.notes:
        logger.info(note)
    sizes = "{:,} training, {:,} validation and {:,} test events".format(*log.split.sizes)
    logger.info(f"split ({log.split.method}): {sizes}")
    if settings.seen is None and rules_of(settings.lists, None).seen is None:
        repeats = log.before_test().profile.deciding_repeats
        logger.info(f"seen items: {log.seen}, as {repeats:.0%} of the events are repeats")
