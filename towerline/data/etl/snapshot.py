"""Writing one snapshot of a log: either all of it, or the part before the test slice."""

import glob
import hashlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from towerline.data.columns.values import flat
from towerline.data.etl.database import Database
from towerline.data.etl.entities import Entities
from towerline.data.etl.loading import LoadedInputs
from towerline.data.etl.profiling import checksum, count_event_types, is_present, profile_column
from towerline.data.etl.repeats import RepeatCounter
from towerline.data.etl.tables import DISLIKE_ROWS, DISLIKES, SLICED
from towerline.data.log import DISLIKES_FILE, ENTITY_FILES, EVENTS_FILE, OUTSIDE_FILE
from towerline.data.profile import ColumnProfile, Profile
from towerline.data.split import TEST
from towerline.schema import ITEM, SLICE, TIME, USER, WEIGHT, Schema


def snapshot_events(schema: Schema, last_slice: int) -> str:
    """SQL for the rows of SLICED in the snapshot that ends with `last_slice`."""
    kept = f" AND returned_in > {last_slice}" if schema.dislike else ""
    return f"(FROM {SLICED} WHERE slice <= {last_slice}{kept})"


class SnapshotWriter:
    """Writes the files of the snapshot that ends with `last_slice`, and computes its profile."""

    def __init__(
        self, db: Database, folder: Path, schema: Schema, inputs: LoadedInputs, last_slice: int
    ) -> None:
        self.db, self.folder, self.schema = db, folder, schema
        self.inputs, self.last_slice = inputs, last_slice
        self.rows = snapshot_events(schema, last_slice)
        self.sizes = np.zeros(TEST + 1, np.int64)
        self.renumbered: dict[str, np.ndarray] = {}
        self.columns: dict[str, ColumnProfile] = {}
        self.checksums: list[object] = [
            schema.without_metadata().model_dump_json(exclude={"attributes"}),
            *schema.attributes.items(),
        ]
        users, timed = len(inputs.sides[USER].ids), bool(schema.timestamp)
        self.repeats = RepeatCounter(users, db.count(self.rows), timed)
        self.dislikes = self.outside_catalogue = 0
        self.file: pq.ParquetWriter | None = None
        folder.mkdir(parents=True, exist_ok=True)

    def write_entities(self, key: str, first_slice: np.ndarray) -> None:
        """Write the users or items that are in the entity table or the snapshot's rows.

        `first_slice` has each code's first slice with an event. The kept codes are renumbered from
        0.
        """
        side = self.inputs.sides[key]
        kept = side.in_table | (first_slice <= self.last_slice)
        if self.schema.dislike:
            kept[self._dislikes()[key].to_numpy()] = True
        self.renumbered[key] = np.cumsum(kept, dtype=np.int32) - 1
        columns = self._latest_features(side, np.flatnonzero(kept)) if side.from_events else {}
        if side.table is not None:
            given = side.table.drop_columns(side.id_name)
            rows = side.table_rows.filter(kept)
            columns |= {name: flat(given[name]).take(rows) for name in given.column_names}
        typed = {name: kind.cast(columns[name]) for name, kind in side.features.items()}
        table = pa.table({key: side.ids.filter(kept), **typed})
        pq.write_table(table, self.folder / ENTITY_FILES[key], use_dictionary=False)
        names = [f"c{number}" for number in range(table.num_columns)]
        with self.db.registered(written=table.rename_columns(names)):
            self.checksums.append(checksum(self.db, "written", names))
            for column, (name, kind) in zip(names[1:], side.features.items(), strict=True):
                measured = profile_column(self.db, "written", column, kind)
                self.columns[f"{side.side}.{name}"] = measured

    def write_dislikes(self) -> None:
        pairs = self._dislikes()
        self.dislikes = len(pairs)
        self._write_codes(
            DISLIKES_FILE, {k: self.renumbered[k][pairs[k].to_numpy()] for k in ENTITY_FILES}
        )

    def write_catalogue(self) -> None:
        """Write which items the item table lacks."""
        codes = self.renumbered[ITEM]
        outside = codes[(np.diff(codes, prepend=-1) > 0) & ~self.inputs.sides[ITEM].in_table]
        self.outside_catalogue = len(outside)
        self._write_codes(OUTSIDE_FILE, {ITEM: outside})

    def _dislikes(self) -> pa.Table:
        return self.db.arrow(
            f"SELECT user_code AS {USER}, item_code AS {ITEM} FROM {DISLIKES} "
            f"WHERE last_slice = {self.last_slice} ORDER BY user_code, item_code"
        )

    def _write_codes(self, file: str, columns: dict[str, np.ndarray]) -> None:
        if len(table := pa.table(columns)):
            pq.write_table(table, self.folder / file)
            with self.db.registered(written=table):
                self.checksums.append((file, checksum(self.db, "written", columns)))

    def _latest_features(self, side: Entities, codes: np.ndarray) -> dict[str, pa.Array]:
        """The features that come from the events: each id's latest non-empty value.

        The value's hash breaks ties, so row order does not matter. DISLIKE_ROWS is used only where
        no event has a value.
        """
        rows = f"FROM {SLICED} WHERE slice <= {self.last_slice}"
        if self.schema.dislike:
            rows += (
                f" UNION ALL BY NAME SELECT * REPLACE (event_time - {2**40} AS event_time) "
                f"FROM {DISLIKE_ROWS} WHERE slice <= {self.last_slice}"
            )
        latest = ", ".join(
            f"arg_max({key}, event_time::HUGEINT * {2**64} + hash({key})) "
            f"FILTER ({is_present(key, side.features[name])}) AS {key}"
            for key, name in side.from_events.items()
        )
        found = self.db.arrow(
            f"SELECT {side.code_column} AS code, {latest} FROM ({rows}) GROUP BY 1"
        )
        found = found.take(pc.index_in(pa.array(codes, pa.int32()), flat(found["code"])))
        return {
            name: self.inputs.parse_numbers(flat(found[key]), key)
            for key, name in side.from_events.items()
        }

    def write_events(self, batch: pa.Table) -> None:
        """Append the snapshot's part of the next batch of sorted events."""
        if self.last_slice < TEST:
            batch = batch.filter(pc.less_equal(batch[SLICE], self.last_slice))
        if self.schema.dislike:
            batch = batch.filter(pc.greater(batch["returned_in"], self.last_slice))
            batch = batch.drop_columns("returned_in")
        if not len(batch):
            return
        users, items = (self.renumbered[key][batch[key].to_numpy()] for key in (USER, ITEM))
        batch = batch.set_column(0, USER, [users]).set_column(1, ITEM, [items])
        self.sizes += np.bincount(batch[SLICE].to_numpy(), minlength=TEST + 1)
        self.repeats.add(users, items, batch[TIME].to_numpy())
        if self.file is None:
            self.file = pq.ParquetWriter(
                self.folder / EVENTS_FILE,
                batch.schema,
                use_dictionary=[WEIGHT, SLICE, *self.schema.context],
                write_statistics=False,
            )
        self.file.write_table(batch)

    def finish(self) -> Profile:
        assert self.file is not None, "training is never empty"
        self.file.close()
        self._profile_events()
        events = int(self.sizes.sum())
        first = last = None
        if self.schema.timestamp:
            first, last = self.db.row(f"SELECT min(event_time), max(event_time) FROM {self.rows}")
        return Profile(
            rows=events,
            events=events,
            users=self.renumbered[USER][-1] + 1,
            items=self.renumbered[ITEM][-1] + 1,
            first_time=first,
            last_time=last,
            repeat_share=self.repeats.share(),
            visit_repeat_share=self.repeats.share_across_visits(),
            dislikes=self.dislikes,
            outside_catalogue=self.outside_catalogue,
            event_types=count_event_types(self.db, self.rows),
            columns=self.columns,
            fingerprint=hashlib.sha256(repr(self.checksums).encode()).hexdigest()[:32],
        )

    def _profile_events(self) -> None:
        """Profile and checksum the written file, which also verifies that it is readable."""
        context, hashed = self.inputs.context, ["user_code", "item_code", "event_time", "weight"]
        self.db.execute("SET VARIABLE path = ?", glob.escape(str(self.folder / EVENTS_FILE)))
        rows = (
            "read_parquet(getvariable('path'), hive_partitioning = false) "
            f"AS written({', '.join([*hashed, 'slice', *context])})"
        )
        for key, (name, kind) in context.items():
            self.columns[f"context.{name}"] = profile_column(self.db, rows, key, kind)
        self.checksums.append(checksum(self.db, rows, [*hashed, *context]))
