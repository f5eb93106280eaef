"""Keeping the order of a user's events within one second.

A log holds whole seconds, and equal times mean one basket. So events that fractions of a second or
an `order` column tell apart are moved to successive seconds.
"""

from towerline.data.etl.database import Workspace


def spread_ties(work: Workspace, finer: list[str]) -> None:
    """Give each user's moments distinct times `t`. `finer` are the columns that order a second."""
    if not finer:
        return
    moment = ", ".join(["t", *finer])
    same = " AND ".join(f"events.{name} IS NOT DISTINCT FROM moves.{name}" for name in finer)
    differing = f"min(hash({', '.join(finer)})) != max(hash({', '.join(finer)}))"
    # The k-th moment is at least a second after the one before: at k + max(t[j] - j) over j <= k.
    work.rows(
        f"""
        CREATE TABLE moves AS WITH moments AS (
            SELECT *, row_number() OVER (PARTITION BY u ORDER BY {moment}) AS k
            FROM (SELECT DISTINCT u, {moment} FROM events
                WHERE u IN (SELECT u FROM events GROUP BY u, t HAVING {differing}))
        )
        SELECT u, {moment}, k + max(t - k) OVER (PARTITION BY u ORDER BY k) AS moved
        FROM moments QUALIFY moved > t;
        UPDATE events SET t = moved FROM moves
            WHERE events.u = moves.u AND events.t = moves.t AND {same};
        DROP TABLE moves
        """
    )
    for name in finer:
        work.rows(f"ALTER TABLE events DROP COLUMN {name}")
