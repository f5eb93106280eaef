"""Preserving the order of a user's events within one second.

The log stores whole seconds, and equal times mean one basket. So events that differ only in
fractions of a second, or in the `order` column, are shifted to successive seconds.
"""

from towerline.data.etl.database import Database
from towerline.data.etl.tables import EVENTS, TIME_SHIFTS


def spread_ties(db: Database, tie_breakers: list[str]) -> None:
    """Fold the columns `tie_breakers` of EVENTS into `event_time`, and drop them."""
    if not tie_breakers:
        return
    moment = ", ".join(["event_time", *tie_breakers])
    same = " AND ".join(f"{EVENTS}.{n} IS NOT DISTINCT FROM shift.{n}" for n in tie_breakers)
    hashed = f"hash({', '.join(tie_breakers)})"
    # Moment k must be at least a second after moment k - 1: at k + max(time[j] - j) over j <= k.
    db.execute(
        f"""
        CREATE TABLE {TIME_SHIFTS} AS WITH moments AS (
            SELECT *, row_number() OVER (PARTITION BY user_code ORDER BY {moment}) AS k
            FROM (SELECT DISTINCT user_code, {moment} FROM {EVENTS} WHERE user_code IN (
                SELECT user_code FROM {EVENTS} GROUP BY user_code, event_time
                HAVING min({hashed}) != max({hashed})
            ))
        )
        SELECT user_code, {moment},
            k + max(event_time - k) OVER (PARTITION BY user_code ORDER BY k) AS new_time
        FROM moments QUALIFY new_time > event_time;
        UPDATE {EVENTS} SET event_time = new_time FROM {TIME_SHIFTS} AS shift
            WHERE {EVENTS}.user_code = shift.user_code AND {EVENTS}.event_time = shift.event_time
            AND {same};
        DROP TABLE {TIME_SHIFTS}
        """
    )
    for name in tie_breakers:
        db.execute(f"ALTER TABLE {EVENTS} DROP COLUMN {name}")
