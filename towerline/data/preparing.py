"""Ingest: from the files that people have to a checked, split and sorted log."""

import logging
import shutil
import tempfile
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from towerline.config import Settings
from towerline.data.cleaning import code_events, drop_surplus, drop_unusable
from towerline.data.entities import Entities
from towerline.data.log import BATCH_ROWS, BEFORE_TEST, MANIFEST, EventLog, Manifest
from towerline.data.numbers import read_numbers
from towerline.data.profile import Profile
from towerline.data.source import Input, Source
from towerline.data.split import TEST, VALIDATION, Split, method_for, split_events
from towerline.data.staging import stage_events
from towerline.data.tables import check_vector_lengths, decimal_of, note_unread_numbers, read_table
from towerline.data.values import ARROW_TYPES, flat, typed_table
from towerline.data.workspace import Workspace, workspace
from towerline.data.writing import ViewWriter, read_carried
from towerline.errors import TowerlineError
from towerline.schema import ITEM, SLICE, TIME, USER, WEIGHT, Schema

logger = logging.getLogger(__name__)

# From this share of repeats on, people plainly come back to items, and lists may too.
REPEAT_SHARE = 0.1
_DEFAULTS = Settings()


def ingest(
    schema: Schema,
    events: Input,
    users: Input | None = None,
    items: Input | None = None,
    *,
    settings: Settings = _DEFAULTS,
    into: Path | str | None = None,
) -> EventLog:
    """Read, check, split and sort a log. Each input is a file, folder, glob or DataFrame.

    Without `into`, the log is kept in a temporary folder for as long as it is in use.
    """
    home = _TemporaryFolder() if into is None else None
    folder = home.path if home else Path(into or ".")
    with workspace(settings.data.memory_mb) as work:
        preparation = _Preparation(work, schema, settings, events, users, items)
        preparation.read()
        preparation.write(folder)
    log = EventLog(folder)
    log.owner = home
    _report(log, decided=settings.seen is None)
    return log


def read_items(schema: Schema, items: Input) -> pd.DataFrame:
    """An item table in the form of `EventLog.items()`. Features that it lacks are empty."""
    source = Source(items, "items", schema.files.items)
    with workspace(_DEFAULTS.data.memory_mb) as work:
        table = read_table(work, source, schema.item_id, schema.item_features, [])
    frame = table.sort_by(schema.item_id).to_pandas()
    typed = typed_table(frame, schema.item_features)
    typed.insert(0, ITEM, frame[schema.item_id])
    return typed


class _TemporaryFolder:
    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="towerline-log-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


