"""Each query's eligible items by their boosted score, fetched in ever longer pieces."""

import numpy as np

from towerline import ragged
from towerline.index.item_sets import ItemSets
from towerline.index.keys import NOTHING, items_of, keys_of, scores_of
from towerline.retrieval.eligibility import Eligibility
from towerline.retrieval.rules import Boosts
from towerline.retrieval.scorer import Scorer

# Pieces have fixed lengths, so that what a stream yields never depends on how far it is read.
FIRST_PIECE, _GROWTH = 30, 4


class Stream:
    def __init__(self, scorer: Scorer, eligible: Eligibility, boosts: Boosts | None) -> None:
        self._scorer, self._eligible, self._boosts = scorer, eligible, boosts
        keys = scorer.start(eligible)
        if boosts:
            # An item further down could be boosted up to this bound.
            scores, items = scores_of(keys), items_of(keys)
            bound = scores.min(axis=1, where=keys != NOTHING, initial=np.inf) + boosts.levels[-1]
            scores += boosts.bonus[items]
            scores[scores <= bound[:, None]] = -np.inf
            keys = np.sort(keys_of(items, scores))
        self.keys = as_lists(keys)
        self.next_piece = [FIRST_PIECE] * len(keys)
        """For each row, 0 once no item is left."""

    def extend(self, rows: list[int], mask: np.ndarray | None) -> None:
        """Fetch the next piece of rows that are equally far, from among the items of `mask`."""
        piece, fetched = self.next_piece[rows[0]], [self.keys[row] for row in rows]
        had = items_of(np.array([key for keys in fetched for key in keys], np.int64))
        pairs = ragged.row_of_each(ragged.offsets_of(list(map(len, fetched)))) << 32 | had
        asked = np.array(rows)
        eligible = self._eligible.take(asked).without(ItemSets.of_pairs(np.sort(pairs), len(rows)))
        eligible = eligible if mask is None else eligible.within(mask)
        found = boosted_top(self._scorer.take(asked), piece, eligible, self._boosts)
        for row, keys in zip(rows, as_lists(found), strict=True):
            self.keys[row] += keys
            self.next_piece[row] = piece * _GROWTH if len(keys) == piece else 0


def boosted_top(scorer: Scorer, k: int, eligible: Eligibility, boosts: Boosts | None) -> np.ndarray:
    """Items with the same bonus keep their order, so each such class is searched on its own."""
    if not boosts:
        return scorer.top(k, eligible)
    best = np.full((len(scorer), k), NOTHING)
    for level in boosts.levels:
        among = eligible.within(boosts.bonus == level)
        if among.allowed is not None and among.allowed.any():
            keys = scorer.top(k, among)
            keys = keys_of(items_of(keys), scores_of(keys) + level)
            best = np.sort(np.hstack([best, keys]))[:, :k]
    return best


def as_lists(keys: np.ndarray) -> list[list[int]]:
    lengths = (keys != NOTHING).sum(axis=1).tolist()
    return [row[:length].tolist() for row, length in zip(keys, lengths, strict=True)]
