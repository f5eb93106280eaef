"""The job's second phase: splitting and sorting the events, and writing the log."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa

from towerline.config import Settings
from towerline.config.lists import rules_of
from towerline.data.etl.coverage import check_coverage
from towerline.data.etl.database import Database
from towerline.data.etl.dislikes import RETURNED, resolve_dislikes
from towerline.data.etl.entities import Entities
from towerline.data.etl.loading import LoadedInputs
from towerline.data.etl.snapshot import SnapshotWriter, snapshot_events
from towerline.data.etl.splitting import split_events
from towerline.data.etl.tables import SLICED
from towerline.data.log import BATCH_ROWS, BEFORE_TEST, FORMAT_VERSION, MANIFEST, LogManifest
from towerline.data.profile import Profile
from towerline.data.split import TEST, TRAIN, VALIDATION, Split
from towerline.errors import TowerlineError
from towerline.formats import write_record
from towerline.schema import ITEM, SLICE, TIME, USER, WEIGHT, Schema

# From this share of repeats on, lists may include seen items by default.
_REPEAT_SHARE = 0.1
_OUTPUT_COLUMNS = {
    USER: "user_code",
    ITEM: "item_code",
    TIME: "event_time",
    WEIGHT: "weight",
    SLICE: "slice",
}


def write_log(
    db: Database, folder: Path, schema: Schema, inputs: LoadedInputs, settings: Settings
) -> None:
    """Write the tables that `load_inputs` created to `folder`, as one or two snapshots."""
    ties = ", ".join(["pair_hash", "item_code", "weight", *inputs.context])
    split = split_events(db, schema.clock, settings.split)
    if schema.dislike:
        _resolve_returns(db, schema, inputs, split)
    has_catalogue = inputs.sides[ITEM].table is not None and settings.data.catalogue == "table"
    first_slices, max_share = {}, settings.data.max_unmatched_share
    for key, side in inputs.sides.items():
        first_slices[key], events = _first_slices_and_counts(db, side)
        is_catalogue = has_catalogue and key == ITEM
        check_coverage(db, side, events, max_share, inputs.notes, is_catalogue=is_catalogue)

    (folder / MANIFEST).unlink(missing_ok=True)
    snapshots = [SnapshotWriter(db, folder, schema, inputs, TEST)]
    if db.count(f"{snapshots[0].rows} WHERE slice = {TEST}"):
        snapshots.insert(0, SnapshotWriter(db, folder / BEFORE_TEST, schema, inputs, VALIDATION))
    for snapshot in snapshots:
        for key, first_slice in first_slices.items():
            snapshot.write_entities(key, first_slice)
        if schema.dislike:
            snapshot.write_dislikes()
        if has_catalogue:
            snapshot.write_catalogue()
    # Except in a random split, the time determines the slice.
    order = "user_code, event_time" + (", slice" if split.method == "random" else "")
    _write_events(db, snapshots, inputs, f"{order}, {ties}")
    _write_manifests(snapshots, schema, inputs, split, settings)


def _resolve_returns(db: Database, schema: Schema, inputs: LoadedInputs, split: Split) -> None:
    resolve_dislikes(db, split)
    if returned := db.count(f"{SLICED} WHERE returned_in <= {TEST}"):
        inputs.dropped[RETURNED] = returned
    if not db.count(f"{snapshot_events(schema, TEST)} WHERE slice = {TRAIN}"):
        raise TowerlineError(
            f"the schema's dislike {list(schema.dislike)} leaves no rows to learn from: every "
            "purchase of the training slice was returned in full"
        )


def _first_slices_and_counts(db: Database, side: Entities) -> tuple[np.ndarray, np.ndarray]:
    """For each code, the first slice with an event of it, and its number of events."""
    found = db.arrow(f"SELECT {side.code_column}, min(slice), count(*) FROM {SLICED} GROUP BY 1")
    first, events = np.full(len(side.ids), TEST + 1), np.zeros(len(side.ids), np.int64)
    codes = found[0].to_numpy()
    first[codes], events[codes] = found[1].to_numpy(), found[2].to_numpy()
    return first, events


def _write_events(
    db: Database, snapshots: list[SnapshotWriter], inputs: LoadedInputs, order: str
) -> None:
    outputs = _OUTPUT_COLUMNS | (
        {"returned_in": "returned_in"} if snapshots[0].schema.dislike else {}
    )
    selected = ", ".join([*outputs.values(), *inputs.context])
    query = db.connection.sql(f"SELECT {selected} FROM {SLICED} ORDER BY {order}")
    with query.to_arrow_reader(BATCH_ROWS) as batches, ThreadPoolExecutor(2) as threads:
        for batch in batches:
            columns = {name: batch[key] for name, key in outputs.items()}
            for key, (name, kind) in inputs.context.items():
                columns[name] = inputs.parse_numbers(batch[key], key).cast(kind.arrow_type)
            for writing in [
                threads.submit(snapshot.write_events, pa.table(columns)) for snapshot in snapshots
            ]:
                writing.result()


def _write_manifests(
    snapshots: list[SnapshotWriter],
    schema: Schema,
    inputs: LoadedInputs,
    split: Split,
    settings: Settings,
) -> None:
    profiles = [snapshot.finish() for snapshot in snapshots]
    whole = profiles[-1]
    whole.rows, whole.dropped = inputs.rows, inputs.dropped
    whole.notes = [*inputs.notes, *_notes_on(whole, inputs)]
    by_repeats = "allow" if profiles[0].deciding_repeats >= _REPEAT_SHARE else "exclude"
    seen = rules_of(settings.lists, None).seen or settings.seen or by_repeats
    for snapshot, profile in zip(snapshots, profiles, strict=True):
        sized = split.model_copy(update={"sizes": snapshot.sizes.tolist()})
        manifest = LogManifest(columns=schema, profile=profile, split=sized, seen=seen)
        write_record(snapshot.folder / MANIFEST, FORMAT_VERSION, manifest.model_dump(mode="json"))


def _notes_on(profile: Profile, inputs: LoadedInputs) -> list[str]:
    notes = []
    if profile.dislikes:
        notes.append(
            f"{profile.dislikes:,} dislikes stand: each keeps an item from a user's lists."
        )
    if profile.outside_catalogue and (table := inputs.sides[ITEM].source):
        notes.append(
            f"{profile.outside_catalogue:,} of {profile.items:,} items are not in {table.name}: "
            "they are learnt from and never listed. If that table is not the whole catalogue, set "
            "data.catalogue=all."
        )
    return notes
