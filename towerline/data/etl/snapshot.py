"""Writing one view of a log: all its events, or those before the test slice."""

import glob
import hashlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from towerline.data.columns import COLUMN_TYPES
from towerline.data.columns.values import LARGE_TYPES, flat
from towerline.data.etl.database import Workspace
from towerline.data.etl.dislikes import RETURNED_IN
from towerline.data.etl.entities import Entities
from towerline.data.etl.loading import Checked
from towerline.data.etl.profiling import count_event_types, digest, filled, measure_column
from towerline.data.etl.repeats import RepeatCounter
from towerline.data.log import DISLIKES, EVENTS, OUTSIDE, TABLES
from towerline.data.profile import ColumnProfile, Profile
from towerline.data.split import TEST
from towerline.schema import ITEM, SLICE, TIME, USER, WEIGHT, Schema


def events_in_view(schema: Schema, last_slice: int) -> str:
    """SQL for the events of the view up to `last_slice`."""
    kept = f" AND {RETURNED_IN} > {last_slice}" if schema.dislike else ""
    return f"(FROM sliced WHERE slice <= {last_slice}{kept})"


class ViewWriter:
    """Takes the sorted events batch by batch, and keeps those up to `last_slice`."""

    def __init__(
        self, work: Workspace, folder: Path, schema: Schema, checked: Checked, last_slice: int
    ) -> None:
        self.work, self.folder, self.schema = work, folder, schema
        self.checked, self.last_slice = checked, last_slice
        self.rows = events_in_view(schema, last_slice)
        self.sizes = np.zeros(TEST + 1, np.int64)
        self.renumbered: dict[str, np.ndarray] = {}
        self.columns: dict[str, ColumnProfile] = {}
        self.digests: list[object] = [schema.meaning().model_dump_json()]
        users, timed = len(checked.sides[USER].ids), bool(schema.timestamp)
        self.repeats = RepeatCounter(users, work.count(self.rows), timed)
        self.dislikes = self.outside_catalogue = 0
        self.file: pq.ParquetWriter | None = None
        folder.mkdir(parents=True, exist_ok=True)

    def write_table(self, key: str, first_slice: np.ndarray) -> None:
        """Write the users or items in a given table, or in this view's events or dislikes."""
        side = self.checked.sides[key]
        kept = side.in_table | (first_slice <= self.last_slice)
        if self.schema.dislike:
            kept[self._dislikes()[key].to_numpy()] = True
        self.renumbered[key] = np.cumsum(kept, dtype=np.int32) - 1
        columns = self._latest_features(side, np.flatnonzero(kept)) if side.from_events else {}
        if side.table is not None:
            given = side.table.drop_columns(side.id_name)
            rows = side.table_rows.filter(kept)
            columns |= {name: flat(given[name]).take(rows) for name in given.column_names}
        typed = {name: _typed(columns[name], kind) for name, kind in side.features.items()}
        table = pa.table({key: side.ids.filter(kept), **typed})
        pq.write_table(table, self.folder / TABLES[key], use_dictionary=False)
        names = [f"c{number}" for number in range(table.num_columns)]
        with self.work.using(written=table.rename_columns(names)):
            self.digests.append(digest(self.work, "written", names))
            for column, (name, kind) in zip(names[1:], side.features.items(), strict=True):
                measured = measure_column(self.work, "written", column, kind)
                self.columns[f"{side.side}.{name}"] = measured

    def write_dislikes(self) -> None:
        pairs = self._dislikes()
        self.dislikes = len(pairs)
        self._write_codes(DISLIKES, {k: self.renumbered[k][pairs[k].to_numpy()] for k in TABLES})

    def write_catalogue(self) -> None:
        """Write which items the item table lacks."""
        codes = self.renumbered[ITEM]
        outside = codes[(np.diff(codes, prepend=-1) > 0) & ~self.checked.sides[ITEM].in_table]
        self.outside_catalogue = len(outside)
        self._write_codes(OUTSIDE, {ITEM: outside})

    def _dislikes(self) -> pa.Table:
        return self.work.table(
            f"SELECT u AS {USER}, i AS {ITEM} FROM dislikes "
            f"WHERE last_slice = {self.last_slice} ORDER BY u, i"
        )

    def _write_codes(self, file: str, columns: dict[str, np.ndarray]) -> None:
        if len(table := pa.table(columns)):
            pq.write_table(table, self.folder / file)
            with self.work.using(written=table):
                self.digests.append((file, digest(self.work, "written", columns)))

    def _latest_features(self, side: Entities, codes: np.ndarray) -> dict[str, pa.Array]:
        """Features that the events carry: each id's most recent value that is not empty.

        The value's hash breaks ties, so that the order of the rows never does. A dislike's row
        serves only where no event has a value.
        """
        rows = f"FROM sliced WHERE slice <= {self.last_slice}"
        if self.schema.dislike:
            rows += (
                f" UNION ALL BY NAME SELECT * REPLACE (t - {2**40} AS t) FROM dislike_rows "
                f"WHERE slice <= {self.last_slice}"
            )
        latest = ", ".join(
            f"arg_max({key}, t::HUGEINT * {2**64} + hash({key})) "
            f"FILTER ({filled(key, side.features[name])}) AS {key}"
            for key, name in side.from_events.items()
        )
        found = self.work.table(f"SELECT {side.code} AS code, {latest} FROM ({rows}) GROUP BY 1")
        found = found.take(pc.index_in(pa.array(codes, pa.int32()), flat(found["code"])))
        return {
            name: self.checked.final(flat(found[key]), key)
            for key, name in side.from_events.items()
        }

    def write_events(self, batch: pa.Table) -> None:
        if self.last_slice < TEST:
            batch = batch.filter(pc.less_equal(batch[SLICE], self.last_slice))
        if self.schema.dislike:
            batch = batch.filter(pc.greater(batch[RETURNED_IN], self.last_slice))
            batch = batch.drop_columns(RETURNED_IN)
        if not len(batch):
            return
        users, items = (self.renumbered[key][batch[key].to_numpy()] for key in (USER, ITEM))
        batch = batch.set_column(0, USER, [users]).set_column(1, ITEM, [items])
        self.sizes += np.bincount(batch[SLICE].to_numpy(), minlength=TEST + 1)
        self.repeats.add(users, items, batch[TIME].to_numpy())
        if self.file is None:
            self.file = pq.ParquetWriter(
                self.folder / EVENTS,
                batch.schema,
                use_dictionary=[WEIGHT, SLICE, *self.schema.context],
                write_statistics=False,
            )
        self.file.write_table(batch)

    def finish(self) -> Profile:
        assert self.file is not None, "training is never empty"
        self.file.close()
        self._measure_events()
        events = int(self.sizes.sum())
        first = last = None
        if self.schema.timestamp:
            first, last = self.work.row(f"SELECT min(t), max(t) FROM {self.rows}")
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
            event_types=count_event_types(self.work, self.rows),
            columns=self.columns,
            fingerprint=hashlib.sha256(repr(self.digests).encode()).hexdigest()[:32],
        )

    def _measure_events(self) -> None:
        """Read the file back, which also proves that it is whole."""
        context = self.checked.context
        self.work.rows("SET VARIABLE path = ?", glob.escape(str(self.folder / EVENTS)))
        rows = (
            "read_parquet(getvariable('path'), hive_partitioning = false) "
            f"AS written({', '.join(['u', 'i', 't', 'w', 'slice', *context])})"
        )
        for key, (name, kind) in context.items():
            self.columns[f"context.{name}"] = measure_column(self.work, rows, key, kind)
        self.digests.append(digest(self.work, rows, ["u", "i", "t", "w", *context]))


def _typed(column: pa.Array, kind: str) -> pa.Array:
    if column.type != LARGE_TYPES.get(COLUMN_TYPES[kind].arrow_type):
        column = column.cast(COLUMN_TYPES[kind].arrow_type)
    return column.fill_null(pa.scalar([], column.type)) if kind == "categories" else column
