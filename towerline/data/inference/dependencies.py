"""Measuring functional dependencies between the columns of a sample."""

import pandas as pd


def row_pairs(rows: pd.DataFrame, key: str, name: str) -> pd.DataFrame:
    """Random pairs of rows that share `key`, with their values of `name` as `one` and `other`.

    Each row is in at most two pairs, so that a frequent key does not dominate.
    """
    rows = rows[[key, name]].dropna().sample(frac=1, random_state=0)
    pairs = {"key": rows[key], "one": rows[name], "other": rows.groupby(key)[name].shift()}
    return pd.DataFrame(pairs).dropna()


def agreement(rows: pd.DataFrame, key: str, name: str, *, by_key: bool = False) -> float | None:
    """Chance-corrected agreement on `name` between rows that share `key`: 1 always, 0 chance.

    None if it is undefined. With `by_key`, all keys have equal weight.
    """
    pairs = row_pairs(rows, key, name)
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


def constant_per(rows: pd.DataFrame, key: str, name: str) -> bool:
    """Whether `name` is constant for every `key`, given at least 20 keys with several rows."""
    groups = rows.groupby(key)[name]
    return (groups.count() > 1).sum() >= 20 and groups.nunique().max() == 1
