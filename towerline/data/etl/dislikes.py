"""Which dislikes stand, and which purchases were returned in full.

    dislike_rows   the dislikes and returns, with the columns of `events`
    reactions      those and all other rows of the same users and items
    dislikes       u, i and last_slice: the dislikes that stand in the view up to that slice

Each view is settled from its own rows alone, so no test row shapes the view before it.
"""

from towerline.data.etl.database import Workspace
from towerline.data.etl.splitting import falls_in_test
from towerline.data.split import TEST, VALIDATION, Split

DISLIKE, RETURN, RETURNED = "dislike", "return", "purchase returned in full"
# A column of `sliced`: the slice by which a purchase had all come back, or one past the last.
RETURNED_IN = "returned_in"
_ROUNDING = 1e-6


def set_dislikes_aside(work: Workspace) -> dict[str, int]:
    """Move dislikes and returns from `events` to `dislike_rows`, and count them."""
    work.rows("CREATE TABLE dislike_rows AS FROM events WHERE disliked OR quantity < 0")
    return {DISLIKE: work.delete("disliked"), RETURN: work.delete("quantity < 0")}


def gather_reactions(work: Workspace, whole_row: str | None) -> None:
    """Make `reactions`. Rows equal in the columns `whole_row` become one, with its `copies`."""
    rows = "FROM dislike_rows UNION ALL FROM events SEMI JOIN dislike_rows USING (u, i) WHERE w > 0"
    grouped = f"count(*) AS copies FROM ({rows}) GROUP BY {whole_row}, pair, disliked, quantity"
    work.rows(
        "CREATE TABLE reactions AS SELECT u, i, t, pair, disliked, quantity, "
        + (grouped if whole_row else f"1 AS copies FROM ({rows})")
    )


def settle_dislikes(work: Workspace, split: Split) -> None:
    """Make `dislikes`, and give `sliced` its RETURNED_IN and `dislike_rows` a `slice`."""
    for rows in ("reactions", "dislike_rows"):
        work.rows(
            f"CREATE OR REPLACE TABLE {rows} AS SELECT *, "
            f"if({falls_in_test(split)}, {TEST}, {VALIDATION}) AS slice FROM {rows} AS other"
        )
    work.rows(
        f"""
        CREATE TABLE moments AS {_moments(VALIDATION)} UNION ALL {_moments(TEST)};
        CREATE TABLE returned AS
            SELECT u, i, t, min(last_slice) AS by_slice FROM moments WHERE gone GROUP BY ALL;
        ALTER {"TABLE" if split.method == "last" else "VIEW"} sliced RENAME TO before_returns;
        CREATE VIEW sliced AS SELECT *, coalesce(by_slice, {TEST + 1}) AS {RETURNED_IN}
            FROM before_returns LEFT JOIN returned USING (u, i, t);
        CREATE TABLE dislikes AS SELECT u, i, last_slice FROM moments GROUP BY ALL
            HAVING max(t) FILTER (disliked OR in_full)
                >= coalesce(max(t) FILTER (taken AND NOT gone), min(t));
        DROP TABLE moments; DROP TABLE reactions
        """
    )


def _moments(last_slice: int) -> str:
    """SQL for what each user did with an item at each time, as the view up to `last_slice` has it.

    Returns undo the latest purchases first, so a purchase is `gone` once the running balance is
    back at what it was `before`. A return is `in_full` if the latest purchase is then gone, or none
    is known. An exact duplicate may be a second line of an invoice or an export's overlap, so the
    balance is kept both ways, and either can show a return to be full.
    """
    return f"""(
        WITH changes AS (
            SELECT u, i, t, all_copies, bool_or(disliked) AS disliked,
                bool_or(NOT disliked AND coalesce(quantity, 0) >= 0) AS taken,
                coalesce(bool_or(quantity > 0), false) AS bought,
                coalesce(bool_or(quantity < 0), false) AS sent_back,
                coalesce(sum(quantity * if(all_copies, copies, 1)), 0) AS change
            FROM reactions, (VALUES (false), (true)) AS readings(all_copies)
            WHERE slice <= {last_slice} GROUP BY ALL
        ), balances AS (
            SELECT *, sum(change) OVER (PARTITION BY u, i, all_copies ORDER BY t) AS balance,
                if(bought, balance - change + {_ROUNDING}, NULL) AS before
            FROM changes
        ), judged AS (
            SELECT *, bought AND min(balance) OVER (pair ORDER BY t DESC) <= before AS gone,
                sent_back AND coalesce(
                    balance <= last_value(before IGNORE NULLS) OVER (pair ORDER BY t), true
                ) AS in_full
            FROM balances WINDOW pair AS (PARTITION BY u, i, all_copies)
        )
        SELECT u, i, t, {last_slice} AS last_slice, bool_or(disliked) AS disliked,
            bool_or(taken) AS taken, bool_or(in_full) AS in_full, bool_or(gone) AS gone
        FROM judged GROUP BY ALL
    )"""
