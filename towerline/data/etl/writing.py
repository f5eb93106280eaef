"""The second half of ingest: splitting and sorting the checked events, and writing the log."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa

from towerline.config import Settings
from towerline.data.columns import COLUMN_TYPES
from towerline.data.etl.coverage import check_matches
from towerline.data.etl.database import Workspace
from towerline.data.etl.dislikes import RETURNED, RETURNED_IN, settle_dislikes
from towerline.data.etl.entities import Entities
from towerline.data.etl.loading import Checked
from towerline.data.etl.snapshot import ViewWriter, events_in_view
from towerline.data.etl.splitting import split_events
from towerline.data.log import BATCH_ROWS, BEFORE_TEST, FORMAT_VERSION, MANIFEST, Manifest
from towerline.data.profile import Profile
from towerline.data.split import TEST, TRAIN, VALIDATION, Split
from towerline.errors import TowerlineError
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
    if schema.dislike:
        _settle_returns(work, schema, checked, split)
    has_catalogue = checked.sides[ITEM].table is not None and settings.data.catalogue == "table"
    first_slices, most = {}, settings.data.max_unmatched_share
    for key, side in checked.sides.items():
        first_slices[key], events = _appearances(work, side)
        is_catalogue = has_catalogue and key == ITEM
        check_matches(work, side, events, most, checked.notes, is_catalogue=is_catalogue)

    (folder / MANIFEST).unlink(missing_ok=True)
    views = [ViewWriter(work, folder, schema, checked, TEST)]
    if work.count(f"{views[0].rows} WHERE slice = {TEST}"):
        views.insert(0, ViewWriter(work, folder / BEFORE_TEST, schema, checked, VALIDATION))
    for view in views:
        for key, first_slice in first_slices.items():
            view.write_table(key, first_slice)
        if schema.dislike:
            view.write_dislikes()
        if has_catalogue:
            view.write_catalogue()
    # Only in a random split does the time not settle the slice.
    order = "u, t, slice" if split.method == "random" else "u, t"
    _write_events(work, views, checked, f"{order}, {ties}")
    _write_manifests(views, schema, checked, split, settings)


def _settle_returns(work: Workspace, schema: Schema, checked: Checked, split: Split) -> None:
    settle_dislikes(work, split)
    if returned := work.count(f"sliced WHERE {RETURNED_IN} <= {TEST}"):
        checked.dropped[RETURNED] = returned
    if not work.count(f"{events_in_view(schema, TEST)} WHERE slice = {TRAIN}"):
        raise TowerlineError(
            f"the schema's dislike {list(schema.dislike)} leaves no rows to learn from: every "
            "purchase of the training slice was returned in full"
        )


def _appearances(work: Workspace, side: Entities) -> tuple[np.ndarray, np.ndarray]:
    """For each code, the first slice with an event of it, and its number of events."""
    found = work.table(f"SELECT {side.code}, min(slice), count(*) FROM sliced GROUP BY 1")
    first, events = np.full(len(side.ids), TEST + 1), np.zeros(len(side.ids), np.int64)
    codes = found[0].to_numpy()
    first[codes], events[codes] = found[1].to_numpy(), found[2].to_numpy()
    return first, events


def _write_events(work: Workspace, views: list[ViewWriter], checked: Checked, order: str) -> None:
    own = _OWN_COLUMNS | ({RETURNED_IN: RETURNED_IN} if views[0].schema.dislike else {})
    selected = ", ".join([*own.values(), *checked.context])
    query = work.connection.sql(f"SELECT {selected} FROM sliced ORDER BY {order}")
    with query.to_arrow_reader(BATCH_ROWS) as batches, ThreadPoolExecutor(2) as threads:
        for batch in batches:
            columns = {name: batch[key] for name, key in own.items()}
            for key, (name, kind) in checked.context.items():
                columns[name] = checked.final(batch[key], key).cast(COLUMN_TYPES[kind].arrow_type)
            for writing in [threads.submit(view.write_events, pa.table(columns)) for view in views]:
                writing.result()


def _write_manifests(
    views: list[ViewWriter], schema: Schema, checked: Checked, split: Split, settings: Settings
) -> None:
    profiles = [view.finish() for view in views]
    whole = profiles[-1]
    whole.rows, whole.dropped = checked.rows, checked.dropped
    whole.notes = [*checked.notes, *_notes_on(whole, checked)]
    seen = settings.seen or (
        "allow" if profiles[0].deciding_repeats >= _REPEAT_SHARE else "exclude"
    )
    for view, profile in zip(views, profiles, strict=True):
        sized = split.model_copy(update={"sizes": view.sizes.tolist()})
        manifest = Manifest(columns=schema, profile=profile, split=sized, seen=seen)
        write_record(view.folder / MANIFEST, FORMAT_VERSION, manifest.model_dump(mode="json"))


def _notes_on(profile: Profile, checked: Checked) -> list[str]:
    notes = []
    if profile.dislikes:
        notes.append(
            f"{profile.dislikes:,} dislikes stand: each keeps an item from a user's lists."
        )
    if profile.outside_catalogue and (table := checked.sides[ITEM].source):
        notes.append(
            f"{profile.outside_catalogue:,} of {profile.items:,} items are not in {table.name}: "
            "they are learnt from and never listed. If that table is not the whole catalogue, set "
            "data.catalogue=all."
        )
    return notes
