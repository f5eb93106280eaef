"""Checking that the ids of a user or item table are those of the events."""

import numpy as np

from towerline.data.etl.database import Workspace
from towerline.data.etl.entities import Entities
from towerline.errors import TowerlineError

_NEWEST_SHARE = 0.05


def check_matches(
    work: Workspace,
    side: Entities,
    events: np.ndarray,
    most: float,
    notes: list[str],
    *,
    is_catalogue: bool,
) -> None:
    """Stop if over `most` of the `events` (a count for each code) find no row in the table."""
    if side.source is None or side.table is None:
        return
    unmatched = events * ~side.in_table
    share = unmatched.sum() / events.sum()
    fault = f"{share:.1%} of the events find no row in {side.source.name}"
    if share > most and not (is_catalogue and _has_turned_over(work, side, events, most)):
        busiest = np.argsort(-unmatched, kind="stable")[: min(3, np.count_nonzero(unmatched))]
        raise TowerlineError(
            f"{fault}: column '{side.id_name}' has {side.ids.take(busiest).to_pylist()} in the "
            f"events and {side.table[0][:3].to_pylist()} in the table. If that is as it should "
            "be, raise data.max_unmatched_share"
        )
    if share and not is_catalogue:
        notes.append(f"{fault}; their {side.side}s have empty features.")


def _has_turned_over(work: Workspace, side: Entities, events: np.ndarray, most: float) -> bool:
    """Whether the ids do match: the table's items have events, or the newest events find rows."""
    if (events[side.in_table] == 0).mean() < most:
        return True
    newest = work.table(
        f"SELECT {side.code}, count(*) FROM sliced "
        f"WHERE t >= (SELECT quantile_disc(t, {1 - _NEWEST_SHARE}) FROM sliced) GROUP BY 1"
    )
    codes, counts = (column.to_numpy() for column in newest.columns)
    return counts[~side.in_table[codes]].sum() < most * counts.sum()
