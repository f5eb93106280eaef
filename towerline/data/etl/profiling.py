"""The queries that compute a `Profile`. `rows` is any SQL relation."""

from collections.abc import Iterable

from towerline.data.columns import CATEGORIES, CATEGORY, NUMBER, ColumnType
from towerline.data.etl.database import Database
from towerline.data.etl.tables import EVENT_TYPES
from towerline.data.profile import ColumnProfile

_COMMON_SHARE = 0.02


def is_present(column: str, kind: ColumnType) -> str:
    """SQL for whether the column has a value."""
    return f"len({column}) > 0" if kind is CATEGORIES else f"{column} IS NOT NULL"


def checksum(db: Database, rows: str, columns: Iterable[str]) -> int:
    """A hash of the rows' content that does not depend on their order."""
    return db.row(f"SELECT sum(hash(hash({', '.join(columns)}))) FROM {rows}")[0]


def profile_column(db: Database, rows: str, column: str, kind: ColumnType) -> ColumnProfile:
    total, present = db.row(f"SELECT count(*), countif({is_present(column, kind)}) FROM {rows}")
    profile = ColumnProfile(type=kind.name, missing_share=1 - (present or 0) / total)
    if kind is NUMBER and present:
        moments = db.row(
            f"SELECT avg({column}), stddev_pop({column}) FROM {rows} WHERE abs({column}) < 1e100"
        )
        # Rounded, because the last digits of a parallel sum vary between runs.
        profile.mean, profile.deviation = (float(f"{value or 0:.6g}") for value in moments)
    elif kind in (CATEGORY, CATEGORIES):
        value = f"unnest({column})" if kind.is_list else column
        common = db.rows(
            f"SELECT value, count(*) / {total} AS share "
            f"FROM (SELECT {value} AS value FROM {rows}) WHERE value IS NOT NULL "
            f"GROUP BY 1 HAVING share >= {_COMMON_SHARE} ORDER BY share DESC, value LIMIT 10"
        )
        profile.top = dict(common)
    return profile


def count_event_types(db: Database, rows: str) -> dict[str, int]:
    """`rows` needs the column `type_code`."""
    return dict(
        db.rows(
            f"SELECT event_type, n FROM (SELECT type_code, count(*) AS n FROM {rows} GROUP BY 1) "
            f"JOIN {EVENT_TYPES} USING (type_code) WHERE event_type IS NOT NULL "
            "ORDER BY n DESC, event_type LIMIT 50"
        )
    )
