"""Writing one view of a log (all events, or those before the test slice) and measuring it."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from towerline.data.entities import Entities
from towerline.data.log import EVENTS, TABLES
from towerline.data.numbers import read_numbers
from towerline.data.profile import ColumnProfile, Profile
from towerline.data.split import TEST
from towerline.data.values import ARROW_TYPES, flat
from towerline.data.workspace import Workspace
from towerline.schema import ITEM, SLICE, USER, WEIGHT, Schema

_CODES = {USER: "u", ITEM: "i"}
_COMMON_SHARE = 0.05


class ViewWriter:
    """Takes the sorted events batch by batch, and keeps those up to `last_slice`."""

    def __init__(
        self,
        work: Workspace,
        folder: Path,
        schema: Schema,
        decimals: Mapping[str, str],
        last_slice: int,
    ) -> None:
        self.work, self.folder, self.schema = work, folder, schema
        self.decimals, self.last_slice = decimals, last_slice
        self.rows = f"(SELECT * FROM sliced WHERE slice <= {last_slice})"
        self.sizes = np.zeros(TEST + 1, np.int64)
        self.renumbered: dict[str, np.ndarray] = {}
        self.counts: dict[str, int] = {}
        self.columns: dict[str, ColumnProfile] = {}
        self.digests: list[Any] = [schema.model_dump_json(exclude={"files", "description"})]
        self.pairs, self.open_pairs = 0, np.empty(0, np.int64)
        self.file: pq.ParquetWriter | None = None
        folder.mkdir(parents=True, exist_ok=True)

    def write_table(self, key: str, entities: Entities, first_slice: np.ndarray) -> None:
        """Write the users or items that are in a given table or in this view's events."""
        listed = entities.table_rows.is_valid().to_numpy(zero_copy_only=False)
        kept = listed | (first_slice <= self.last_slice)
        self.renumbered[key] = np.cumsum(kept, dtype=np.int32) - 1
        columns = self._latest_features(key, entities, np.flatnonzero(kept))
        if entities.table is not None:
            given = entities.table.take(entities.table_rows.filter(kept))
            columns |= {name: flat(given[name]) for name in given.column_names[1:]}
        typed = {name: _typed(columns[name], kind) for name, kind in entities.features.items()}
        table = pa.table({key: entities.ids.filter(kept), **typed})
        pq.write_table(table, self.folder / TABLES[key], use_dictionary=False)
        self.counts[key] = len(table)
        names = [f"c{number}" for number in range(table.num_columns)]
        with self.work.using(written=table.rename_columns(names)):
            self.digests.append(self._digest("written", names))
            for column, (name, kind) in zip(names[1:], entities.features.items(), strict=True):
                self.columns[f"{entities.side}.{name}"] = self._measure("written", column, kind)

    def _latest_features(self, key: str, entities: Entities, codes: np.ndarray) -> dict[str, Any]:
        """Features that the events carry: each id's most recent value that is not empty."""
        if not entities.from_events:
            return {}
        latest = ", ".join(
            f"arg_max({column}, (t, pair, {column})) FILTER ({_filled(column, entities.features[name])})"
            f" AS {column}"
            for column, name in entities.from_events.items()
        )
        found = self.work.table(
            f"SELECT {_CODES[key]} AS code, {latest} FROM {self.rows} GROUP BY 1"
        )
        found = found.take(pc.index_in(pa.array(codes, pa.int32()), flat(found["code"])))
        return {
            name: read_carried(flat(found[column]), column, self.decimals)
            for column, name in entities.from_events.items()
        }

    def write_events(self, batch: pa.Table) -> None:
        if self.last_slice < TEST:
            batch = batch.filter(pc.less_equal(batch[SLICE], self.last_slice))
        if not len(batch):
            return
        users, items = (self.renumbered[key][batch[key].to_numpy()] for key in (USER, ITEM))
        batch = batch.set_column(0, USER, [users]).set_column(1, ITEM, [items])
        self.sizes += np.bincount(batch[SLICE].to_numpy(), minlength=TEST + 1)
        # A user's events may go on in the next batch, so the last user's pairs stay open.
        pairs = np.sort(np.concatenate([self.open_pairs, users.astype(np.int64) << 32 | items]))
        pairs = pairs[np.concatenate([[True], pairs[1:] != pairs[:-1]])]
        self.pairs += len(pairs) - len(self.open_pairs)
        self.open_pairs = pairs[pairs >> 32 == users[-1]]
        if self.file is None:
            repetitive = [WEIGHT, SLICE, *self.schema.context]
            self.file = pq.ParquetWriter(
                self.folder / EVENTS,
                batch.schema,
                use_dictionary=repetitive,
                write_statistics=False,
            )
        self.file.write_table(batch)

    def finish(self) -> Profile:
        assert self.file is not None, "training is never empty"
        self.file.close()
        events = int(self.sizes.sum())
        context = [f"context_{number}" for number in range(len(self.schema.context))]
        self.digests.append(self._digest_events(context))
        first = last = None
        if self.schema.timestamp:
            first, last = self.work.row(f"SELECT min(t), max(t) FROM {self.rows}")
        kinds = self.work.rows(
            f"SELECT kind, n FROM (SELECT kind_code, count(*) AS n FROM {self.rows} GROUP BY 1) "
            "JOIN weights USING (kind_code) WHERE kind IS NOT NULL ORDER BY n DESC, kind LIMIT 50"
        )
        return Profile(
            rows=events,
            events=events,
            users=self.counts[USER],
            items=self.counts[ITEM],
            first_time=first,
            last_time=last,
            repeat_share=1 - self.pairs / events,
            event_types=dict(kinds),
            columns=self.columns,
            fingerprint=hashlib.sha256(repr(self.digests).encode()).hexdigest()[:32],
        )

    def _digest_events(self, context: list[str]) -> int:
        """Read the file back, which also proves that it is whole."""
        names = ["u", "i", "t", "w", "slice", *context]
        self.work.rows(
            "SET VARIABLE path = ?", re.sub(r"[*?\[]", r"[\g<0>]", str(self.folder / EVENTS))
        )
        rows = (
            "read_parquet(getvariable('path'), hive_partitioning = false) "
            f"AS written({', '.join(names)})"
        )
        for column, (name, kind) in zip(context, self.schema.context.items(), strict=True):
            self.columns[f"context.{name}"] = self._measure(rows, column, kind)
        return self._digest(rows, [name for name in names if name != "slice"])

    def _digest(self, rows: str, columns: list[str]) -> int:
        return self.work.row(f"SELECT sum(hash(hash({', '.join(columns)}))) FROM {rows}")[0]

    def _measure(self, rows: str, column: str, kind: str) -> ColumnProfile:
        total, filled = self.work.row(
            f"SELECT count(*), count(*) FILTER ({_filled(column, kind)}) FROM {rows}"
        )
        profile = ColumnProfile(type=kind, missing_share=1 - filled / total)
        if kind == "number" and filled:
            # Rounded, because the order of a parallel sum moves its last digits.
            moments = self.work.row(
                f"SELECT avg({column}), stddev_pop({column}) FROM {rows} WHERE abs({column}) < 1e100"
            )
            profile.mean, profile.deviation = (float(f"{value or 0:.6g}") for value in moments)
        elif kind in ("category", "categories"):
            value = column if kind == "category" else f"unnest({column})"
            common = self.work.rows(
                f"SELECT value, count(*) / {total} AS share FROM (SELECT {value} AS value FROM {rows}) "
                f"WHERE value IS NOT NULL GROUP BY 1 HAVING share >= {_COMMON_SHARE} "
                "ORDER BY share DESC, value LIMIT 20"
            )
            profile.top = dict(common)
        return profile


def read_carried(column: pa.Array, key: str, decimals: Mapping[str, str]) -> pa.Array:
    """A feature of the workspace in its final type: numbers were text until now."""
    return read_numbers(column.cast(pa.string()), decimals[key]) if key in decimals else column


def _typed(column: pa.Array, kind: str) -> pa.Array:
    column = column.cast(ARROW_TYPES[kind])
    return column.fill_null(pa.scalar([], column.type)) if kind == "categories" else column


def _filled(column: str, kind: str) -> str:
    return f"len({column}) > 0" if kind == "categories" else f"{column} IS NOT NULL"
