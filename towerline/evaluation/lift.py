"""Personalisation lift: recall of a user's own list, less that of a random other user's."""

import numpy as np
import pandas as pd

from towerline.data import ITEM, TIME
from towerline.evaluation.holdout import ROW, Holdout
from towerline.evaluation.results import Lift

# Caps each item's weight at this share of the events, so that a sale cannot dominate.
_MAX_ITEM_SHARE = 0.01


def personal_lifts(holdout: Holdout, lists: np.ndarray, since: int) -> tuple[Lift, Lift] | None:
    """The lift on the test events up to a time, and on those after it, if there are both."""
    n_items, personal = len(holdout.item_ids), holdout.history_lengths > 0
    events = holdout.test[personal[holdout.test[ROW]] & (holdout.counts[holdout.test[ITEM]] > 0)]
    listed = lists[personal]
    chance = np.bincount(listed[listed >= 0], minlength=n_items) / max(len(listed), 1)
    earlier, new = (events[(events[TIME] > since) == is_new] for is_new in (False, True))
    if earlier.empty or new.empty:
        return None
    return _lift(earlier, lists, chance), _lift(new, lists, chance)


def _lift(events: pd.DataFrame, lists: np.ndarray, chance: np.ndarray) -> Lift:
    rows, items = events[[ROW, ITEM]].drop_duplicates().to_numpy().T
    gain = (lists[rows] == items[:, None]).any(axis=1) - chance[items]
    _, users, sizes = np.unique(rows, return_inverse=True, return_counts=True)
    weight = 1 / sizes[users]
    of_item = np.bincount(items, weight)[items]
    weight *= np.minimum(1, max(1, _MAX_ITEM_SHARE * len(sizes)) / of_item)
    value = np.average(gain, weights=weight)
    # The cluster-robust standard error of a weighted mean, clustered by user.
    error = np.linalg.norm(np.bincount(users, weight * (gain - value))) / weight.sum()
    return Lift(value=value, error=error, users=len(sizes))
