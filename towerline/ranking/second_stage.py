"""The second stage: the trees order a pool's candidates, and the best become a list's head."""

import numpy as np

from towerline.index.keys import NOTHING, items_of, keys_of, merged, scores_of
from towerline.ranking.pool import Pool
from towerline.ranking.pool_signals import BELOW_BEST, FIRST_SCORE, signals_of
from towerline.ranking.signals import Signals
from towerline.ranking.trees import Trees

HEAD = 100
# Boosting starts from this share of the first stage's score, since other signals overlap with it.
FIRST_STAGE_SHARE = np.float32(0.6)
_MARGIN = 1e-3


def starting_scores(signals: Signals) -> np.ndarray:
    return FIRST_STAGE_SHARE * signals[BELOW_BEST]


def heads(pool: Pool, trees: Trees) -> np.ndarray:
    """Keys [queries, HEAD]. All other items follow, in the first stage's order and with its scores.

    The trees' scores are log-odds up to a constant for each query. That is chosen so that the last
    of the head lies just above the best of the rest.
    """
    rows, items = pool.candidates.rows, pool.candidates.items
    best = np.full((len(pool.candidates), HEAD), NOTHING)
    if not len(items):
        return best
    signals = signals_of(pool)
    keys = keys_of(items, starting_scores(signals) + trees.predict(signals))
    best = merged(best, rows, keys)
    scores, dropped = scores_of(best), keys > best[rows, -1]
    rest = _last(scores_of(pool.first_keys))
    np.maximum.at(rest, rows[dropped], signals[FIRST_SCORE][dropped])
    shift = rest - _last(scores) + np.float32(_MARGIN)
    return np.sort(keys_of(items_of(best), scores + shift[:, None]))


def _last(scores: np.ndarray) -> np.ndarray:
    """Each row's lowest score, or 0 for an empty row."""
    lowest = scores.min(axis=1, where=scores > -np.inf, initial=np.inf)
    return np.where(lowest < np.inf, lowest, np.float32(0))
