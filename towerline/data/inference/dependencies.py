"""How far one column of a sample settles another."""

import pandas as pd


def neighbours(rows: pd.DataFrame, key: str, name: str) -> pd.DataFrame:
    """Random pairs of rows that share `key`, with their values of `name` as `one` and `other`.

    Each row is in at most two pairs, which keeps one busy key from deciding alone.
    """
    rows = rows[[key, name]].dropna().sample(frac=1, random_state=0)
    pairs = {"key": rows[key], "one": rows[name], "other": rows.groupby(key)[name].shift()}
    return pd.DataFrame(pairs).dropna()


def agreement(rows: pd.DataFrame, key: str, name: str, *, by_key: bool = False) -> float | None:
    """How much more often rows of one `key` agree on `name` than any two: 1 always, 0 by chance.

    None where the rows cannot tell. With `by_key`, a rare key counts as much as a common one.
    """
    pairs = neighbours(rows, key, name)
    chance = (rows[name].value_counts(normalize=True) ** 2).sum()
    if pairs.empty or chance > 0.999:
        return None
    same = pairs["one"] == pairs["other"]
    share = same.groupby(pairs["key"]).mean().mean() if by_key else same.mean()
    return (share - chance) / (1 - chance)


def determines(rows: pd.DataFrame, key: str, name: str) -> bool:
    """Whether nearly every value of `key` goes with a single value of `name`."""
    values = rows[[key, name]].dropna().groupby(key)[name].nunique()
    return bool(len(values)) and (values == 1).mean() >= 0.98


def fixed_by(rows: pd.DataFrame, key: str, name: str) -> bool:
    """Whether ids with several rows, of which there must be some, never change this column."""
    groups = rows.groupby(key)[name]
    return (groups.count() > 1).sum() >= 20 and groups.nunique().max() == 1
