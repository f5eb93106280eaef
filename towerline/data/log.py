"""A validated event log: the folder of Parquet files that every later step reads."""

import os
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import BaseModel

from towerline.data.profile import Profile
from towerline.data.split import TEST, Split
from towerline.errors import TowerlineError
from towerline.formats import read_record
from towerline.schema import ITEM, SLICE, USER, Schema

FORMAT_VERSION = 1
MANIFEST, EVENTS_FILE, BEFORE_TEST = "log.json", "events.parquet", "before_test"
ENTITY_FILES = {USER: "users.parquet", ITEM: "items.parquet"}
DISLIKES_FILE, OUTSIDE_FILE = "dislikes.parquet", "outside_catalogue.parquet"
BATCH_ROWS = 1 << 17


class LogManifest(BaseModel):
    """Written last, so that a folder with a manifest is complete."""

    columns: Schema
    profile: Profile
    split: Split
    seen: Literal["exclude", "allow"]


class EventLog:
    """The folder that `ingest` wrote.

    Events are sorted by user, time, slice and a hash of the user and item, so that nothing depends
    on the order of the input's rows.
    """

    def __init__(self, folder: os.PathLike[str] | str) -> None:
        self.folder = Path(folder)
        self._folder_owner = folder  # Keeps a temporary folder from being deleted.
        manifest = LogManifest.model_validate(read_record(self.folder / MANIFEST, FORMAT_VERSION))
        self.schema, self.profile = manifest.columns, manifest.profile
        self.split, self.seen = manifest.split, manifest.seen

    @property
    def has_test(self) -> bool:
        return self.split.sizes[TEST] > 0

    def before_test(self) -> EventLog:
        """The log without its test events, or the ids and feature values that only they have."""
        snapshot = EventLog(self.folder / BEFORE_TEST if self.has_test else self.folder)
        snapshot._folder_owner = self._folder_owner
        return snapshot

    def users(self) -> pd.DataFrame:
        """A row for each user, sorted by id: USER, then the features."""
        return self._frame(USER)

    def items(self) -> pd.DataFrame:
        """A row for each item, sorted by id: ITEM, then the features."""
        return self._frame(ITEM)

    def dislikes(self) -> pd.DataFrame:
        """USER and ITEM, as text, of each active dislike: one with no later positive event."""
        codes = dict.fromkeys(ENTITY_FILES, pa.array([], pa.int32()))
        stored = self._open(DISLIKES_FILE).read() if self.profile.dislikes else pa.table(codes)
        return pa.table(
            {name: self._ids[name].take(stored[name]) for name in ENTITY_FILES}
        ).to_pandas()

    def in_catalogue(self) -> np.ndarray:
        """For each of `item_ids`, whether it is in the item table. All true without a catalogue."""
        listed = np.ones(len(self._ids[ITEM]), bool)
        if self.profile.outside_catalogue:
            listed[self._open(OUTSIDE_FILE).read()[ITEM].to_numpy()] = False
        return listed

    @cached_property
    def user_ids(self) -> pd.Index:
        return pd.Index(self._ids[USER].to_pandas())

    @cached_property
    def item_ids(self) -> pd.Index:
        return pd.Index(self._ids[ITEM].to_pandas())

    def count(self, slices: Collection[int] | None = None) -> int:
        return sum(size for n, size in enumerate(self.split.sizes) if slices is None or n in slices)

    def batches(
        self, columns: Sequence[str] | None = None, slices: Collection[int] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """The events in order, a bounded number at a time.

        USER and ITEM are dictionary arrays whose indices are rows of `users()` and `items()`.
        """
        for batch in self._encoded_batches(columns, slices):
            arrays = [
                pa.DictionaryArray.from_arrays(column, self._ids[name], safe=False)
                if name in ENTITY_FILES
                else column
                for name, column in zip(batch.schema.names, batch.columns, strict=True)
            ]
            yield pa.record_batch(arrays, names=batch.schema.names)

    def events(
        self, columns: Sequence[str] | None = None, slices: Collection[int] | None = None
    ) -> pd.DataFrame:
        """The events in order, all in memory, with ids as text."""
        stored = self._open(EVENTS_FILE).schema_arrow
        layout = pa.schema([stored.field(name) for name in columns or stored.names])
        table = pa.Table.from_batches(self._encoded_batches(columns, slices), layout)
        decoded = {
            name: self._ids[name].take(table[name]) if name in ENTITY_FILES else table[name]
            for name in table.column_names
        }
        return pa.table(decoded).to_pandas()

    def _frame(self, key: str) -> pd.DataFrame:
        """Read in batches, as a single array of all vectors could overflow 32-bit offsets."""
        with self._open(ENTITY_FILES[key]) as file:
            return pa.Table.from_batches(file.iter_batches(BATCH_ROWS)).to_pandas()

    def _encoded_batches(
        self, columns: Sequence[str] | None, slices: Collection[int] | None
    ) -> Iterator[pa.RecordBatch]:
        with self._open(EVENTS_FILE) as file:
            names = list(columns or file.schema_arrow.names)
            for batch in file.iter_batches(BATCH_ROWS, columns=list({*names, SLICE})):
                if slices is not None:
                    batch = batch.filter(pc.is_in(batch[SLICE], pa.array(list(slices), pa.int8())))
                if len(batch):
                    yield batch.select(names)

    @cached_property
    def _ids(self) -> dict[str, pa.Array]:
        return {
            name: self._open(file).read([name])[name].combine_chunks()
            for name, file in ENTITY_FILES.items()
        }

    def _open(self, name: str) -> pq.ParquetFile:
        try:
            return pq.ParquetFile(self.folder / name, pre_buffer=False)
        except OSError, pa.ArrowException:
            raise TowerlineError(f"{self.folder / name} is damaged; run ingest again") from None