class _Preparation:
    """One run of ingest."""

    def __init__(
        self,
        work: Workspace,
        schema: Schema,
        settings: Settings,
        events: Input,
        users: Input | None,
        items: Input | None,
    ) -> None:
        self.method = method_for(schema.clock, settings.split)
        if settings.data.window_days and not schema.timestamp:
            raise TowerlineError("data.window_days needs a 'timestamp' in the schema")
        self.work, self.schema, self.settings = work, schema, settings
        self.source = Source(events, "events", schema.files.events)
        self.notes: list[str] = []
        self.sides = {
            USER: self._entities("user", schema.user_id, {**schema.user_features}, users),
            ITEM: self._entities("item", schema.item_id, {**schema.item_features}, items),
        }
        self.context = {f"context_{n}": pair for n, pair in enumerate(schema.context.items())}
        self.carried: dict[str, tuple[str, str]] = {**self.context}
        for side in self.sides.values():
            self.carried |= {
                key: (name, side.features[name]) for key, name in side.from_events.items()
            }
        self.ties = ", ".join(["pair", "i", "w", *self.context])

    def _entities(
        self, side: str, id_name: str, features: dict[str, str], data: Input | None
    ) -> Entities:
        if data is None:
            return Entities(side, id_name, features)
        source = Source(data, f"{side}s", getattr(self.schema.files, f"{side}s"))
        table = read_table(self.work, source, id_name, features, self.notes)
        return Entities(side, id_name, features, source, table)

    def read(self) -> None:
        work, source, schema, data = self.work, self.source, self.schema, self.settings.data
        self.rows = self._stage() + source.malformed.count
        codes = {
            f"{side.side}s": side.assign_codes(work, self.notes) for side in self.sides.values()
        }
        code_events(work, source, schema, self.carried, **codes)
        del codes
        self.dropped = drop_unusable(work, source, schema, data, self.rows)
        self.dropped |= drop_surplus(work, schema, self.carried, data)
        self.dropped["weight 0"] = work.delete("w = 0")
        self.dropped = {reason: count for reason, count in self.dropped.items() if count}
        if not work.count("events"):
            raise TowerlineError(f"{source.name}: no usable rows ({_listed(self.dropped)})")
        self.decimals = self._check_carried()

    def _stage(self) -> int:
        try:
            return stage_events(self.work, self.source, self.schema, self.carried)
        except TowerlineError as error:
            for side in self.sides.values():
                for name in side.from_events.values():
                    if f"'{name}'" in str(error).partition("no column")[2].partition(";")[0]:
                        other = (
                            f"{side.source.name} lacks it too"
                            if side.source
                            else f"no --{side.side}s table was given"
                        )
                        raise TowerlineError(
                            f"{error}. '{name}' describes the {side.side}, and {other}"
                        ) from None
            raise

    def _check_carried(self) -> dict[str, str]:
        """Check the vectors among the events' features, and find each number's decimal mark."""
        decimals = {}
        for key, (name, kind) in self.carried.items():
            if kind == "vector":
                lengths = self.work.row(f"SELECT min(len({key})), max(len({key})) FROM events")
                check_vector_lengths(lengths[0], lengths[1], name, self.source)
            elif kind == "number":
                sample = self.work.table(
                    f"SELECT * FROM (SELECT DISTINCT {key} FROM events WHERE {key} IS NOT NULL) "
                    f"ORDER BY hash({key}) LIMIT 100000"
                )
                text = flat(sample[0]).cast(pa.string())
                decimals[key] = decimal_of(text, name, self.source)
                unread = text.filter(read_numbers(text, decimals[key]).is_null())
                note_unread_numbers(unread, name, self.notes)
        return decimals

    def write(self, folder: Path) -> None:
        work = self.work
        split = split_events(work, self.method, self.settings.split.days, self.ties)
        first_slices = {key: self._first_slices(key) for key in self.sides}
        (folder / MANIFEST).unlink(missing_ok=True)
        views = [ViewWriter(work, folder, self.schema, self.decimals, TEST)]
        if work.count(f"sliced WHERE slice = {TEST}"):
            views.insert(
                0, ViewWriter(work, folder / BEFORE_TEST, self.schema, self.decimals, VALIDATION)
            )
        for view in views:
            for key, side in self.sides.items():
                view.write_table(key, side, first_slices[key])
        self._write_events(views)
        profiles = [view.finish() for view in views]
        profiles[-1] = profiles[-1].model_copy(
            update={"rows": self.rows, "dropped": self.dropped, "notes": self.notes}
        )
        seen = self.settings.seen or (
            "allow" if profiles[0].repeat_share >= REPEAT_SHARE else "exclude"
        )
        for view, profile in zip(views, profiles, strict=True):
            sized = split.model_copy(update={"sizes": view.sizes.tolist()})
            manifest = Manifest(columns=self.schema, profile=profile, split=sized, seen=seen)
            (view.folder / MANIFEST).write_text(manifest.model_dump_json(indent=2), "utf-8")

    def _first_slices(self, key: str) -> np.ndarray:
        """For each code, the first slice with an event of it. Checks the events against the table."""
        side = self.sides[key]
        found = self.work.table(
            f"SELECT {side.side[0]} AS code, min(slice) AS first, count(*) AS n FROM sliced GROUP BY 1"
        )
        first, events = np.full(len(side.ids), TEST + 1), np.zeros(len(side.ids), np.int64)
        codes = found["code"].to_numpy()
        first[codes], events[codes] = found["first"].to_numpy(), found["n"].to_numpy()
        side.check_matches(events, self.settings.data.max_unmatched_share, self.notes)
        return first

    def _write_events(self, views: list[ViewWriter]) -> None:
        own = {USER: "u", ITEM: "i", TIME: "t", WEIGHT: "w", SLICE: "slice"}
        # Only a random split can put a later event into an earlier slice.
        order = "u, slice, t" if self.method != "time" else "u, t"
        query = f"SELECT {', '.join([*own.values(), *self.context])} FROM sliced ORDER BY {order}, {self.ties}"
        with self.work.connection.sql(query).to_arrow_reader(BATCH_ROWS) as batches:
            for batch in batches:
                columns = {name: batch[key] for name, key in own.items()}
                for key, (name, kind) in self.context.items():
                    columns[name] = read_carried(batch[key], key, self.decimals).cast(
                        ARROW_TYPES[kind]
                    )
                for view in views:
                    view.write_events(pa.table(columns))


def _listed(dropped: dict[str, int]) -> str:
    return ", ".join(f"{reason}: {count:,}" for reason, count in dropped.items())


def _report(log: EventLog, decided: bool) -> None:
    profile = log.profile
    logger.info(
        f"read {profile.events:,} events of {profile.users:,} users and {profile.items:,} items"
    )
    if profile.dropped:
        logger.info(f"dropped {sum(profile.dropped.values()):,} rows ({_listed(profile.dropped)})")
    for note in profile.notes:
        logger.info(note)
    train, validation, test = log.split.sizes
    logger.info(
        f"split ({log.split.method}): {train:,} training, {validation:,} validation and {test:,} test events"
    )
    if decided:
        logger.info(
            f"seen items: {log.seen}, as {log.before_test().profile.repeat_share:.0%} of events are repeats"
        )
