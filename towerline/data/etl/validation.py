"""From `staged` to `events`: coding ids, and dropping, counting and judging unusable rows."""

from collections.abc import Mapping

import pyarrow as pa

from towerline.config.data import DataSettings
from towerline.data.columns.ids import ROUNDED
from towerline.data.etl.database import Workspace
from towerline.data.etl.dislikes import gather_reactions, set_dislikes_aside
from towerline.data.etl.entities import PRIME
from towerline.data.etl.outliers import STRAY, drop_stray_times, present
from towerline.data.etl.staging import Carried
from towerline.data.etl.timestamps import timed_rows
from towerline.data.sources import Source
from towerline.dates import DAY
from towerline.errors import TowerlineError
from towerline.names import spelling
from towerline.schema import Schema

NO_USER, MALFORMED = "no user", "more cells than the header"
ROUNDED_ID = "an id that was rounded"
# The first that applies to a row is its reason.
_FAULTS = {
    ROUNDED_ID: "rounded",
    NO_USER: "u IS NULL",
    "no item": "i IS NULL",
    "no readable time": "t IS NULL",
    "event type without a weight": "w IS NULL",
}


def code_events(
    work: Workspace,
    source: Source,
    schema: Schema,
    carried: Carried,
    marks: Mapping[str, str],
    **codes: pa.Table,
) -> list[str]:
    """Make `events`, with u and i (codes), t (time), w (weight) and pair (a hash of u and i).

    `marks` is SQL for the columns that tell dislikes. Gives the columns that break ties in t.
    """
    rows, finer = timed_rows(work, source, schema)
    more = [*carried, *finer, *(f"{sql} AS {name}" for name, sql in marks.items())]
    with work.using(kinds=_weights(work, schema.event_weights), **codes):
        work.rows("CREATE TABLE weights AS FROM kinds")
        work.rows(
            f"""
            CREATE TABLE events AS SELECT
                users.code AS u, items.code AS i, t, w, kind_code, rest,
                (users.hash * items.hash % {PRIME})::INT AS pair,
                CASE WHEN u IS NULL AND regexp_matches(user_id, '{ROUNDED}') THEN true
                    WHEN i IS NULL AND regexp_matches(item_id, '{ROUNDED}') THEN true
                END AS rounded,
                if({" OR ".join(_FAULTS.values())}, origin, NULL) AS faulty, {", ".join(more)}
            FROM ({rows}) AS rows
            JOIN weights ON rows.kind IS NOT DISTINCT FROM weights.kind
            LEFT JOIN users ON user_id = users.written
            LEFT JOIN items ON item_id = items.written
            """
        )
    if marks:  # The type of a dislike needs no weight.
        work.rows("UPDATE events SET w = 0 WHERE w IS NULL AND (disliked OR quantity < 0)")
    return finer


def _weights(work: Workspace, weights: dict[str, float]) -> pa.Table:
    """The weight of each event type in `staged`, also where its case or spaces differ."""
    kinds = [kind for (kind,) in work.rows("SELECT DISTINCT kind FROM staged")]
    near = {spelling(kind): weight for kind, weight in weights.items() if kind[:1].isalpha()}
    found = [weights.get(k, near.get(spelling(k or ""))) if weights else 1 for k in kinds]
    return pa.table(
        {
            "kind": pa.array(kinds, pa.string()),
            "w": pa.array(found, pa.float32()),
            "kind_code": pa.array(range(len(kinds)), pa.int32()),
        }
    )


def drop_unusable(
    work: Workspace,
    source: Source,
    schema: Schema,
    settings: DataSettings,
    rows: int,
    notes: list[str],
) -> dict[str, int]:
    """Remove the rows that cannot be events, and count them by reason."""
    dropped = {MALFORMED: source.malformed.count}
    examples = {MALFORMED: source.malformed.examples}
    for reason, condition in _FAULTS.items():
        if work.count(f"events WHERE {condition}"):
            examples[reason] = _examples(work, schema, condition)
            dropped[reason] = work.delete(condition)
    work.rows("DROP TABLE staged; ALTER TABLE events DROP COLUMN rounded")
    anonymous = dropped.get(NO_USER, 0)
    unusable = {reason: count for reason, count in dropped.items() if count and reason != NO_USER}
    if anonymous > settings.max_anonymous_share * rows:
        fault = f"{anonymous:,} of {rows:,} rows have no user in column '{schema.user_id}'"
        advice = "Use a session column as the user, or raise data.max_anonymous_share"
        raise TowerlineError(f"{source.name}: {fault}, such as {examples[NO_USER][0]}. {advice}")
    if sum(unusable.values()) > settings.max_unusable_share * (rows - anonymous):
        reasons = "; ".join(
            f"{count:,} with {reason}, such as {' and '.join(examples[reason][:2])}"
            for reason, count in unusable.items()
        )
        advice = {
            ROUNDED_ID: "Export the ids as text, as spreadsheets and floats round long numbers",
            "no readable time": f"Set {source.setting('date_format')}",
            "event type without a weight": "List every type under event_weights (0 ignores one)",
        }.get(max(unusable, key=unusable.__getitem__), "Mend these rows")
        raise TowerlineError(
            f"{source.name}: {sum(unusable.values()):,} of {rows:,} rows are unusable: {reasons}. "
            f"{advice}, or raise data.max_unusable_share"
        )
    notes += [f"A row with {reason}: {examples[reason][0]}." for reason in unusable]
    return dropped


def _examples(work: Workspace, schema: Schema, condition: str) -> list[str]:
    names = [schema.user_id, schema.item_id, schema.timestamp or schema.order, schema.event_type]
    rows = work.rows(
        "SELECT user_id, item_id, coalesce(written, number::VARCHAR), kind FROM staged WHERE rowid "
        f"IN (SELECT faulty FROM events WHERE {condition} ORDER BY faulty LIMIT 2) ORDER BY rowid"
    )
    pairs = (zip(names, row, strict=True) for row in rows)
    return [f"({', '.join(f'{k}={(v or str())[:60]!r}' for k, v in row if k)})" for row in pairs]


def drop_surplus(
    work: Workspace, schema: Schema, carried: Carried, settings: DataSettings, notes: list[str]
) -> dict[str, int]:
    """Remove stray and old events, exact duplicates, and what is no sign of interest."""
    row = ", ".join(["u", "i", "t", "kind_code", "rest", *carried])
    dropped = set_dislikes_aside(work) if schema.dislike else {}
    if schema.timestamp:
        dropped[STRAY] = drop_stray_times(work, notes)
    if schema.dislike:  # Before the window is cut, as what lies outside it still counts here.
        gather_reactions(work, row if schema.clock != "none" else None)
    if settings.window_days:
        span = round(settings.window_days * DAY)
        dropped["before the window"] = work.delete(f"t <= {present(work) - span}")
    if schema.clock != "none":
        # Grouping by a hash alone is much lighter, and leaves few rows to compare in full.
        suspects = f"SELECT hash({row}) FROM events GROUP BY 1 HAVING count(*) > 1"
        dropped["exact duplicate"] = work.delete(
            f"rowid IN (SELECT rowid FROM events WHERE hash({row}) IN ({suspects}) "
            f"QUALIFY row_number() OVER (PARTITION BY {row}) > 1)"
        )
    return dropped | {"weight 0": work.delete("w = 0")}
