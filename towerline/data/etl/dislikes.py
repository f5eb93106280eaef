"""Resolving which dislikes are active, and which purchases were fully returned.

Each snapshot is resolved from its own rows only, so no test row affects the one before the test.
"""

from towerline.data.etl.database import Database
from towerline.data.etl.splitting import falls_in_test
from towerline.data.etl.tables import (
    DISLIKE_ROWS,
    DISLIKES,
    EVENTS,
    PAIR_HISTORY,
    REACTIONS,
    RETURNED_PURCHASES,
    SLICED,
    SLICED_BASE,
)
from towerline.data.split import TEST, VALIDATION, Split

DISLIKE, RETURN, RETURNED = "dislike", "return", "purchase returned in full"
_PAIR = "user_code, item_code"
_TOLERANCE = 1e-6


def extract_dislikes(db: Database) -> dict[str, int]:
    """Move dislikes and returns from EVENTS to DISLIKE_ROWS, and count them."""
    db.execute(f"CREATE TABLE {DISLIKE_ROWS} AS FROM {EVENTS} WHERE disliked OR quantity < 0")
    return {DISLIKE: db.delete(EVENTS, "disliked"), RETURN: db.delete(EVENTS, "quantity < 0")}


def collect_reactions(db: Database, duplicate_key: str | None) -> None:
    """Create REACTIONS. Rows that are equal in the columns `duplicate_key` are merged."""
    rows = (
        f"FROM {DISLIKE_ROWS} UNION ALL "
        f"FROM {EVENTS} SEMI JOIN {DISLIKE_ROWS} USING ({_PAIR}) WHERE weight > 0"
    )
    columns = "pair_hash, disliked, quantity"
    merged = f"count(*) AS copies FROM ({rows}) GROUP BY {duplicate_key}, {columns}"
    db.execute(
        f"CREATE TABLE {REACTIONS} AS SELECT {_PAIR}, event_time, {columns}, "
        + (merged if duplicate_key else f"1 AS copies FROM ({rows})")
    )


def resolve_dislikes(db: Database, split: Split) -> None:
    """Turn REACTIONS into DISLIKES. Adds `returned_in` to SLICED and `slice` to DISLIKE_ROWS."""
    for table in (REACTIONS, DISLIKE_ROWS):
        db.execute(
            f"CREATE OR REPLACE TABLE {table} AS SELECT *, "
            f"if({falls_in_test(split)}, {TEST}, {VALIDATION}) AS slice FROM {table} AS other"
        )
    db.execute(
        f"""
        CREATE TABLE {PAIR_HISTORY} AS {_pair_history(VALIDATION)} UNION ALL {_pair_history(TEST)};
        CREATE TABLE {RETURNED_PURCHASES} AS
            SELECT {_PAIR}, event_time, min(last_slice) AS returned_by
            FROM {PAIR_HISTORY} WHERE undone GROUP BY ALL;
        ALTER {"TABLE" if split.method == "last" else "VIEW"} {SLICED} RENAME TO {SLICED_BASE};
        CREATE VIEW {SLICED} AS SELECT *, coalesce(returned_by, {TEST + 1}) AS returned_in
            FROM {SLICED_BASE} LEFT JOIN {RETURNED_PURCHASES} USING ({_PAIR}, event_time);
        CREATE TABLE {DISLIKES} AS SELECT {_PAIR}, last_slice FROM {PAIR_HISTORY} GROUP BY ALL
            HAVING max(event_time) FILTER (disliked OR full_return)
                >= coalesce(max(event_time) FILTER (positive AND NOT undone), min(event_time));
        DROP TABLE {PAIR_HISTORY}; DROP TABLE {REACTIONS}
        """
    )


def _pair_history(last_slice: int) -> str:
    """SQL for what each user did with an item at each time, up to `last_slice`.

        disliked        a row meets `dislike`
        positive        a row is neither a dislike nor a return
        undone          a purchase after which the running quantity falls to its earlier level:
                        returns cancel purchases last in, first out
        full_return     a return that undoes the latest purchase, or has no known purchase

    An exact duplicate may be a second invoice line or an overlap between exports. So the running
    quantity is computed with and without duplicates, and either can make a return full.
    """
    return f"""(
        WITH changes AS (
            SELECT {_PAIR}, event_time, all_copies, bool_or(disliked) AS disliked,
                bool_or(NOT disliked AND coalesce(quantity, 0) >= 0) AS positive,
                coalesce(bool_or(quantity > 0), false) AS bought,
                coalesce(bool_or(quantity < 0), false) AS sent_back,
                coalesce(sum(quantity * if(all_copies, copies, 1)), 0) AS change
            FROM {REACTIONS}, (VALUES (false), (true)) AS variants(all_copies)
            WHERE slice <= {last_slice} GROUP BY ALL
        ), balances AS (
            SELECT *,
                sum(change) OVER (PARTITION BY {_PAIR}, all_copies ORDER BY event_time) AS balance,
                if(bought, balance - change + {_TOLERANCE}, NULL) AS before
            FROM changes
        ), flags AS (
            SELECT *,
                bought AND min(balance) OVER (pair ORDER BY event_time DESC) <= before AS undone,
                sent_back AND coalesce(
                    balance <= last_value(before IGNORE NULLS) OVER (pair ORDER BY event_time), true
                ) AS full_return
            FROM balances WINDOW pair AS (PARTITION BY {_PAIR}, all_copies)
        )
        SELECT {_PAIR}, event_time, {last_slice} AS last_slice, bool_or(disliked) AS disliked,
            bool_or(positive) AS positive, bool_or(full_return) AS full_return,
            bool_or(undone) AS undone
        FROM flags GROUP BY ALL
    )"""
