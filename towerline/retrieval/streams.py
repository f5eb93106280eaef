"""Each query's eligible items by their boosted score, fetched in ever longer pieces.

The first piece is at hand, and the index finds the second. After those every item is scored once.
Pieces have fixed lengths, so what a stream yields never depends on how far it is read.
"""

import numpy as np

from towerline import ragged
from towerline.index.item_sets import ItemSets
from towerline.index.keys import NOTHING, items_of, keys_of, scores_of
from towerline.retrieval.eligibility import Eligibility
from towerline.retrieval.rules import Rules
from towerline.retrieval.scorer import AllScores, Scorer

_SEARCHED, _SCORED, _GROWTH = 50, 200, 2


class Stream:
    def __init__(self, scorer: Scorer, eligible: Eligibility, rules: Rules) -> None:
        self._scorer, self._eligible, self._rules = scorer, eligible, rules
        self.keys = self._boosted(scorer.start(eligible))
        self.next_piece = [_SEARCHED] * len(scorer)
        """For each row, 0 once no item is left."""
        self._scored: dict[int, AllScores] = {}

    def extend(self, full_groups: dict[int, set[int]]) -> None:
        """Fetch the next piece of each of these rows. It may leave out that row's full groups."""
        searched = [row for row in full_groups if self.next_piece[row] == _SEARCHED]
        scored = [row for row in full_groups if self.next_piece[row] != _SEARCHED]
        if searched:
            self._search(searched)
        if first := [row for row in scored if row not in self._scored]:
            bonus = self._rules.boosts.bonus if self._rules.boosts else None
            found = self._scorer.take(np.array(first)).all_scores(self._left(first), bonus)
            self._scored.update(zip(first, found, strict=True))
        for row in scored:
            scores, piece = self._scored[row], self.next_piece[row]
            if self._rules.caps:
                scores.drop(self._rules.caps.members(full_groups[row]))
            self.keys[row] += (keys := scores.pop_best(piece).tolist())
            self.next_piece[row] = piece * _GROWTH if len(keys) == piece else 0

    def _search(self, rows: list[int]) -> None:
        found = self._scorer.take(np.array(rows)).top(_SEARCHED, self._left(rows))
        ended = found[:, -1] == NOTHING
        for row, keys, is_last in zip(rows, self._boosted(found, ended), ended, strict=True):
            self.keys[row] += keys
            self.next_piece[row] = 0 if is_last else _SCORED

    def _left(self, rows: list[int]) -> Eligibility:
        """Less the items that these rows have fetched."""
        fetched = [self.keys[row] for row in rows]
        had = items_of(np.array([key for keys in fetched for key in keys], np.int64))
        pairs = ragged.row_of_each(ragged.offsets_of(list(map(len, fetched)))) << 32 | had
        eligible = self._eligible.take(np.array(rows))
        return eligible.without(ItemSets.of_pairs(np.sort(pairs), len(rows)))

    def _boosted(self, keys: np.ndarray, ended: np.ndarray | bool = False) -> list[list[int]]:
        """Only the items that no item further down can overtake, unless none is left."""
        if boosts := self._rules.boosts:
            scores, items = scores_of(keys), items_of(keys)
            bound = scores.min(axis=1, where=keys != NOTHING, initial=np.inf) + boosts.largest
            scores += boosts.bonus[items]
            scores[scores <= np.where(ended, -np.inf, bound)[:, None]] = -np.inf
            keys = np.sort(keys_of(items, scores))
        return as_lists(keys)


def as_lists(keys: np.ndarray) -> list[list[int]]:
    lengths = (keys != NOTHING).sum(axis=1).tolist()
    return [row[:length].tolist() for row, length in zip(keys, lengths, strict=True)]
