"""The queries behind a profile. `rows` is SQL for a table, and `columns` are its own names."""

from collections.abc import Iterable

from towerline.data.etl.database import Workspace
from towerline.data.profile import ColumnProfile

_COMMON_SHARE = 0.02


def filled(column: str, kind: str) -> str:
    return f"len({column}) > 0" if kind == "categories" else f"{column} IS NOT NULL"


def digest(work: Workspace, rows: str, columns: Iterable[str]) -> int:
    """A number that follows the content of the rows, and not their order."""
    return work.row(f"SELECT sum(hash(hash({', '.join(columns)}))) FROM {rows}")[0]


def measure_column(work: Workspace, rows: str, column: str, kind: str) -> ColumnProfile:
    total, present = work.row(f"SELECT count(*), countif({filled(column, kind)}) FROM {rows}")
    profile = ColumnProfile(type=kind, missing_share=1 - (present or 0) / total)
    if kind == "number" and present:
        moments = work.row(
            f"SELECT avg({column}), stddev_pop({column}) FROM {rows} WHERE abs({column}) < 1e100"
        )
        # Rounded, because the order of a parallel sum moves its last digits.
        profile.mean, profile.deviation = (float(f"{value or 0:.6g}") for value in moments)
    elif kind in ("category", "categories"):
        value = column if kind == "category" else f"unnest({column})"
        common = work.rows(
            f"SELECT value, count(*) / {total} AS share "
            f"FROM (SELECT {value} AS value FROM {rows}) WHERE value IS NOT NULL "
            f"GROUP BY 1 HAVING share >= {_COMMON_SHARE} ORDER BY share DESC, value LIMIT 10"
        )
        profile.top = dict(common)
    return profile


def count_event_types(work: Workspace, rows: str) -> dict[str, int]:
    return dict(
        work.rows(
            f"SELECT kind, n FROM (SELECT kind_code, count(*) AS n FROM {rows} GROUP BY 1) "
            "JOIN weights USING (kind_code) WHERE kind IS NOT NULL ORDER BY n DESC, kind LIMIT 50"
        )
    )
