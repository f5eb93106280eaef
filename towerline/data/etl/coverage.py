"""Referential integrity: checking that a user or item table covers the ids in the events."""

import numpy as np

from towerline.data.etl.database import Database
from towerline.data.etl.entities import Entities
from towerline.data.etl.tables import SLICED
from towerline.errors import TowerlineError

_NEWEST_SHARE = 0.05


def check_coverage(
    db: Database,
    side: Entities,
    events: np.ndarray,
    max_share: float,
    notes: list[str],
    *,
    is_catalogue: bool,
) -> None:
    """Fail if over `max_share` of the `events` (a count per code) have no row in the table."""
    if side.source is None or side.table is None:
        return
    unmatched = events * ~side.in_table
    share = unmatched.sum() / events.sum()
    fault = f"{share:.1%} of the events find no row in {side.source.name}"
    if share > max_share and not (
        is_catalogue and _is_catalogue_turnover(db, side, events, max_share)
    ):
        busiest = np.argsort(-unmatched, kind="stable")[: min(3, np.count_nonzero(unmatched))]
        raise TowerlineError(
            f"{fault}: column '{side.id_name}' has {side.ids.take(busiest).to_pylist()} in the "
            f"events and {side.table[0][:3].to_pylist()} in the table. If that is as it should "
            "be, raise data.max_unmatched_share"
        )
    if share and not is_catalogue:
        notes.append(f"{fault}; their {side.side}s have empty features.")


def _is_catalogue_turnover(
    db: Database, side: Entities, events: np.ndarray, max_share: float
) -> bool:
    """Whether the unmatched events are explained by discontinued items, not by mismatched ids.

    They are if most of the table's items have events, or most of the newest events have a row.
    """
    if (events[side.in_table] == 0).mean() < max_share:
        return True
    newest = db.arrow(
        f"SELECT {side.code_column}, count(*) FROM {SLICED} WHERE event_time >= "
        f"(SELECT quantile_disc(event_time, {1 - _NEWEST_SHARE}) FROM {SLICED}) GROUP BY 1"
    )
    codes, counts = (column.to_numpy() for column in newest.columns)
    return counts[~side.in_table[codes]].sum() < max_share * counts.sum()
