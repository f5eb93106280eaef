"""The job's DuckDB tables: their columns, and which modules write and read them.

    source --staging--> STAGED --events--> EVENTS --splitting--> SLICED --writing--> Parquet
                                             |                     |
                                             +--> DISLIKE_ROWS --> REACTIONS --> DISLIKES

Source columns never keep their own names, so that no user text enters SQL. "Features" below are
the columns `context_N`, `user_N` and `item_N`, as listed in a `FeatureColumns`.
"""

from collections.abc import Mapping

from towerline.data.columns import ColumnType

# For each feature read from the events: its SQL column -> its name in the schema, and its type.
FeatureColumns = Mapping[str, tuple[str, ColumnType]]

STAGED = "staged"
"""One row per non-empty source row, not yet validated.

Created by `staging`, filtered by `conditions`, read by `entities`, `timestamps` and `events`, and
dropped by `validation`.

    user_id, item_id    raw ids, as text
    file_number         position in `Source.files`
    time_number         the timestamp, if Arrow parsed it: epoch seconds or a plain number
    time_text           otherwise its text; or the order column, if there is no timestamp
    order_text          the order column, if there is also a timestamp
    event_type          NULL if there is none
    condition_N         trimmed text of each column that `ignore` or `dislike` tests
    other_hash          hash of all other source columns, for deduplication
    features            numbers are still text
"""

EVENT_TYPES = "event_types"
"""One row per distinct event type. Created by `events` and read by `profiling`.

    event_type          as in STAGED
    type_code           its code in EVENTS
    weight              NULL if `event_weights` lacks the type
"""

EVENTS = "events"
"""One row per event, with ids encoded.

Created by `events`, filtered by `validation` and `filtering`, updated by `ties` and `loading`, and
read by `outliers`, `pushdown` and `splitting`.

    user_code, item_code    positions in `Entities.ids`
    event_time              epoch seconds; without timestamps, the order column's value or 0
    weight, type_code       from EVENT_TYPES
    pair_hash               stable hash of the user and item ids, below `entities.PRIME`
    other_hash, features    as in STAGED
    staged_row              for an invalid row, its rowid in STAGED
    id_rounded              whether an id was rounded; dropped by `validation`
    fraction, position      order within a second, where known; dropped by `ties`
    disliked, quantity      only with `dislike`; a negative quantity is a return
"""

SLICED = "sliced"
"""EVENTS with the split applied. Read by `dislikes`, `coverage`, `snapshot` and `writing`.

    slice               TRAIN, VALIDATION or TEST; added by `splitting`
    returned_in         only with `dislike`: the slice by which the purchase was fully returned,
                        or TEST + 1; added by `dislikes`
"""

DISLIKE_ROWS = "dislike_rows"
"""The dislikes and returns, moved out of EVENTS by `dislikes`. Read by `loading` and `snapshot`.

It has the columns of EVENTS and, after the split, `slice`.
"""

REACTIONS = "reactions"
"""All rows of each (user, item) pair in DISLIKE_ROWS. Only `dislikes` uses it.

    user_code, item_code, event_time, pair_hash, disliked, quantity, slice
    copies              the number of exact duplicates that the row represents
"""

DISLIKES = "dislikes"
"""The dislikes that are active in each snapshot. Created by `dislikes` and read by `snapshot`.

    user_code, item_code
    last_slice          the snapshot's last slice: VALIDATION or TEST
"""

# Intermediate tables. Only the module named beside each refers to it.

CONDITION_VALUES = "condition_values"
"""`conditions`: the prefix of lookup tables of a column's distinct values: `cell` [, `amount`]."""

ORDERS = "orders"
"""`conditions`: an order's key columns in STAGED, its `order_value`, and `first_line_only`."""

TIME_SAMPLES = "time_samples"
"""`timestamps`: a few `time_text` values of each digit pattern, to detect the date formats."""

TIME_SHIFTS = "time_shifts"
"""`ties`: `user_code`, `event_time`, the tie-breaking columns, and the `new_time`."""

PAIR_HISTORY = "pair_history"
"""`dislikes`: REACTIONS per pair, time and `last_slice`, with the flags of `_pair_history`."""

RETURNED_PURCHASES = "returned_purchases"
"""`dislikes`: `user_code`, `item_code`, `event_time`, and the slice it was `returned_by`."""

SLICED_BASE = "sliced_base"
"""`dislikes`: SLICED before `returned_in` was added."""
