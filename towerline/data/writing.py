"""The second half of ingest: splitting and sorting the checked events, and writing the log."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa

from towerline.config import Settings
from towerline.data.checking import Checked
from towerline.data.entities import Entities
from towerline.data.log import BATCH_ROWS, BEFORE_TEST, FORMAT_VERSION, MANIFEST, Manifest
from towerline.data.split import TEST, VALIDATION, Split, split_events
from towerline.data.values import ARROW_TYPES
from towerline.data.view import ViewWriter
from towerline.data.workspace import Workspace
from towerline.formats import write_record
from towerline.schema import ITEM, SLICE, TIME, USER, WEIGHT, Schema

# From this share of repeats on, people plainly come back to items, and lists may too.
_REPEAT_SHARE = 0.1
_OWN_COLUMNS = {USER: "u", ITEM: "i", TIME: "t", WEIGHT: "w", SLICE: "slice"}


def write_log(
    work: Workspace, folder: Path, schema: Schema, checked: Checked, settings: Settings
) -> None:
    ties = ", ".join(["pair", "i", "w", *checked.context])
    split = split_events(work, schema.clock, settings.split)
    first_slices = {}
    for key, side in checked.sides.items():
        first_slices[key], events = _appearances(work, side)
        side.check_matches(events, settings.data.max_unmatched_share, checked.notes)

    (folder / MANIFEST).unlink(missing_ok=True)
    views = [ViewWriter(work, folder, schema, checked, TEST)]
    if work.count(f"sliced WHERE slice = {TEST}"):
        views.insert(0, ViewWriter(work, folder / BEFORE_TEST, schema, checked, VALIDATION))
    for view in views:
        for key, first_slice in first_slices.items():
            view.write_table(key, first_slice)
    # In a split by time, the time settles the slice.
    order = "u, t" if split.method == "time" else "u, slice, t"
    _write_events(work, views, checked, f"{order}, {ties}")
    _write_manifests(views, schema, checked, split, settings)


def _appearances(work: Workspace, side: Entities) -> tuple[np.ndarray, np.ndarray]:
    """For each code, the first slice with an event of it, and its number of events."""
    found = work.table(f"SELECT {side.code}, min(slice), count(*) FROM sliced GROUP BY 1")
    first, events = np.full(len(side.ids), TEST + 1), np.zeros(len(side.ids), np.int64)
    codes = found[0].to_numpy()
    first[codes], events[codes] = found[1].to_numpy(), found[2].to_numpy()
    return first, events


def _write_events(work: Workspace, views: list[ViewWriter], checked: Checked, order: str) -> None:
    selected = ", ".join([*_OWN_COLUMNS.values(), *checked.context])
    query = work.connection.sql(f"SELECT {selected} FROM sliced ORDER BY {order}")
    with query.to_arrow_reader(BATCH_ROWS) as batches, ThreadPoolExecutor(2) as threads:
        for batch in batches:
            columns = {name: batch[key] for name, key in _OWN_COLUMNS.items()}
            for key, (name, kind) in checked.context.items():
                columns[name] = checked.final(batch[key], key).cast(ARROW_TYPES[kind])
            for writing in [threads.submit(view.write_events, pa.table(columns)) for view in views]:
                writing.result()


def _write_manifests(
    views: list[ViewWriter], schema: Schema, checked: Checked, split: Split, settings: Settings
) -> None:
    profiles = [view.finish() for view in views]
    whole = profiles[-1]
    whole.rows, whole.dropped, whole.notes = checked.rows, checked.dropped, checked.notes
    seen = settings.seen or ("allow" if profiles[0].repeat_share >= _REPEAT_SHARE else "exclude")
    for view, profile in zip(views, profiles, strict=True):
        sized = split.model_copy(update={"sizes": view.sizes.tolist()})
        manifest = Manifest(columns=schema, profile=profile, split=sized, seen=seen)
        write_record(view.folder / MANIFEST, FORMAT_VERSION, manifest.model_dump(mode="json"))
